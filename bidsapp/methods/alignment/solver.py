"""The one solver of every shared response model: fit the maps, then the response, in turn.

Axes in front of the subjects' stand for separate models, which are solved side by side.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from bidsapp.methods.alignment.forms import Form
from bidsapp.numerics.fanout import RandomState

NOISE_FLOOR = 1e-5
POWER_STEPS = 2


class Group(ABC):
    """Subjects, with their sums of squares and numbers of voxels, and a way to fit their maps."""

    energies: np.ndarray
    n_voxels: np.ndarray
    further_loss = 0.0
    """What a variation adds to half the squared error."""

    @abstractmethod
    def align(self, response: np.ndarray) -> np.ndarray:
        """Fit orthonormal maps to ``response``; give each subject's projection on them."""


class LinearGroup(Group):
    """Subjects whose maps are ``polar(X.T @ response)``, which needs only ``X @ X.T``."""

    dtype: np.dtype
    n_volumes: int

    @abstractmethod
    def apply(self, courses: np.ndarray) -> np.ndarray:
        """``X @ X.T @ courses`` for each subject."""

    def squares(self, courses: np.ndarray) -> np.ndarray:
        """``courses.T @ X @ X.T @ courses`` for each subject."""
        self._products = self.apply(courses)
        return courses.mT[..., None, :, :] @ self._products

    def align(self, response: np.ndarray) -> np.ndarray:
        self.orient(response, self.squares)
        return (self.factors.mT @ self._products.mT).mT

    def orient(self, response: np.ndarray, squares: Callable[[np.ndarray], np.ndarray]) -> None:
        """Find the ``factors`` that make each subject's backprojection orthonormal."""
        # Along its principal axes, weak components keep their precision in float32.
        variances, axes = np.linalg.eigh(response.mT @ response)
        scale = np.where(variances[..., -1:] > 0, variances[..., -1:], 1)
        courses = (response @ (axes / scale[..., None] ** 0.5)).astype(self.dtype)
        values, vectors = self.decompose(squares(courses))
        spanned = ((variances / scale)[..., None, None, :] @ vectors**2)[..., 0, :]
        rounding = np.finfo(self.dtype).eps * self.energies[..., None] * spanned
        present = values > np.maximum(rounding, 1e-14 * abs(values).max(axis=-1, keepdims=True))
        roots = present / np.sqrt(np.where(present, values, 1))
        back = vectors.mT @ axes.mT[..., None, :, :]
        self.factors = ((vectors * roots[..., None, :]) @ back).astype(self.dtype)

    def decompose(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues in any order, and their vectors."""
        return np.linalg.eigh(squares.astype(np.float64))


class FormGroup(LinearGroup):
    """Subjects of any sizes, each in its own form."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self.forms = forms
        self.dtype, self.n_volumes = forms[0].matrix.dtype, len(forms[0].matrix)
        self.energies = np.array([form.energy for form in forms])
        self.n_voxels = np.array([form.n_voxels for form in forms])

    def apply(self, courses: np.ndarray) -> np.ndarray:
        self._backprojected: list[np.ndarray] = []
        products = np.empty((len(self.forms), *courses.shape), self.dtype)
        # Both products of a subject in a row, while its matrix is in the cache.
        for form, product in zip(self.forms, products, strict=True):
            self._backprojected.append(form.backproject(courses))
            np.matmul(form.matrix, self._backprojected[-1], out=product)
        return products

    def weights(self) -> list[np.ndarray]:
        """The orthonormal maps of the last `align`, as weights of each form."""
        return list(map(np.matmul, self._backprojected, self.factors))


class StackGroup(LinearGroup):
    """Many small subjects of one size, as an array of subjects by voxels by volumes."""

    def __init__(self, stack: np.ndarray, energies: np.ndarray) -> None:
        self.stack, self.energies = stack, energies
        self.dtype, self.n_volumes = stack.dtype, stack.shape[2]
        self.n_voxels = np.full(len(stack), stack.shape[1])

    def apply(self, courses: np.ndarray) -> np.ndarray:
        return self.stack.mT @ (self.stack @ courses)


class Solution(NamedTuple):
    """The response, each subject's projection on its final maps, and the model's variances.

    ``objective`` has an entry for each iteration, and never falls: the log-likelihood, or
    minus half the squared error.
    """

    response: np.ndarray
    projections: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    objective: np.ndarray
    next_response: np.ndarray
    """The response to which another iteration would fit the maps."""


def leading_response(group: LinearGroup, n_components: int, seed: RandomState) -> np.ndarray:
    """A start near the group's leading time courses, the strongest roughly first.

    From a white start the iterations stall in a solution that generalises far worse.
    """
    shape = (group.n_volumes, n_components)
    basis = np.random.default_rng(seed).standard_normal(shape).astype(group.dtype)
    shares = group.energies.mean(axis=-1, keepdims=True) / group.energies / group.energies.shape[-1]
    for _ in range(POWER_STEPS):
        basis, triangle = np.linalg.qr(_weighted_sum(shares, group.apply(basis)))
    size = abs(np.linalg.diagonal(triangle)).mean(axis=-1, dtype=np.float64)
    return basis.astype(np.float64) * np.sqrt(size)[..., None, None]


def principal_response(grams: Sequence[Form], n_components: int) -> np.ndarray:
    """The exact leading time courses of subjects in Gram form.

    Noise in many voxels lifts all eigenvalues alike, so that power steps and the iterations
    themselves would hardly tell the signal from it.
    """
    pooled = np.zeros_like(grams[0].matrix)
    for form in grams:
        pooled += form.matrix / form.energy
    leading = len(pooled) - n_components, len(pooled) - 1
    values, vectors = eigh(pooled, subset_by_index=leading, overwrite_a=True, check_finite=False)
    courses = vectors[:, ::-1].astype(np.float64)
    courses *= np.where(np.sum(courses**3, axis=0) < 0, -1, 1)
    return courses * np.sqrt(values.mean() * np.mean([form.energy for form in grams]) / len(grams))


def balance(response: np.ndarray, floor: float) -> np.ndarray:
    """A change of axes that keeps a few strong components from drowning the rest.

    Principal components are whitened, but for those whose variance is under ``floor`` times the
    mean. They are then mixed evenly, so that z-scoring the result leaves their weights alone.
    """
    variances, axes = np.linalg.eigh(response.mT @ response)
    mean, count = variances.mean(axis=-1, keepdims=True), response.shape[-1]
    variances = np.maximum(variances / np.where(mean > 0, mean, 1), 1e-12)
    gains = 1 / (variances + floor)
    gains *= (variances.sum(axis=-1) / np.vecdot(gains, variances))[..., None]
    steps = np.arange(count) + 0.5
    mixing = np.cos(np.pi * np.outer(steps, steps) / count) * np.sqrt(2 / count)
    signs = np.where(axes.sum(axis=-2) < 0, -1, 1)
    return ((axes * (signs * np.sqrt(gains))[..., None, :]) @ mixing).astype("f4")


def alternate(
    group: Group,
    response: np.ndarray,
    n_iter: int,
    probabilistic: bool = True,
    uncertainty: np.ndarray | float = 0.0,
) -> Solution:
    """Run ``n_iter`` iterations from a response, whose posterior covariance is ``uncertainty``.

    The probabilistic model is fitted by EM (Chen et al. 2015), the deterministic one by
    alternating least squares.
    """
    n_volumes, objective = response.shape[-2], []
    for _ in range(n_iter):
        used = response
        covariance = uncertainty + used.mT @ used / n_volumes
        projections = group.align(used)
        courses = np.ascontiguousarray(used.mT[..., None, :, :], projections.dtype)
        products = np.vecdot(projections.mT, courses).sum(axis=-1, dtype=np.float64)
        errors = group.energies - 2 * products + n_volumes * np.linalg.trace(covariance)[..., None]
        noise = np.maximum(errors, NOISE_FLOOR * group.energies) / (n_volumes * group.n_voxels)
        noise = np.maximum(noise, 1e-12 * noise.max(axis=-1, keepdims=True) + 1e-300)
        if probabilistic:
            response, uncertainty, value = posterior(group, projections, covariance, noise)
        else:
            response = projections.mean(axis=-3, dtype=np.float64)
            value = -errors.sum(axis=-1) / 2 - group.further_loss
        objective.append(value)
    return Solution(used, projections, covariance, noise, np.array(objective), response)


def posterior(
    group: Group, projections: np.ndarray, covariance: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The E-step: the response's mean and covariance, and the log-likelihood of the data."""
    n_volumes, n_components = projections.shape[-2:]
    precision = np.sum(1 / noise, axis=-1, keepdims=True)
    evidence = _weighted_sum(1 / noise / precision, projections) * precision[..., None]
    system = np.eye(n_components) + precision[..., None] * covariance
    uncertainty = np.linalg.solve(system, covariance)
    response = evidence @ uncertainty
    log_det = np.linalg.slogdet(system)[1] + np.vecdot(group.n_voxels, np.log(2 * np.pi * noise))
    distance = np.sum(group.energies / noise, axis=-1) - np.sum(evidence * response, axis=(-2, -1))
    return response, uncertainty, -(n_volumes * log_det + distance) / 2


def _weighted_sum(shares: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """The sum over subjects, in the precision of their matrices."""
    flat = matrices.mT.reshape(*shares.shape, -1)
    total = shares.astype(matrices.dtype)[..., None, :] @ flat
    return total.reshape(*shares.shape[:-1], *matrices.mT.shape[-2:]).mT
