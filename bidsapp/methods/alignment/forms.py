"""The two small forms in which the solver sees a subject: Gram matrix or voxel space.

In either form, ``matrix @ weights`` is the projection of the series on some maps. The weights
are those maps in voxel space; with a Gram matrix they are time courses, and the maps are
``X.T @ weights``.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import get_lapack_funcs

from bidsapp.methods.alignment.series import (
    OpenSubject,
    Subject,
    centre,
    centre_roughly,
    check_length,
)
from bidsapp.numerics.device import to_device, to_host

SLOPE_VOLUMES = 256


@dataclass(frozen=True, eq=False)
class Form(ABC):
    """A centred series."""

    matrix: np.ndarray
    n_voxels: int

    @property
    @abstractmethod
    def energy(self) -> float:
        """The sum of squares."""

    @abstractmethod
    def backproject(self, courses: np.ndarray) -> np.ndarray:
        """The weights that stand for the maps ``X.T @ courses``."""

    @property
    @abstractmethod
    def normal_matrix(self) -> np.ndarray:
        """The matrix of the normal equations."""

    @abstractmethod
    def split(self, train: slice, test: slice) -> tuple["Form", np.ndarray]:
        """The form of some volumes, and the matrix that applies its weights to others."""

    @abstractmethod
    def without(self, response: np.ndarray, weights: np.ndarray) -> "Form":
        """The form of the residual ``X - response @ maps.T``, for orthonormal maps."""

    def structure(self) -> float:
        """The sum of squared eigenvalues, over that of white noise of this size and energy."""
        squares = np.sum(np.square(self.normal_matrix / self.energy), dtype=np.float64)
        return float(squares) / (1 / len(self.matrix) + 1 / self.n_voxels)

    def ridge(self, target: np.ndarray, penalty: float) -> np.ndarray:
        """Weights that predict ``target``, rescaled to undo the overall shrinkage.

        The unit of ``penalty`` is the variance summed over voxels, so that one value suits
        subjects of any scale and size.
        """
        # An infinite penalty leaves the plain backprojection.
        weights = self.backproject(target) / self.energy
        if penalty < np.inf:
            normal = self.normal_matrix.copy()
            np.einsum("ii->i", normal)[:] += penalty * self.energy / len(self.matrix)
            factorise, solve = get_lapack_funcs(("potrf", "potrs"), (normal,))
            factor, failed = factorise(normal.T, lower=True, overwrite_a=True, clean=False)
            if failed:
                raise np.linalg.LinAlgError("The ridge system is not positive definite.")
            weights = solve(factor, weights * self.energy, lower=True)[0]
        # Some volumes are enough to measure one slope.
        rows = slice(None, None, 1 + len(target) // SLOPE_VOLUMES)
        fitted = self.matrix[rows] @ weights
        size = np.vdot(fitted, fitted)
        return weights * abs(np.vdot(fitted, target[rows]) / size) if size > 0 else weights


class GramForm(Form):
    """The volume-by-volume matrix of inner products."""

    @cached_property
    def energy(self) -> float:
        return float(self.matrix.trace(dtype=np.float64))

    def backproject(self, courses: np.ndarray) -> np.ndarray:
        return courses

    @property
    def normal_matrix(self) -> np.ndarray:
        return self.matrix

    def split(self, train: slice, test: slice) -> tuple[Form, np.ndarray]:
        inner = self.matrix[train, train]
        means = inner.mean(axis=0)
        form = GramForm(centre_kernel(inner, means), self.n_voxels)
        return form, centre_kernel(self.matrix[test, train], means)

    def without(self, response: np.ndarray, weights: np.ndarray) -> Form:
        cross = (self.matrix @ weights - response / 2) @ response.T
        return GramForm(self.matrix - cross - cross.T, self.n_voxels)


class VoxelForm(Form):
    """The series itself, where it has fewer voxels than volumes."""

    @cached_property
    def energy(self) -> float:
        return float(np.vecdot(self.matrix, self.matrix).sum(dtype=np.float64))

    def backproject(self, courses: np.ndarray) -> np.ndarray:
        return (courses.T @ self.matrix).T

    @cached_property
    def normal_matrix(self) -> np.ndarray:
        return self.matrix.T @ self.matrix

    def split(self, train: slice, test: slice) -> tuple[Form, np.ndarray]:
        mean = self.matrix[train].mean(axis=0)
        inner, outer = self.matrix[train] - mean, self.matrix[test] - mean
        if len(inner) <= self.n_voxels:
            return GramForm(inner @ inner.T, self.n_voxels), outer @ inner.T
        return VoxelForm(inner, self.n_voxels), outer

    def without(self, response: np.ndarray, weights: np.ndarray) -> Form:
        return VoxelForm(self.matrix - response @ weights.T, self.n_voxels)


def centre_kernel(kernel: np.ndarray, training_means: np.ndarray) -> np.ndarray:
    """Inner products with the training volumes, as if their mean had been taken off first."""
    centred = kernel - training_means
    centred -= centred.mean(axis=1, keepdims=True)
    return centred


@dataclass(frozen=True, eq=False)
class Reduced:
    """A subject's form, the voxels' means, and the signature of the series."""

    form: Form
    mean: np.ndarray
    signature: np.ndarray


def reduce_subject(subject: Subject, device: str = "cpu") -> Reduced:
    """The smaller form of a subject."""
    opened = subject.open()
    if opened.n_voxels >= opened.n_volumes:
        return reduce_to_gram(opened, device)
    values, mean = opened.read(slice(None))
    return Reduced(VoxelForm(centre(values, mean), opened.n_voxels), mean, opened.signature())


def reduce_to_gram(opened: OpenSubject, device: str = "cpu") -> Reduced:
    """The Gram matrix, summed over blocks of voxels on ``device``."""
    total = to_device(np.zeros((opened.n_volumes,) * 2, np.float32), device)
    means = []
    for _, block, mean in opened.blocks():
        values = to_device(centre_roughly(block, mean), device)
        total += values @ values.T
        means.append(mean)
    gram = to_host(total)
    form = GramForm(centre_kernel(gram, gram.mean(axis=0)), opened.n_voxels)
    return Reduced(form, np.concatenate(means), opened.signature())


def check_form(reduced: Reduced, number: int, n_volumes: int) -> None:
    """Raise ``ValueError`` unless a subject varies over the expected number of volumes."""
    check_length(number, len(reduced.form.matrix), n_volumes)
    # Rounding leaves a constant series a trace of its mean.
    rounding = 1e-11 * n_volumes * np.sum(np.square(reduced.mean, dtype=np.float64))
    if not rounding < reduced.form.energy < np.inf:
        raise ValueError(f"The series of subject {number} is constant, or too large to square.")


def checked_forms(reduced: Sequence[Reduced]) -> list[Form]:
    """The forms, if there are several subjects who vary over the same time."""
    if len(reduced) < 2:
        raise ValueError(f"A shared response needs at least two subjects; got {len(reduced)}.")
    for number, subject in enumerate(reduced):
        check_form(subject, number, len(reduced[0].form.matrix))
    return [subject.form for subject in reduced]
