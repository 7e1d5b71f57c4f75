"""The rank-1 least-squares problems as functions of the HRF alone, the amplitudes solved for.

Every array has the voxels on its last axis.
"""

from typing import NamedTuple

import numpy as np

from bidsapp.methods.hrf.batched import (
    dot,
    factor,
    finish_solve,
    half_solve,
    inner_products,
    triangle,
)

CACHE_VALUES = 2**19
"""A tile of voxels is sized so that its matrices stay in the processor's cache."""


class Evaluation(NamedTuple):
    """The best amplitudes for given HRFs, and derivatives of half the residual sum of squares."""

    amplitudes: np.ndarray
    explained: np.ndarray
    descent: np.ndarray
    """The negative gradient."""
    metric: np.ndarray
    """The Hessian if the amplitudes were held fixed, which is never indefinite."""
    hessian: np.ndarray


class JointObjective:
    """‖y − Σⱼ βⱼ Xⱼ h‖², the R1-GLM."""

    def __init__(self, gram: np.ndarray):
        self.size, self.n_curves = gram.shape[:2]
        rows, columns = triangle(self.size)
        first, second = triangle(self.n_curves)
        pairs = gram[rows, :, columns]
        self._by_hrf = pairs[:, first, second] + pairs[:, second, first] * (first != second)
        self._by_amplitude = gram.transpose(0, 1, 3, 2).reshape(-1, self.size)
        self.tile = 8 * max(CACHE_VALUES // (len(rows) + len(self._by_amplitude)) // 8, 8)

    def factors(self, hrfs: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the Gram matrix of each voxel's own design."""
        if hrfs.shape[1] > 1 and (hrfs == hrfs[:, :1]).all():
            return np.repeat(self.factors(hrfs[:, :1]), hrfs.shape[1], axis=1)
        first, second = triangle(self.n_curves)
        return factor(self._by_hrf @ (hrfs[first] * hrfs[second]), self.size)

    def amplitudes(self, products: np.ndarray, hrfs: np.ndarray) -> tuple[np.ndarray, ...]:
        """The best amplitudes, the sum of squares that they explain, and the factors."""
        factors = self.factors(hrfs)
        white = half_solve(factors, np.einsum("kdv,dv->kv", products, hrfs))
        return finish_solve(factors, white), dot(white, white), factors

    def couplings(self, amplitudes: np.ndarray) -> np.ndarray:
        """Xᵢᵀ Σⱼ βⱼ Xⱼ for each condition i, of shape (conditions, curves, curves, voxels)."""
        shape = (self.size, self.n_curves, self.n_curves, -1)
        return (self._by_amplitude @ amplitudes).reshape(shape)

    def evaluate(self, products: np.ndarray, hrfs: np.ndarray) -> Evaluation:
        amplitudes, explained, factors = self.amplitudes(products, hrfs)
        couplings = self.couplings(amplitudes)
        unexplained = products - np.einsum("kabv,bv->kav", couplings, hrfs)
        cross = half_solve(factors, np.einsum("kabv,av->kbv", couplings, hrfs) - unexplained)
        metric = dot(amplitudes, couplings)
        descent = dot(amplitudes, unexplained)
        return Evaluation(amplitudes, explained, descent, metric, metric - inner_products(cross))


class SeparateObjective:
    """The mean over j of ‖y − βⱼ Xⱼ h − rⱼ X₋ⱼ h‖², the R1-GLMS."""

    def __init__(self, gram: np.ndarray):
        self._grams = pair_grams(gram)
        self._pairs = [JointObjective(pair) for pair in self._grams]
        self.tile = self._pairs[0].tile

    def amplitudes(self, products: np.ndarray, hrfs: np.ndarray) -> tuple[np.ndarray, ...]:
        return (separate_amplitudes(self._grams, products, hrfs),)

    def evaluate(self, products: np.ndarray, hrfs: np.ndarray) -> Evaluation:
        total = products.sum(axis=0)
        amplitudes = np.empty(products.shape[::2])
        means: list = [0, 0, 0, 0]
        for pair, own, amplitude in zip(self._pairs, products, amplitudes, strict=True):
            both, *terms = pair.evaluate(np.stack([own, total - own]), hrfs)
            amplitude[:] = both[0]
            means = [mean + term / len(products) for mean, term in zip(means, terms, strict=True)]
        return Evaluation(amplitudes, *means)


def pair_grams(gram: np.ndarray) -> np.ndarray:
    """For each condition, the Gram matrix of [its regressors, the sum of all the others']."""
    return pairs_from_sums(np.einsum("kakb->kab", gram), gram.sum(axis=2))


def pairs_from_sums(own: np.ndarray, with_all: np.ndarray) -> np.ndarray:
    """``pair_grams`` from each XⱼᵀXⱼ and Xⱼᵀ Σᵢ Xᵢ."""
    total, cross = with_all.sum(axis=0), with_all - own
    # The ridge stands in for the others when there are none.
    ridge = 1e-10 * np.trace(total) / len(own) * np.eye(len(total))
    others = total - with_all - cross.mT + ridge
    return np.stack([np.stack([own, cross], 2), np.stack([cross.mT, others], 2)], 1)


def separate_weights(pairs: np.ndarray, hrfs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """p and q such that the separate estimate of βⱼ is pⱼ uⱼ + qⱼ Σᵢ uᵢ, where uⱼ = hᵀXⱼᵀy."""
    outer = (hrfs[:, np.newaxis] * hrfs).reshape(len(hrfs) ** 2, -1)
    own, cross, others = (
        pairs[:, row, :, column].reshape(len(pairs), -1) @ outer
        for row, column in ((0, 0), (0, 1), (1, 1))
    )
    determinant = np.maximum(own * others - cross**2, 1e-100)
    return (others + cross) / determinant, -cross / determinant


def separate_amplitudes(pairs: np.ndarray, products: np.ndarray, hrfs: np.ndarray) -> np.ndarray:
    """Each condition's amplitude when it is fitted against the sum of the others."""
    own, common = separate_weights(pairs, hrfs)
    projected = np.einsum("kd...,d...->k...", products, hrfs)
    return own * projected + common * projected.sum(axis=0)
