"""What the stage does with ``--target``."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, UsageError
from bidsapp.io.outputs import Output
from bidsapp.methods.connectivity import (
    ConnectomePrediction,
    EdgewiseTest,
    GraphDifference,
)
from bidsapp.methods.connectivity.design import levels
from bidsapp.methods.connectivity.group import Inductive
from bidsapp.methods.connectivity.measures import edges, fisher_z
from bidsapp.methods.connectivity.prediction import too_few_subjects
from bidsapp.methods.connectivity.series import pearson
from bidsapp.methods.connectivity.tangent import each_measure
from bidsapp.stages.covariance import Options, target_text
from bidsapp.stages.covariance.cohort import Cohort
from bidsapp.stages.covariance.estimators import make_estimator
from bidsapp.stages.job import Job


def read_target(job: Job[Options], cohort: Cohort) -> pd.DataFrame | None:
    """The target and the covariates, checked before any long work."""
    debiased = "debiased" in job.options.analysis
    if job.options.edges != "pearson" and job.options.method[0] == "pooled":
        raise UsageError(
            f"--covariance-edges {job.options.edges} tests the first estimator, and the pooled "
            "graph is the same for everyone. Put another --covariance-method first."
        )
    if job.target is None:
        if debiased:
            raise UsageError("--covariance-analysis debiased needs a --target with two groups.")
        return None
    table = job.participants(cohort.subjects)
    count = table.iloc[:, 0].nunique()
    if count < 2:
        raise BadData(f"--target {job.target} is the same for every subject.")
    if debiased and (count != 2 or table.shape[1] > 1):
        raise UsageError(
            "--covariance-analysis debiased compares two groups and takes no --covariates; "
            "edgewise has neither limit."
        )
    return table


def analyse_target(
    job: Job[Options], cohort: Cohort, covariances: np.ndarray, participants: pd.DataFrame
) -> Iterator[Output]:
    known = cohort.of(participants.index.tolist())
    target, covariates = participants.iloc[:, 0].to_numpy(), participants.iloc[:, 1:]
    groups = levels(target)
    described = {
        "Target": job.target,
        "Groups": [] if groups is None else [_group_name(group) for group in groups],
        "Covariates": covariates.columns.tolist(),
        "Subjects": len(target),
    }
    predicted = _predicted_with(job, target)
    done = [name for name in job.options.analysis if name != "prediction" or predicted]
    if done:
        text = target_text(job.options, done, str(job.target), covariates.columns.tolist())
        job.journal.methods[text] = None
    if "edgewise" in job.options.analysis:
        rows = [cohort.subjects.index(subject) for subject in known.subjects]
        test = EdgewiseTest(job.options.permutations, job.seed)
        values = _edge_values(job, cohort, covariances)[rows]
        test.fit(values, target, covariates, mapper=job.mapper("Permuting edges"))
        frame = _edge_names(cohort).assign(
            **{test.statistic_name_: test.statistics_},
            p=test.pvalues_,
            p_fdr=test.fdr_pvalues_,
            p_fwe=test.corrected_pvalues_,
        )
        yield cohort.table("edgewise", "edges", frame, Measure=job.options.edges, **described)
    if "debiased" in job.options.analysis:
        difference = GraphDifference(job.options.debiased_permutations, job.seed)
        difference.fit(known.series, target, mapper=job.mapper("Permuting graphs"))
        frame = _edge_names(cohort).assign(
            z=edges(difference.edge_z_), p_fwe=edges(difference.corrected_pvalues_)
        )
        yield cohort.table("debiased", "edges", frame, **described)
    if predicted:
        yield from _prediction(job, predicted, known, target, covariates, described)


def _predicted_with(job: Job[Options], target: np.ndarray) -> list[str]:
    """The estimators with which to predict; the journal says why any is left out."""
    if "prediction" not in job.options.analysis:
        return []
    if reason := too_few_subjects(target):
        job.journal.note(f"{job.target} was not predicted: that needs {reason}.", warning=True)
        return []
    if "pooled" in job.options.method:
        job.journal.note("The pooled graph is the same for everyone, so it predicts nothing.")
    return [name for name in dict.fromkeys(job.options.method) if name != "pooled"]


def _group_name(group: object) -> str:
    return f"{group:g}" if isinstance(group, float) else str(group)


def _edge_values(job: Job[Options], cohort: Cohort, covariances: np.ndarray) -> np.ndarray:
    if job.options.edges == "pearson":
        return np.array([fisher_z(edges(pearson(series))) for series in cohort.series], np.float32)
    matrices = each_measure(job.options.edges, covariances, job.mapper("Embedding connectomes"))
    return np.array([edges(matrix).astype(np.float32) for matrix in matrices])


def _edge_names(cohort: Cohort) -> pd.DataFrame:
    names = cohort.names.to_numpy()
    rows, columns = np.tril_indices(len(names), -1)
    return pd.DataFrame({"region_1": names[columns], "region_2": names[rows]})


def _prediction(
    job: Job[Options],
    methods: list[str],
    cohort: Cohort,
    target: np.ndarray,
    covariates: pd.DataFrame,
    described: dict[str, object],
) -> Iterator[Output]:
    options, scores, predictions = job.options, [], []
    for name in methods:
        estimator = make_estimator(name, options.alpha)
        model = ConnectomePrediction(estimator, options.folds, options.permutations, job.seed)
        model.fit(cohort.series, target, covariates, mapper=job.mapper(f"Predicting with {name}"))
        scores.append(
            {
                "estimator": name,
                model.metric_: model.score_,
                "chance": model.chance_,
                "p": model.pvalue_,
                "fitted_to": "training subjects" if isinstance(estimator, Inductive) else "all",
            }
        )
        if (covariates.nunique() > 1).any():
            scores[-1]["partial_correlation"] = model.tested_score_
        columns = {"fold": model.folds_ + 1, "observed": target, "predicted": model.predictions_}
        keys = {"estimator": name, "participant_id": cohort.participant_ids}
        predictions.append(pd.DataFrame(keys | columns))
    yield cohort.table("prediction", "scores", pd.DataFrame(scores), **described)
    yield cohort.table("prediction", "subjects", pd.concat(predictions), **described)
