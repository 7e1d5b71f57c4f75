"""Score a decoder on held-out samples, and write the scores and its weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import Unsuited, UsageError
from bidsapp.io.journal import listing
from bidsapp.io.names import to_label
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods import decoding
from bidsapp.methods.decoding.covariates import without_covariates
from bidsapp.numerics.splits import TooFewSamples
from bidsapp.stages.decoding import Options
from bidsapp.stages.decoding.samples import Samples, contrast_samples, trait_samples
from bidsapp.stages.decoding.trials import trial_samples
from bidsapp.stages.job import Job

# For values, and for classes.
DECODERS: dict[str, tuple[Any, Any]] = {
    "frem": (decoding.FReMRegressor, decoding.FReMClassifier),
    "ridge": (decoding.RidgeRegressor, decoding.RidgeClassifier),
    "logistic": (None, decoding.LogisticClassifier),
    "svm": (decoding.SVMRegressor, decoding.SVMClassifier),
    "tv-l1": (decoding.TVL1Regressor, decoding.TVL1Classifier),
    "graph-net": (decoding.GraphNetRegressor, decoding.GraphNetClassifier),
    "sparse-variation": (decoding.SparseVariationRegressor, decoding.SparseVariationClassifier),
}
WITHOUT_MASK = ("ridge", "logistic", "svm")
# Swapping two classes changes no score, so p ≤ 0.05 takes twice twenty labellings.
FEWEST_LABELLINGS = 40
OWN = {"desc": "decoding"}


def run_participant(job: Job[Options]) -> Iterator[Output]:
    yield from _decode(job, trial_samples(job))


def run_group(job: Job[Options]) -> Iterator[Output]:
    yield from _decode(job, trait_samples(job) if job.target else contrast_samples(job))


def _decode(job: Job[Options], samples: Samples) -> Iterator[Output]:
    options = job.options
    try:
        found = decoding.cross_decode(
            _decoder(job, samples),
            samples.X,
            samples.y,
            samples.groups,
            **samples.splitting,
            max_folds=options.max_folds,
            n_permutations=options.permutations,
            refit=options.refit,
            random_state=job.seed,
            mapper=job.mapper("Cross-validating"),
        )
    except TooFewSamples as error:
        raise Unsuited(f"there is too little to cross-validate. {error}".rstrip(".")) from None
    if found.test and found.test.n_distinct < min(FEWEST_LABELLINGS, options.permutations / 2):
        job.journal.note(
            f"The design allows only about {found.test.n_distinct} ways to shuffle the labels, so "
            "even a perfect score may not be significant. That takes more runs or subjects.",
            warning=True,
        )
    validation = samples.validation
    if found.test and found.test.rotated:
        validation += " Successive labels were alike, so each shuffle was a rotation in time."
    job.journal.methods[validation] = None
    about = samples.metadata | {
        "Target": samples.target,
        "Question": samples.question,
        "Validation": validation,
        "Decoder": options.method,
        "TestedDecoder": options.method if options.refit else "quick ridge",
    }
    if found.test and found.test.flipped:
        about["Permutation"] = "sign flips"
    yield from _tables(samples, found, about)
    X = without_covariates(samples.X, found.covariates, np.arange(len(samples.X)))
    weights = np.atleast_2d(found.model.coef_) * X.std(axis=0, dtype=float)
    for (name, positive), values in zip(_map_names(samples), weights, strict=True):
        entities = OWN | {"contrast": name, "stat": "weight"}
        yield Map(entities, values, samples.domain, about | {"PositiveMeans": positive})
    if options.stability:
        kind = "classes" if samples.has_classes else "values"
        selector = decoding.RandomizedClusteredLasso(
            samples.domain, target=kind, random_state=job.seed
        )
        selector.fit(X, samples.y, samples.groups, mapper=job.mapper("Counting selections"))
        counted = about | {"Clusters": selector.n_clusters_, "Repeats": selector.n_repeats}
        yield Map(OWN | {"stat": "frequency"}, selector.frequencies_, samples.domain, counted)
    measure = "balanced accuracy" if samples.has_classes else "correlation"
    tested = f", p = {found.test.p_value:.3g}" if found.test else ""
    yield Note(
        f"Decoding {samples.question}: {measure} {found.score:.2f} "
        f"(chance {found.chance:.3g}){tested}."
    )


def _decoder(job: Job[Options], samples: Samples) -> Any:
    method, domain = job.options.method, samples.domain
    if (kind := DECODERS[method][samples.has_classes]) is None:
        raise UsageError(
            f"--decoding-method {method} is for classes, and {samples.target} is continuous. "
            "Choose another, such as ridge."
        )
    if not domain.has_geometry and (job.options.stability or method not in ("frem", *WITHOUT_MASK)):
        asked = "--decoding-stability" if job.options.stability else method
        raise Unsuited(f"{asked} needs the surface's geometry: give it with --mesh")
    if method in WITHOUT_MASK:
        return kind(random_state=job.seed)
    if not domain.has_geometry:
        text = "FReM did not cluster the vertices, for want of the surface's geometry"
        job.journal.note(f"{text}: give it with --mesh.", warning=True)
        job.journal.methods[f"{text}."] = None
        return kind(domain, cluster_share=1, random_state=job.seed)
    return kind(domain, random_state=job.seed)


def _tables(samples: Samples, found: decoding.CrossDecoding, about: dict) -> Iterator[Table]:
    rows = samples.table.assign(predicted=found.predictions, fold=found.folds + 1)
    held_out = rows.groupby("fold")[rows.columns[0]].agg(
        lambda own: listing(own.unique(), len(own))
    )
    scores = pd.concat([held_out.rename("held_out").reset_index(), found.fold_scores], axis=1)
    yield Table(OWN, scores.assign(chance=found.chance), "scores", about)
    summary = {
        "measure": found.fold_scores.columns[0],
        "score": found.score,
        "chance": found.chance,
        "p_value": found.test.p_value if found.test else np.nan,
        "tested_score": found.test.score if found.test else np.nan,
        "n_permutations": len(found.test.shuffled) if found.test else 0,
        "n_samples": len(rows),
        "n_folds": len(scores),
    }
    yield Table(OWN, pd.DataFrame([summary]), "summary", about)
    yield Table(OWN, rows, "predictions", about)
    if found.confusion is not None:
        counts = found.confusion.add_prefix("predicted_").rename_axis("label").reset_index()
        yield Table(OWN, counts, "confusion", about)
    if found.test:
        yield Table(OWN, pd.DataFrame({"score": found.test.shuffled}), "permutations", about)


def _map_names(samples: Samples) -> list[tuple[str, str]]:
    """Each weight map's name, and what a positive weight points to."""
    if not samples.has_classes:
        return [(samples.target, f"higher {samples.target}")]
    names = np.unique(samples.y).tolist()
    if len(names) == 2:
        # Only at the start of a name is a minus spelled out.
        label = f"{to_label(names[1])} vs {to_label(names[0])}"
        return [(label, f"{names[1]} rather than {names[0]}")]
    return [(name, f"{name} rather than the others") for name in names]
