"""The result of a contrast, and the test that holds whatever HRF was fitted."""

from dataclasses import dataclass

import numpy as np

from bidsapp.methods.hrf.batched import dot
from bidsapp.methods.hrf.moments import RIDGE, Block
from bidsapp.methods.hrf.runs import orthonormal
from bidsapp.numerics.significance import f_to_log_p, f_to_z, log_p_to_z, z_to_p


@dataclass(frozen=True)
class Contrast:
    """Maps of a t contrast, or of an F contrast, whose effect and variance have several rows."""

    effect: np.ndarray
    variance: np.ndarray
    z: np.ndarray
    weights: np.ndarray
    """Of shape (rows, conditions)."""

    @property
    def two_sided(self) -> bool:
        """Whether z has the sign of the effect. That of an F contrast is one-sided."""
        return len(self.weights) == 1

    @property
    def p(self) -> np.ndarray:
        """Uncorrected p-values."""
        return z_to_p(self.z, self.two_sided)


def to_z(f: np.ndarray, numerator_dof: int, dof: int, effect: np.ndarray) -> np.ndarray:
    """The z of an F statistic; it takes the sign of an effect that has one row."""
    if len(effect) > 1:
        return f_to_z(f, numerator_dof, dof)
    return log_p_to_z(f_to_log_p(f, numerator_dof, dof), effect[0])


def independent_rows(weights: np.ndarray) -> np.ndarray:
    return orthonormal(weights.T).T


def pseudo_inverse_root(gram: np.ndarray) -> np.ndarray:
    """A matrix R, with a column for each dimension of the design, such that R Rᵀ inverts XᵀX."""
    diagonal = gram.diagonal()
    scale = np.where(diagonal > 1e-14 * diagonal.max(), diagonal, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(gram * np.outer(scale, scale))
    kept = values > 100 * RIDGE
    return scale[:, np.newaxis] * vectors[:, kept] / np.sqrt(values[kept])


def is_estimable(rows: np.ndarray, gram: np.ndarray) -> bool:
    """Whether the design determines these combinations of its coefficients."""
    root = pseudo_inverse_root(gram)
    return bool(np.abs(rows @ root @ (root.T @ gram) - rows).max() < 1e-4 * np.abs(rows).max())


class FullBasisFit:
    """Least squares with a free HRF for each condition.

    Its F test of a contrast on every basis curve is valid whatever shape the response has.
    """

    def __init__(self, block: Block):
        self.n_curves = block.gram.shape[1]
        self.gram = block.gram.reshape(len(block.gram) * self.n_curves, -1)
        self.root = pseudo_inverse_root(self.gram)
        self.dof = block.dof - self.root.shape[1]
        self.white = self.root.T @ block.products.reshape(len(self.gram), -1)
        self.residual = block.residual(dot(self.white, self.white))

    def z(self, weights: np.ndarray, effect: np.ndarray) -> np.ndarray:
        rows = np.kron(independent_rows(weights), np.eye(self.n_curves))
        if self.dof < 1 or not is_estimable(rows, self.gram):
            raise ValueError(
                f"The runs cannot determine {self.n_curves} HRF weights for each condition, "
                "which this model's test needs. Use the default model, or a smaller basis."
            )
        tested = np.linalg.qr((rows @ self.root).T)[0].T @ self.white
        f = dot(tested, tested) / len(rows) * self.dof / self.residual
        return to_z(f, len(rows), self.dof, effect)

    def variance(self, functional: np.ndarray) -> np.ndarray:
        """The variance of an estimate that weighs each voxel's Xᵀy by ``functional``."""
        flat = functional.reshape(len(self.gram), -1)
        return dot(flat, self.gram @ flat) * self.residual / self.dof


def omnibus_test(block: Block, hrf: np.ndarray) -> tuple[np.ndarray]:
    """The z of the F test of all conditions, on one HRF."""
    root = pseudo_inverse_root(np.einsum("iaj,a->ij", block.gram @ hrf, hrf))
    white, rank = root.T @ (hrf @ block.products), root.shape[1]
    explained, dof = dot(white, white), block.dof - rank
    return (f_to_z(explained / rank * dof / block.residual(explained), rank, dof),)
