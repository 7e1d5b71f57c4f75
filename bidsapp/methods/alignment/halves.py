"""Splitting time into two halves, each of which is held out in turn."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from bidsapp.methods.alignment.matching import count_windows, shortest_series
from bidsapp.methods.alignment.series import as_subjects
from bidsapp.numerics.ranges import Interval, check_range

SMALLEST_HALF = 1 / 3
FEWEST_VOLUMES = 18


class Fold(NamedTuple):
    """The volumes to fit on, and those to score."""

    train: slice
    test: slice


class Halves(NamedTuple):
    """The stretches that are z-scored apart, and the two folds."""

    segments: list[slice]
    folds: tuple[Fold, Fold]


def halve_series(series: Sequence[Any], run_lengths: Sequence[int] | None, window: int) -> Halves:
    """The halves of several subjects' series, which are one run unless lengths are given."""
    if len(series) < 2:
        raise ValueError(f"Matching needs at least two subjects; got {len(series)}.")
    if run_lengths is None:
        run_lengths = [as_subjects(series)[0].open().n_volumes]
    return checked_halves(run_lengths, window)


def checked_halves(run_lengths: Sequence[int], window: int) -> Halves:
    """The halves; ``ValueError`` if one is too short for the window."""
    check_range("window", window, Interval(1, integer=True))
    halves = halve(run_lengths, window)
    for _, test in halves.folds:
        count_windows(test.stop - test.start, window)
    return halves


def halve(run_lengths: Sequence[int], gap: int) -> Halves:
    """Cut time between the runs nearest its middle, or else in the middle, with a gap."""
    ends = list(accumulate(run_lengths, initial=0))
    total = ends[-1]
    cut = min(ends, key=lambda end: abs(end - total / 2))
    if min(cut, total - cut) >= SMALLEST_HALF * total:
        gap = 0
    else:
        cut = total // 2
    segments = [slice(*pair) for pair in pairwise(sorted({*ends, cut}))]
    first = Fold(slice(0, cut - gap), slice(cut, total))
    return Halves(segments, (first, Fold(slice(cut + gap, total), slice(0, cut))))


def too_short(run_lengths: Sequence[int], window: int) -> str | None:
    """Why runs of these lengths cannot be scored by matching, if so."""
    needed = max(shortest_series(window), FEWEST_VOLUMES)
    if min(test.stop - test.start for _, test in halve(run_lengths, window).folds) >= needed:
        return None
    return (
        f"matching segments of {window} volumes needs two halves of {needed} volumes, and there "
        f"are {sum(run_lengths)} in all"
    )
