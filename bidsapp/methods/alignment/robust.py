"""The shared response model with a sparse individual term."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from bidsapp.methods.alignment.model import SharedResponseModel
from bidsapp.methods.alignment.refined import RefinedModel, VoxelGroup
from bidsapp.methods.alignment.series import OpenSubject, Subject, centre
from bidsapp.methods.alignment.space import Aligner, Projector, polar
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.ranges import Interval


class RobustSharedResponseModel(RefinedModel):
    """A shared response that spikes and other sparse events do not distort (Turek et al. 2018).

    Each series is the shared response times orthonormal maps, plus a sparse individual term,
    plus noise. The individual term is what lies beyond ``threshold`` in the residual.

    Parameters
    ----------
    n_components, n_iter, random_state
        As in `SharedResponseModel`.
    threshold : float
        In the units of the series: standard deviations, if they are z-scored.

    Attributes
    ----------
    shared_response_, maps_, means_, n_components_
        As in `SharedResponseModel`.
    objective_ : ndarray of shape (n_iter,)
        Minus half the squared error and the ℓ1 penalty, after each iteration.
    """

    parameter_ranges: ClassVar = {**Aligner.parameter_ranges, "threshold": Interval(0, strict=True)}

    def __init__(
        self,
        n_components: int = 50,
        n_iter: int = 10,
        *,
        threshold: float = 1.0,
        random_state: RandomState = 0,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.threshold = threshold
        self.random_state = random_state

    def fit(self, series: Sequence[Any], y: None = None, *, mapper: Mapper = map) -> Self:
        """Fit on a sequence with one matrix of volumes by voxels for each subject."""
        start = self._start(series, mapper)
        return self._refine(_RobustGroup(series, start, mapper, self.threshold), start)

    def sparse_response(
        self, series: Sequence[Any], subjects: Sequence[int] | None = None
    ) -> list[np.ndarray]:
        """The sparse individual term of each training series."""
        residuals = self.individual_response(series, subjects)
        return [each - each.clip(-self.threshold, self.threshold) for each in residuals]

    def _added_maps(
        self, series: Sequence[Any], start: SharedResponseModel, mapper: Mapper
    ) -> list[np.ndarray]:
        group = _RobustGroup(series, start, mapper, self.threshold)
        for _ in range(self.n_iter):
            group.align(self.shared_response_)
        return group.maps

    def _projector(self, number: int) -> Projector:
        maps, mean = self.projections_[number], self.means_[number]
        return partial(_project, maps, mean, self.threshold, self.n_iter)


class _RobustGroup(VoxelGroup):
    def __init__(
        self, series: Sequence[Any], start: SharedResponseModel, mapper: Mapper, threshold: float
    ) -> None:
        super().__init__(series, start, mapper)
        self.threshold = threshold

    def align(self, response: np.ndarray) -> np.ndarray:
        step = partial(_step, response.astype(np.float32), self.threshold)
        results = self.mapper(step, zip(self.subjects, self.maps, self.means, strict=True))
        maps, projections, energies, sizes = zip(*results, strict=True)
        self.maps, self.energies = list(maps), np.array(energies)
        self.further_loss = self.threshold * sum(sizes)
        return np.array(projections)


def _cleaned_blocks(
    opened: OpenSubject, mean: np.ndarray, response: np.ndarray, maps: np.ndarray, threshold: float
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Each block's columns, its values without the sparse term, and that term."""
    for at, block, _ in opened.blocks():
        values = centre(block, mean[at])
        sparse = values - response @ maps[at].T
        sparse -= sparse.clip(-threshold, threshold)
        values -= sparse
        yield at, values, sparse


def _step(
    response: np.ndarray, threshold: float, task: tuple[Subject, np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """New maps, and the projection, sum of squares and ℓ1 norm that go with the sparse term."""
    subject, maps, mean = task
    blocks = partial(_cleaned_blocks, subject.open(), mean, response, maps, threshold)
    new = polar(np.concatenate([values.T @ response for _, values, _ in blocks()]))
    projection, energy, size = np.zeros_like(response), 0.0, 0.0
    for at, values, sparse in blocks():
        projection += values @ new[at]
        energy += np.vecdot(values, values).sum(dtype=np.float64)
        size += abs(sparse).sum(dtype=np.float64)
    return new, projection, energy, size


def _project(
    maps: np.ndarray, mean: np.ndarray, threshold: float, n_iter: int, opened: OpenSubject
) -> np.ndarray:
    response = opened.project(maps, mean)
    for _ in range(n_iter):
        blocks = _cleaned_blocks(opened, mean, response, maps, threshold)
        response = np.sum([values @ maps[at] for at, values, _ in blocks], axis=0)
    return response
