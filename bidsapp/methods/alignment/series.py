"""Reading subjects one at a time, and each a block of columns at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bidsapp.numerics.device import to_device, to_host
from bidsapp.numerics.fanout import chunks

BLOCK_VALUES = 2**22
MIN_BLOCK_WIDTH = 2048
LINE = 16
"""The float32 values in a cache line."""


@runtime_checkable
class LazySeries(Protocol):
    """A time-by-voxel matrix that is never in memory as a whole. It stands for an array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def columns(self, selection: slice | np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class ArraySeries:
    """An array or a memory map."""

    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def columns(self, selection: slice | np.ndarray) -> np.ndarray:
        return self.values[:, selection]


@dataclass(frozen=True, eq=False)
class Subject:
    """An item of a sequence that is fetched only by the task that needs it.

    With ``segments``, each of those stretches of time is z-scored by itself.
    """

    source: Sequence[Any]
    position: int
    number: int
    segments: tuple[slice, ...] = ()

    def open(self) -> "OpenSubject":
        series = self.source[self.position]
        # A DataFrame has both names of the protocol.
        if not (isinstance(series, LazySeries) and callable(series.columns)):
            series = ArraySeries(np.asarray(series))
        if len(series.shape) != 2 or 0 in series.shape:
            raise ValueError(
                "Give a list with one matrix of volumes by voxels for each subject; "
                f"item {self.number} has shape {series.shape}."
            )
        opened = OpenSubject(series, self)
        if self.segments:
            opened.expect(n_volumes=self.segments[-1].stop)
        return opened


@dataclass(frozen=True, eq=False)
class OpenSubject:
    """One subject's series, ready to be read."""

    series: LazySeries
    subject: Subject

    @property
    def n_volumes(self) -> int:
        return self.series.shape[0]

    @property
    def n_voxels(self) -> int:
        return self.series.shape[1]

    def expect(self, n_volumes: int | None = None, n_voxels: int | None = None) -> "OpenSubject":
        """Raise ``ValueError`` unless the series has this size."""
        number = self.subject.number
        check_length(number, self.n_volumes, n_volumes or self.n_volumes)
        if n_voxels not in (None, self.n_voxels):
            raise ValueError(f"Subject {number} has {self.n_voxels} voxels, not {n_voxels}.")
        return self

    def read(self, columns: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some columns as floats, perhaps without a copy, and their means."""
        block = self.series.columns(columns)
        if block.dtype not in (np.float32, np.float64):
            block = block.astype(np.float64)
        with np.errstate(invalid="ignore"):
            mean = np.full(len(block), 1 / len(block), block.dtype) @ block
        if not np.isfinite(mean).all():
            raise ValueError(f"The series of subject {self.subject.number} has NaN or infinity.")
        if self.subject.segments:
            parts = [zscore(block[rows]) for rows in self.subject.segments]
            return np.concatenate(parts, dtype=np.float32), np.zeros_like(mean)
        return block, mean

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each block's columns, values and means."""
        for at in chunks(self.n_voxels, max(MIN_BLOCK_WIDTH, BLOCK_VALUES // self.n_volumes)):
            yield at, *self.read(at)

    def signature(self) -> np.ndarray:
        """A few values, by which to notice that the series has been changed."""
        return np.array(self.series.columns(np.array([0, self.n_voxels // 2, self.n_voxels - 1])))

    def project(self, weights: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """``(X - mean) @ weights``."""
        self.expect(n_voxels=len(weights))
        return np.sum([centre(x, mean[at]) @ weights[at] for at, x, _ in self.blocks()], axis=0)

    def backproject(self, courses: np.ndarray, device: str = "cpu") -> np.ndarray:
        """``(X - its mean).T @ courses``: one map for each time course."""
        self.expect(n_volumes=len(courses))
        rows = to_device((courses - courses.mean(axis=0)).T.astype(np.float32, order="C"), device)
        maps = np.empty((courses.shape[1], self.n_voxels), np.float32)
        for at, block, mean in self.blocks():
            maps[:, at] = to_host(rows @ to_device(centre_roughly(block, mean), device))
        return maps.T


@dataclass(frozen=True, eq=False)
class Stretch(Sequence):
    """Some of the volumes of each subject, as a lazy sequence."""

    subjects: Sequence[Subject]
    rows: slice

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, index: Any) -> Any:
        return _Rows(self.subjects[index].open(), self.rows)


@dataclass(frozen=True, eq=False)
class _Rows:
    opened: OpenSubject
    rows: slice

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.stop - self.rows.start, self.opened.n_voxels

    def columns(self, selection: slice | np.ndarray) -> np.ndarray:
        return self.opened.read(selection)[0][self.rows]


def as_subjects(series: Sequence[Any], segments: Sequence[slice] = ()) -> list[Subject]:
    """A reference to each item. That of a list does not drag the others along to a worker."""
    if not hasattr(series, "__getitem__"):
        raise TypeError("The subjects are read more than once: give a sequence, not an iterator.")
    if isinstance(series, list | tuple | np.ndarray):
        return [Subject([item], 0, number, tuple(segments)) for number, item in enumerate(series)]
    return [Subject(series, number, number, tuple(segments)) for number in range(len(series))]


def check_length(number: int, n_volumes: int, expected: int) -> None:
    """Raise ``ValueError`` for a subject with another number of volumes."""
    if n_volumes != expected:
        raise ValueError(
            f"Subject {number} has {n_volumes} volumes where {expected} are expected. "
            "Rows are time, and every subject needs the same time points."
        )


def centre(block: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """``block - mean`` as a new float32 array."""
    return np.subtract(block, mean, out=np.empty_like(block, np.float32, subok=False))


def centre_roughly(block: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Float32 values whose mean is too small to cost precision, copied only if need be."""
    spread = block[-1] - mean
    if block.dtype == np.float32 and mean @ mean <= spread @ spread:
        return block
    return centre(block, mean)


def zscore(values: np.ndarray) -> np.ndarray:
    """Each column with mean zero and variance one; constant columns become zero."""
    # Taking off the first row leaves exact zeros in a constant column.
    result = np.subtract(values, values[..., :1, :], dtype=np.result_type(values, np.float32))
    count = result.shape[-2]
    result -= np.full((1, count), 1 / count, result.dtype) @ result
    deviation = np.sqrt(np.einsum("...tv,...tv->...v", result, result) / count)
    result /= np.where(deviation > 0, deviation, 1)[..., None, :]
    return result


def lined_up(*shape: int) -> np.ndarray:
    """Float32 zeros with each row lengthened to whole cache lines, on which loops are faster."""
    shape = *shape[:-1], -(-shape[-1] // LINE) * LINE
    size = math.prod(shape)
    room = np.zeros(size + LINE, np.float32)
    return room[-room.ctypes.data // room.itemsize % LINE :][:size].reshape(shape)
