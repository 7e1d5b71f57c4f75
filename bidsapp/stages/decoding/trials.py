"""One subject's trials or blocks, and a response map for each."""

from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import Unsuited, UsageError
from bidsapp.io.bold import Run
from bidsapp.io.journal import listing
from bidsapp.io.names import format_entities
from bidsapp.methods.hrf import TrialResponses
from bidsapp.stages.decoding import Options
from bidsapp.stages.decoding.samples import Samples, as_labels, check_class_count, chosen_conditions
from bidsapp.stages.job import Job

MIN_SAMPLES = 8
# The responses to trials closer than this overlap, and so share their noise.
RESPONSE_SECONDS = 20.0
LONGEST_PAUSE_IN_BLOCK = 10.0


def trial_samples(job: Job[Options]) -> Samples:
    column = job.options.trial_target
    names = chosen_conditions(job, job.conditions())
    if not column:
        if len(names) < 2:
            raise UsageError("--decoding-conditions needs two different names.")
        check_class_count(len(names))
    bold = job.bold(task_model=True)
    runs = {_run_name(job, run): run for run in bold.runs if len(run.trials)}
    if not runs:
        raise Unsuited("no run with events is left")
    table = pd.concat([_trials(*named, column) for named in runs.items()], ignore_index=True)
    wanted = table["trial_type"].isin(names)
    table["label"] = as_labels(table["label"].where(wanted))
    if unlabelled := int((wanted & table["label"].isna()).sum()):
        job.journal.note(f"Left out {unlabelled} trials that have no value of {column}.")
    table, unit = _in_units(job, table)
    X = _responses(job, runs, table)
    keep = _usable(job, table, np.isfinite(X[:, 0]), unit)
    X, table = X[keep], table[keep].reset_index(drop=True)

    splitting: dict[str, Any] = {"times": table["onset"].to_numpy()}
    n_runs = table["run"].nunique()
    if n_runs == 1:
        splitting["gap"] = gap = RESPONSE_SECONDS + table["duration"].max()
        validation = (
            f"Contiguous parts of the one run were left out, with a gap of {gap:.0f} s to the "
            "training samples, and labels were shuffled within these parts."
        )
    elif table.groupby("run")["label"].nunique().max() == 1:
        validation = "Balanced sets of runs were left out, and whole runs' labels were shuffled."
    else:
        validation = "Whole runs were left out, and labels were shuffled within runs."
        if table.groupby("run")["label"].agg(tuple).nunique() == 1:
            job.journal.note(
                "Every run has its labels in the same order, so whatever depends on the time "
                "within a run can pass for them.",
                warning=True,
            )
    job.journal.methods[
        f"A response map was estimated for each {unit} against all others in its run (Mumford "
        "et al., 2012), on an HRF learned for the subject without the labels."
    ] = None
    if job.options.centre_runs:
        _centre_runs(job, X, table)
    present = [name for name in names if name in set(table["trial_type"])]
    run_count = f"{n_runs} runs" if n_runs > 1 else "one run"
    return Samples(
        bold.domain,
        X,
        table[["run", "onset", "duration", "label"]],
        column or "condition",
        f"{column or listing(present)} from {len(table)} {unit}s in {run_count}",
        validation,
        {"Conditions": present, "SampleUnit": unit},
        splitting,
    )


def _run_name(job: Job[Options], run: Run) -> str:
    own = {key: value for key, value in run.entities.items() if key not in job.entities}
    return format_entities(own) or run.source.name


def _trials(name: str, run: Run, column: str | None) -> pd.DataFrame:
    labels = run.timeline.column(column or "trial_type", "--decoding-trial-target")
    # Amplitudes are left out of the design: one that follows the label would give it away.
    table = run.trials[["onset", "duration", "trial_type"]]
    return table.assign(run=name, label=labels)


def _in_units(job: Job[Options], table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The table with a row for each trial, or for each block of trials with one label."""
    labelled = table.dropna(subset="label")
    if job.options.unit == "trial" or (job.options.unit == "auto" and not _blocked(labelled)):
        return table, "block" if labelled["duration"].median() >= 10 else "trial"
    ends = labelled["onset"] + labelled["duration"]
    starts = _changes(labelled) | (labelled["onset"] - ends.shift() > LONGEST_PAUSE_IN_BLOCK)
    blocks = labelled[starts].copy()
    blocks["duration"] = ends.groupby(starts.cumsum()).max().to_numpy() - blocks["onset"]
    job.journal.note(f"Joined {len(labelled)} trials into {len(blocks)} blocks.")
    return pd.concat([blocks, table.drop(labelled.index)]).sort_index(), "block"


def _changes(table: pd.DataFrame) -> pd.Series:
    keys = table[["run", "label"]]
    return keys.ne(keys.shift()).any(axis=1)


def _blocked(table: pd.DataFrame) -> bool:
    """Whether the label changes less than half as often as it would in a random order."""
    runs = table.groupby("run")["label"]
    by_chance = sum(len(own) - (own.value_counts() ** 2).sum() / len(own) for _, own in runs)
    return _changes(table).sum() - runs.ngroups < by_chance / 2


def _responses(job: Job[Options], runs: dict[str, Run], table: pd.DataFrame) -> np.ndarray:
    series = (
        [run.data for run in runs.values()],
        [table.loc[table["run"] == name, ["onset", "duration"]] for name in runs],
        [run.nuisance for run in runs.values()],
    )
    model = TrialResponses([run.t_r for run in runs.values()], high_pass=None)
    model.fit(*series, mapper=job.mapper("Learning the HRF"))
    return model.transform(*series, mapper=job.mapper("Estimating response maps"))


def _centre_runs(job: Job[Options], X: np.ndarray, table: pd.DataFrame) -> None:
    runs = table.groupby("run")
    if runs["label"].nunique().min() == 1:
        raise UsageError(
            "--decoding-centre-runs would erase the signal of a run with one label: leave it out."
        )
    for rows in runs.indices.values():
        X[rows] -= X[rows].mean(axis=0)
    job.journal.methods["Each run's mean map was subtracted from its maps."] = None


def _usable(job: Job[Options], table: pd.DataFrame, estimated: np.ndarray, unit: str) -> np.ndarray:
    """The rows that have a label, a map and, for classes, others of their class to learn from."""
    labelled = table["label"].notna().to_numpy()
    if lost := np.count_nonzero(labelled & ~estimated):
        job.journal.note(f"Left out {lost} {unit}s whose response cannot be estimated.")
    keep = labelled & estimated
    if not pd.api.types.is_numeric_dtype(table["label"]):
        kept = table[keep]
        one_run = kept["run"].nunique() == 1
        spread = kept.groupby("label")["onset" if one_run else "run"].nunique()
        check_class_count(int((spread > 1).sum()))
        if len(rare := spread.index[spread < 2]):
            reason = "seen only once" if one_run else "seen in one run only"
            job.journal.exclude(listing(rare), reason)
            keep &= ~table["label"].isin(rare).to_numpy()
    if keep.sum() < MIN_SAMPLES:
        raise Unsuited(f"it needs {MIN_SAMPLES} {unit}s to decode, and there are {keep.sum()}")
    return keep
