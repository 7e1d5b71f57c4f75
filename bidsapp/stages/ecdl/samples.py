"""The maps and the target that the options ask about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited, UsageError
from bidsapp.io.bold import Run
from bidsapp.io.journal import listing
from bidsapp.io.names import to_label
from bidsapp.methods.hrf import TrialResponses
from bidsapp.methods.inference import average_streaks, prewhiten
from bidsapp.numerics.domain import Domain
from bidsapp.stages.ecdl import MIN_SUBJECTS, Options
from bidsapp.stages.job import Job
from bidsapp.stages.subjects import read_contrasts, read_traits

MIN_TRIALS = 8


@dataclass(frozen=True, eq=False)
class Samples:
    domain: Domain
    X: np.ndarray
    y: np.ndarray
    question: str
    positive: str
    """What a positive weight points to."""
    metadata: dict[str, Any]
    groups: np.ndarray | None = None
    covariates: pd.DataFrame | None = None


def paired_samples(job: Job[Options]) -> Samples:
    """Two contrasts of every subject."""
    first, second = _chosen(job, job.map_contrasts(), counts=(2,))
    domain, X, subjects = read_contrasts(job, [first, second], MIN_SUBJECTS)
    count = len(subjects)
    return Samples(
        domain,
        X,
        np.repeat([1, 0], count),
        f"{first} against {second}, within {count} subjects",
        first,
        {"Conditions": [first, second], "Subjects": subjects},
        groups=np.tile(np.arange(count), 2),
    )


def trait_samples(job: Job[Options]) -> Samples:
    """One map of every subject, and a column of participants.tsv."""
    names = _chosen(job, job.map_contrasts(), counts=(1, 2))
    traits = read_traits(job, names, MIN_SUBJECTS)
    y, count = traits.target, len(traits.subjects)
    levels = sorted(y.unique())
    numeric = pd.api.types.is_numeric_dtype(y)
    if len(levels) > 2 and not numeric:
        raise Unsuited(
            f"--target {job.target} has {len(levels)} groups ({listing(levels)}), and it compares "
            "two: select their subjects with --participant-label"
        )
    # Beside a much larger group, a few noisy subjects pass for an effect.
    sizes, fewest = y.value_counts(), np.clip(count // 3, 2, MIN_SUBJECTS)
    if len(levels) == 2 and sizes.min() < fewest:
        raise Unsuited(
            f"it needs {fewest} subjects in each group, and {job.target} {sizes.idxmin()} has "
            f"{sizes.min()}"
        )
    return Samples(
        traits.domain,
        traits.X,
        y.to_numpy(),
        f"{job.target} from {' − '.join(names)}, in {count} subjects{traits.adjusted}",
        f"higher {job.target}" if numeric else levels[1],
        traits.metadata | {"Target": job.target},
        covariates=traits.covariates,
    )


def trial_samples(job: Job[Options]) -> Samples:
    """One subject's trials, compared within runs."""
    column, known = job.options.trial_target, job.conditions()
    if column and not job.options.conditions:
        names = known
    else:
        names = _chosen(job, known, counts=range(1, len(known) + 1) if column else (2,))
    bold = job.bold(task_model=True)
    if not column:
        bold.refuse_low_passed("the p-values of two conditions too small")
    runs = [run for run in bold.runs if len(run.trials)]
    if not runs:
        raise Unsuited("no run with events is left")
    trials = pd.concat([_trial_table(run, column) for run in runs], ignore_index=True)
    # Amplitudes are left out of the design: a map divided by one would follow it, or its label.
    events = [run.trials[["onset", "duration"]] for run in runs]
    series = [run.data for run in runs], events, [run.nuisance for run in runs]
    model = TrialResponses([run.t_r for run in runs], high_pass=None)
    model.fit(*series, mapper=job.mapper("Learning the HRF"))
    X = model.transform(*series, mapper=job.mapper("Estimating trial maps"))

    wanted = trials["trial_type"].isin(names).to_numpy()
    keep = wanted & trials["value"].notna().to_numpy() & ~np.isnan(X[:, 0])
    if lost := np.count_nonzero(wanted & ~keep):
        job.journal.note(f"Left out {lost} trials that have no value or cannot be estimated.")
    if (count := int(keep.sum())) < MIN_TRIALS:
        raise Unsuited(f"it needs {MIN_TRIALS} trials of {listing(names)}, and there are {count}")
    kept, metadata = trials[keep], {"Conditions": names, "Target": column, "Trials": count}
    if column:
        y = kept["value"]
        question, positive = f"{column} from {count} trials", f"higher {column}"
    else:
        y = kept["trial_type"] == names[0]
        question, positive = f"{names[0]} against {names[1]}, in {count} trials", names[0]
    if y.groupby(kept["run"]).nunique().max() < 2:
        raise Unsuited(f"trials are compared within runs, and no run can tell {question}")
    X, target, own, order = X[keep], y.to_numpy(), kept["run"].to_numpy(), 0
    if column:
        X, target, order = prewhiten(X, target, own)
    else:
        filters = model.filters([len(run.keep) for run in runs], *series[1:])[keep]
        X, target, own = average_streaks(X, target, own, _streaks(trials)[keep], filters)
    if order:
        job.journal.methods[
            f"Successive values of {column} were correlated, so they and the trial maps were "
            f"filtered alike by its autoregression of order {order}."
        ] = None
    return Samples(bold.domain, X, target, question, positive, metadata, None, pd.DataFrame(own))


def _trial_table(run: Run, column: str | None) -> pd.DataFrame:
    values = run.timeline.column(column, "--ecdl-trial-target") if column else 0.0
    if column and not pd.api.types.is_numeric_dtype(values):
        raise BadData(f"{run.source.events} has no column of numbers named {column!r}.")
    return run.trials[["onset", "trial_type"]].assign(value=values, run=run.source.name)


def _streaks(trials: pd.DataFrame) -> np.ndarray:
    """A number that successive trials of one condition share."""
    ordered = trials.sort_values(["run", "onset"])[["run", "trial_type"]]
    return ordered.ne(ordered.shift()).any(axis=1).cumsum().sort_index().to_numpy()


def _chosen(job: Job[Options], known: list[str], counts: Sequence[int]) -> list[str]:
    """The names in ``--ecdl-conditions``, or else as few of the first as will do."""
    if not job.options.conditions:
        if len(known) > counts[0]:
            job.journal.note(
                f"Took {' and '.join(known[: counts[0]])} out of {listing(known)}; "
                "--ecdl-conditions chooses others."
            )
        return known[: counts[0]]
    by_label = {to_label(name): name for name in known}
    labels = list(dict.fromkeys(map(to_label, job.options.conditions)))
    if unknown := [name for name in job.options.conditions if to_label(name) not in by_label]:
        raise Unsuited(f"--ecdl-conditions names {listing(unknown)}; there are {listing(known)}")
    if len(labels) not in counts:
        wanted = " or ".join(map(str, counts))
        raise UsageError(
            f"--ecdl-conditions needs {wanted} different names here, not {len(labels)}."
        )
    return [by_label[label] for label in labels]
