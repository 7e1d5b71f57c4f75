"""Putting the subjects' runs on one clock."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bidsapp.errors import BadData
from bidsapp.io.bold import Bold, Run
from bidsapp.io.journal import listing
from bidsapp.io.names import natural_key
from bidsapp.methods.alignment import zscore
from bidsapp.numerics.domain import Domain
from bidsapp.stages.job import Job
from bidsapp.stages.srm import Options
from bidsapp.stages.srm.locking import run_names

RunsByName = dict[str, dict[str, Run]]


@dataclass(frozen=True, eq=False)
class Series:
    """A subject's cleaned and z-scored runs, end to end, which stay on disk."""

    domain: Domain
    runs: list[Run]
    rows: Sequence[slice | np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(map(len, self.kept)), self.domain.size

    @property
    def kept(self) -> list[np.ndarray]:
        """For each run, which of its rows are not censored."""
        return [run.keep[rows] for run, rows in zip(self.runs, self.rows, strict=True)]

    def columns(self, selection: slice | np.ndarray) -> np.ndarray:
        pairs = zip(self.runs, self.rows, strict=True)
        return np.concatenate([zscore(run.cleaned(selection)[rows]) for run, rows in pairs])


@dataclass(frozen=True)
class Timeline:
    """The length of each run, by its name, and the repetition time."""

    lengths: dict[str, int]
    t_r: float

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "runs": np.array(list(self.lengths)),
            "run_lengths": np.array(list(self.lengths.values())),
            "t_r": np.array(self.t_r),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        lengths = zip(arrays["runs"].tolist(), arrays["run_lengths"].tolist(), strict=True)
        return cls(dict(lengths), float(arrays["t_r"]))


@dataclass(frozen=True, eq=False)
class Film:
    """Every subject's series on one timeline."""

    timeline: Timeline
    by_subject: dict[str, Series]

    @property
    def series(self) -> list[Series]:
        return list(self.by_subject.values())

    @property
    def run_lengths(self) -> list[int]:
        return list(self.timeline.lengths.values())

    def without_shared_gaps(self) -> Self:
        """Without the volumes that most subjects lack, whose zeros would mark a segment's place."""
        kept = zip(*(own.kept for own in self.series), strict=True)
        shown = [np.mean(run, axis=0) >= 0.5 for run in kept]
        shown = [rows if rows.any() else ~rows for rows in shown]
        if all(rows.all() for rows in shown):
            return self
        by_subject = {}
        for subject, own in self.by_subject.items():
            parts = zip(own.runs, own.rows, shown, strict=True)
            rows = [np.arange(len(run.keep))[old][new] for run, old, new in parts]
            by_subject[subject] = replace(own, rows=rows)
        lengths = dict(zip(self.timeline.lengths, (int(rows.sum()) for rows in shown), strict=True))
        return type(self)(replace(self.timeline, lengths=lengths), by_subject)

    def on(self, bolds: Mapping[str, Bold]) -> Self:
        """The same volumes, from the runs as they were read on another domain."""
        moved = {run.source.paths: run for bold in bolds.values() for run in bold.runs}
        by_subject = {
            subject: Series(
                bolds[subject].domain, [moved[r.source.paths] for r in own.runs], own.rows
            )
            for subject, own in self.by_subject.items()
        }
        return replace(self, by_subject=by_subject)


def lock(job: Job[Options], bolds: Mapping[str, Bold], saved: Timeline | None) -> Film:
    """Pair the subjects' runs, with each other or with those of a saved model."""
    names = dict(zip((item.paths for item in job.inputs), run_names(job.inputs), strict=True))
    runs = {
        subject: {names[run.source.paths]: run for run in bold.runs}
        for subject, bold in bolds.items()
    }
    expected = list(saved.lengths) if saved else sorted(set(names.values()), key=natural_key)
    runs, expected = _complete(job, runs, expected, may_drop_runs=saved is None)
    timeline = saved or Timeline(
        {name: _length(job, [own[name] for own in runs.values()]) for name in expected},
        Counter(run.t_r for own in runs.values() for run in own.values()).most_common(1)[0][0],
    )
    by_subject = {}
    for subject, own in runs.items():
        rows = [
            _rows(job, own[name], length, timeline.t_r) for name, length in timeline.lengths.items()
        ]
        by_subject[subject] = Series(bolds[subject].domain, [own[name] for name in expected], rows)
    return Film(timeline, by_subject)


def _complete(
    job: Job[Options], runs: RunsByName, expected: list[str], may_drop_runs: bool
) -> tuple[RunsByName, list[str]]:
    """The subjects and runs that are left when every subject has every run."""
    lacking = {s: [name for name in expected if name not in own] for s, own in runs.items()}
    lacking = {subject: names for subject, names in lacking.items() if names}
    told = listing(
        f"sub-{subject} lacks {' and '.join(names)}" for subject, names in lacking.items()
    )
    if job.options.missing == "drop-subject":
        for subject, names in lacking.items():
            job.journal.exclude(f"sub-{subject}", f"it lacks {listing(names)}")
        runs = {subject: own for subject, own in runs.items() if subject not in lacking}
    elif lacking and job.options.missing == "drop-run" and may_drop_runs:
        job.journal.exclude("the runs that not all subjects have", told)
        expected = [name for name in expected if all(name in own for own in runs.values())]
    elif lacking:
        remedy = " or --srm-missing drop-run" if may_drop_runs else ""
        raise BadData(
            f"Subjects need the same runs, but {told} (missing or excluded). "
            f"Give --srm-missing drop-subject{remedy}."
        )
    if not expected or len(runs) < (2 if may_drop_runs else 1):
        raise BadData(f"Too few subjects have the same runs: {told or 'the others were excluded'}.")
    return runs, expected


def _length(job: Job[Options], runs: list[Run]) -> int:
    """The shortest length when trimming; else the usual one, so that errors name the exception."""
    lengths = [len(run.keep) for run in runs]
    return min(lengths) if job.options.trim else Counter(lengths).most_common(1)[0][0]


def _rows(job: Job[Options], run: Run, length: int, t_r: float) -> slice:
    name, own = run.source.name, len(run.keep)
    if not math.isclose(run.t_r, t_r, rel_tol=1e-4):
        raise BadData(
            f"{name} has a repetition time of {run.t_r:g} s and the others of {t_r:g} s, so their "
            "volumes do not show the same moments. Leave it out, or resample it in time."
        )
    if own < length and job.options.model:
        raise BadData(f"{name} has {own} volumes, fewer than the {length} of the saved model.")
    if own != length and not job.options.trim:
        raise BadData(
            f"{name} has {own} volumes where the others have {length}. If the runs start with the "
            "stimulus together, give --srm-trim end; if they end together, --srm-trim start."
        )
    if own > length:
        job.journal.note(f"Cut {own - length} volumes from the {job.options.trim} of {name}.")
    return slice(own - length, own) if job.options.trim == "start" else slice(0, length)
