"""Variations whose maps are no function of the Gram matrix, and are refined in voxel space."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.alignment.model import SharedResponseModel
from bidsapp.methods.alignment.selection import Space
from bidsapp.methods.alignment.series import Subject, as_subjects
from bidsapp.methods.alignment.solver import Group, alternate
from bidsapp.methods.alignment.space import DeferredMaps, MappedSpace
from bidsapp.numerics.fanout import Mapper, RandomState


class VoxelGroup(Group):
    """Subjects whose maps are held, and whose series are read again at every iteration."""

    def __init__(self, series: Sequence[Any], start: SharedResponseModel, mapper: Mapper) -> None:
        self.subjects: list[Subject] = as_subjects(series)
        self.maps, self.means, self.mapper = list(start.projections_), start.means_, mapper
        self.n_voxels = np.array([len(mean) for mean in self.means])


class RefinedModel(MappedSpace):
    """The deterministic model, taken further by the same solver with another step for the maps."""

    n_iter: int
    random_state: RandomState

    @abstractmethod
    def _added_maps(
        self, series: Sequence[Any], start: SharedResponseModel, mapper: Mapper
    ) -> list[np.ndarray]:
        """The maps of new subjects, given their plain ones."""

    def add_subjects(self, series: Sequence[Any], *, mapper: Mapper = map) -> Self:
        check_is_fitted(self)
        start = SharedResponseModel.from_arrays(self.to_arrays(subjects=False))
        start.add_subjects(series, mapper=mapper)
        self._set_maps([*self.projections_, *self._added_maps(series, start, mapper)])
        self.means_ = self.means_ + start.means_
        return self

    def _start(self, series: Sequence[Any], mapper: Mapper) -> SharedResponseModel:
        self.check_parameters()
        return SharedResponseModel(
            self.n_components,
            self.n_iter,
            model="deterministic",
            projection="orthonormal",
            random_state=self.random_state,
        ).fit(series, mapper=mapper)

    def _refine(self, group: VoxelGroup, start: SharedResponseModel) -> Self:
        solution = alternate(group, start.shared_response_, self.n_iter, probabilistic=False)
        reference = solution.projections.mean(axis=0)
        self.space_ = Space(solution.response, reference, None, start.space_.balance)
        self.objective_, self.means_ = solution.objective, group.means
        self._set_maps(group.maps)
        return self

    def _set_maps(self, maps: list[np.ndarray]) -> None:
        self.projections_ = self.maps_ = DeferredMaps(maps)
