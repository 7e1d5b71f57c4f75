"""What fitted alignment models share: going to the shared space, and back to anyone's voxels."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.alignment.selection import Space
from bidsapp.methods.alignment.series import OpenSubject, Subject, as_subjects
from bidsapp.methods.alignment.solver import Solution
from bidsapp.methods.base import Estimator
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval

Projector = Callable[[OpenSubject], np.ndarray]
Source = np.ndarray | Callable[[], np.ndarray]
SUBJECT_ARRAYS = ("means", "projections", "maps")


def polar(matrix: np.ndarray) -> np.ndarray:
    """The nearest matrix with orthonormal columns."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


class DeferredMaps(Sequence):
    """Each subject's maps, either held, or else computed or read when asked for.

    Whole-brain maps of many subjects take gigabytes, which most uses never touch.
    """

    def __init__(self, items: Iterable[Source]) -> None:
        self.items = list(items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        item = self.items[index]
        if isinstance(index, slice):
            return DeferredMaps(item)
        return item() if callable(item) else item

    def __add__(self, other: "DeferredMaps") -> "DeferredMaps":
        return DeferredMaps(self.items + other.items)

    def __reduce__(self) -> tuple[type, tuple[list[np.ndarray]]]:
        return DeferredMaps, (list(self),)


def open_unchanged(subject: Subject, signature: np.ndarray) -> OpenSubject:
    """A training series, if it is still the one that was fitted."""
    opened = subject.open()
    if not np.array_equal(opened.signature(), signature):
        raise ValueError(
            f"The training series of subject {subject.number} has changed since the fit, and "
            "is needed again. Fit on a copy."
        )
    return opened


def fit_maps(subject: Subject, response: np.ndarray, signature: np.ndarray) -> np.ndarray:
    """A training subject's orthonormal maps."""
    return polar(open_unchanged(subject, signature).backproject(response))


class Aligner(Estimator, ABC):
    """A model that takes each of its subjects to one shared space."""

    parameter_ranges: ClassVar[Mapping[str, Container[object]]] = {
        "n_components": Interval(1, integer=True),
        "n_iter": Interval(1, integer=True),
    }
    n_components: int | None
    means_: list[np.ndarray]

    @property
    def shared_response_(self) -> np.ndarray:
        return self.space_.response

    @property
    def n_components_(self) -> int:
        return self.space_.response.shape[1]

    @property
    def penalty_(self) -> float | None:
        return self.space_.penalty

    def transform(
        self, series: Sequence[Any], subjects: Sequence[int] | None = None, *, mapper: Mapper = map
    ) -> list[np.ndarray]:
        """Each subject's series in the shared space, as volumes by components.

        The series may have any lengths. They belong to all the subjects in the order of the
        fit, or to those at the positions ``subjects``.
        """
        projectors = [self._projector(number) for number in self._positions(series, subjects)]
        return list(mapper(_project, zip(projectors, as_subjects(series), strict=True)))

    def fit_transform(self, series: Sequence[Any], y: None = None, **data: Any) -> list[np.ndarray]:
        """Fit, and give the training series in the shared space."""
        return self.fit(series, **data).transform(series, mapper=data.get("mapper", map))

    @abstractmethod
    def add_subjects(self, series: Sequence[Any], *, mapper: Mapper = map) -> Self:
        """Align more subjects, who had the training stimulus, and leave the space as it is."""

    @abstractmethod
    def _projector(self, number: int) -> Projector: ...

    def _positions(self, series: Sequence[Any], subjects: Sequence[int] | None) -> Sequence[int]:
        check_is_fitted(self)
        known = range(len(self.means_))
        positions = known if subjects is None else subjects
        if len(series) != len(positions):
            raise ValueError(
                f"Got {len(series)} series for {len(positions)} subjects. Give one for each, "
                "or say whose they are with `subjects`."
            )
        if not all(position in known for position in positions):
            raise ValueError(f"The model has subjects 0 to {len(known) - 1}; got {subjects}.")
        return positions

    def _keep(self, solution: Solution, space: Space) -> None:
        self.space_, self.objective_ = space, solution.objective
        self.response_covariance_, self.noise_variance_ = solution.covariance, solution.noise
        if self.n_components_ < (self.n_components or 0):
            warnings.warn(
                f"The data have too few voxels or volumes for {self.n_components} components; "
                f"the model has {self.n_components_}.",
                stacklevel=3,
            )


class MappedSpace(Aligner):
    """A model with orthonormal maps and a linear projection for each subject."""

    maps_: DeferredMaps
    projections_: DeferredMaps

    def _projector(self, number: int) -> Projector:
        return partial(_project_on, self.projections_.items[number], self.means_[number])

    def to_arrays(self, subjects: bool = True) -> dict[str, np.ndarray]:
        """Plain arrays for ``numpy.savez``, which `SharedResponseModel.from_arrays` takes back.

        Adding new subjects does not need the maps of the present ``subjects``.
        """
        check_is_fitted(self)
        arrays = self.space_._asdict() | {"penalty": np.array(self.penalty_ or 0.0)}
        for number in range(len(self.means_) if subjects else 0):
            for name in SUBJECT_ARRAYS:
                arrays[f"{name}_{number}"] = getattr(self, f"{name}_")[number]
        return arrays

    def inverse_transform(
        self, responses: Sequence[np.ndarray], subjects: Sequence[int] | None = None
    ) -> list[np.ndarray]:
        """Series in the shared space, each taken to its subject's voxels."""
        pairs = zip(responses, self._positions(responses, subjects), strict=True)
        back = np.linalg.inv(self.space_.balance)
        return [
            np.asarray(response, np.float32) @ back @ self.maps_[number].T + self.means_[number]
            for response, number in pairs
        ]

    def denoise(
        self, series: Sequence[Any], subjects: Sequence[int] | None = None
    ) -> list[np.ndarray]:
        """The part of each series that lies on its subject's maps. No other subject enters it."""
        denoised = []
        positions = self._positions(series, subjects)
        for subject, number in zip(as_subjects(series), positions, strict=True):
            maps, mean = self.maps_[number], self.means_[number]
            denoised.append(subject.open().project(maps, mean) @ maps.T + mean)
        return denoised

    def individual_response(
        self, series: Sequence[Any], subjects: Sequence[int] | None = None
    ) -> list[np.ndarray]:
        """What is left of each training series without the shared response."""
        residuals = []
        positions = self._positions(series, subjects)
        for subject, number in zip(as_subjects(series), positions, strict=True):
            shared = self.shared_response_.astype(np.float32) @ self.maps_[number].T
            shared += self.means_[number]
            values = subject.open().expect(*shared.shape).read(slice(None))[0]
            residuals.append(np.subtract(values, shared, out=shared))
        return residuals

    def transfer(
        self, values: np.ndarray, source: int, target: int, *, phase: bool = False
    ) -> np.ndarray:
        """Carry a map, or a map per row, from one subject's voxels to another's.

        Only the part of the map that the shared space spans arrives, and NaN adds nothing. With
        ``phase`` the values are angles in radians, and travel as their cosine and sine.
        """
        self._positions([source, target], [source, target])
        values, start, end = np.asarray(values), self.maps_[source], self.maps_[target]
        if values.shape[-1:] != (len(start),) or np.isinf(values).any():
            raise ValueError(f"A map of subject {source} needs {len(start)} values, none infinite.")
        moved = np.nan_to_num(np.exp(1j * values) if phase else values) @ start @ end.T
        return np.angle(moved) if phase else moved


def _project_on(weights: Source, mean: np.ndarray, opened: OpenSubject) -> np.ndarray:
    return opened.project(weights() if callable(weights) else weights, mean)


def _project(task: tuple[Projector, Subject]) -> np.ndarray:
    projector, subject = task
    return projector(subject.open())
