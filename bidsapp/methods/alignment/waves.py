"""Fitting the searchlights of a patch in waves, each of which starts from those before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidsapp.methods.alignment.batch import SearchlightBatch
from bidsapp.methods.alignment.solver import alternate, leading_response
from bidsapp.numerics.fanout import chunks

WARM_OVERLAP = 0.5
CLOSE_OVERLAP = 0.7
"""A start from a neighbour with less in common takes one more iteration."""
WAVE_OVERLAP = 0.9
"""A wave takes those whose overlap with a fitted searchlight is within this share of the best."""
SETTLED_GROWTH = 1.1
"""Where the response is even, its energy per voxel grows by less from one place to the next."""
BATCH_SERIES = 320


@dataclass(frozen=True)
class Schedule:
    """The settings of every searchlight."""

    n_components: int
    n_iter: int
    n_warm_iter: int
    window: int


class Wave(NamedTuple):
    """Searchlights with one number of components, and whose response each starts from, if any."""

    members: np.ndarray
    n_components: int
    parents: np.ndarray | None
    overlap: float = 0.0


def plan_waves(inside: np.ndarray, counts: np.ndarray, warm: bool) -> Iterator[Wave]:
    """Spread from the middle of a patch, given which columns are inside each searchlight."""
    for count in np.unique(counts).tolist():
        members = np.flatnonzero(counts == count)
        if not warm:
            yield Wave(members, count, None)
            continue
        marks = inside[members].astype(np.float32)
        shared, sizes = marks @ marks.T, marks.sum(axis=1)
        overlap = shared / np.maximum.outer(sizes, sizes)
        waiting, fitted = np.ones(len(members), bool), np.zeros_like(overlap)
        while waiting.any():
            best = fitted.max(axis=1) * waiting
            if best.max() < WARM_OVERLAP:
                wave, parents = np.argmax(shared.sum(axis=1) * waiting, keepdims=True), None
            else:
                wave = np.flatnonzero(best >= max(WAVE_OVERLAP * best.max(), WARM_OVERLAP))
                parents = members[fitted[wave].argmax(axis=1)]
            yield Wave(members[wave], count, parents, best[wave].min())
            waiting[wave], fitted[:, wave] = False, overlap[:, wave]


class Fitted(NamedTuple):
    """Some searchlights by their numbers, as a group, and the response of each."""

    members: np.ndarray
    batch: SearchlightBatch
    response: np.ndarray


class PatchFit:
    """Searchlights in centred float32 data of subjects by voxels by volumes."""

    def __init__(
        self, data: np.ndarray, neighbourhoods: Sequence[np.ndarray], schedule: Schedule, seed: int
    ) -> None:
        self.data, self.neighbourhoods, self.schedule, self.seed = (
            data,
            neighbourhoods,
            schedule,
            seed,
        )
        self.squares = np.maximum(np.vecdot(data, data), 1e-12, dtype=np.float64)
        self.sizes = np.array([len(rows) for rows in neighbourhoods])
        self.counts = np.minimum(self.sizes, min(schedule.n_components, data.shape[2] - 1))
        self.starts = np.zeros((len(self.sizes), self.counts.max(), data.shape[2]), np.float32)

    def run(self) -> Iterator[Fitted]:
        """Every searchlight's fit. Of one that comes twice, the later stands."""
        inside = np.zeros((len(self.sizes), self.data.shape[1]), bool)
        for marks, rows in zip(inside, self.neighbourhoods, strict=True):
            marks[rows] = True
        n_warm_iter = self.schedule.n_warm_iter
        for members, count, parents, overlap in plan_waves(inside, self.counts, n_warm_iter > 0):
            if parents is not None:
                starts = self.starts[parents, :count].astype(float)
                variances = np.linalg.eigvalsh(starts @ starts.mT)
                # A component that is lost would stay lost.
                warm = variances[:, 0] > 1e-6 * variances[:, -1]
                n_iter = n_warm_iter + int(overlap < CLOSE_OVERLAP)
                yield from self._settle(members[warm], count, n_iter, parents[warm])
                members = members[~warm]
            yield from self._fit(members, count, self.schedule.n_iter, None)

    def _settle(
        self, members: np.ndarray, count: int, n_iter: int, parents: np.ndarray
    ) -> Iterator[Fitted]:
        """Start from neighbours, and go on where the response grows, as at the edge of a region."""
        for _ in range(self.schedule.n_iter):
            before = self._energies(parents)
            yield from self._fit(
                members, count, n_iter, self.starts[parents, :count].astype(float).mT
            )
            members = parents = members[self._energies(members) > SETTLED_GROWTH * before]
            if not len(members):
                break

    def _energies(self, members: np.ndarray) -> np.ndarray:
        return np.sum(self.starts[members] ** 2, axis=(1, 2)) / self.sizes[members]

    def _fit(
        self, members: np.ndarray, count: int, n_iter: int, starts: np.ndarray | None
    ) -> Iterator[Fitted]:
        for at in chunks(len(members), max(1, BATCH_SERIES // len(self.data))):
            rows = [self.neighbourhoods[number] for number in members[at]]
            batch = SearchlightBatch(self.data, self.squares, rows)
            start = leading_response(batch, count, self.seed) if starts is None else starts[at]
            # Of the last iteration only the maps are needed, which the batch fits when it is used.
            solution = alternate(batch, start, max(1, n_iter - 1))
            # The posterior mean would shrink from one neighbour to the next.
            self.starts[members[at], :count] = solution.projections.mT.mean(axis=1)
            yield Fitted(members[at], batch, solution.next_response if n_iter > 1 else start)
