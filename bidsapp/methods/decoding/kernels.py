"""The Gram matrix K of the training samples, held in whichever form is the smaller."""

import numpy as np
from scipy.linalg.lapack import dposv


def centred_gram(gram: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Inner products of all samples with the training ones, about the training mean."""
    columns = gram[:, train].astype(float)
    columns -= columns.mean(axis=1, keepdims=True)
    return columns - columns[train].mean(axis=0)


class SampleKernel:
    """K itself, for more features than samples. ``columns`` has the features in rows."""

    precision: type = np.float32

    def __init__(self, columns: np.ndarray, train: np.ndarray) -> None:
        self.cross = centred_gram(columns.T @ columns, train)
        self.gram = self.cross[train]
        self.mean_eigenvalue = float(np.trace(self.gram)) / len(train)

    def times(self, dual: np.ndarray) -> np.ndarray:
        """K·dual, the decisions on the training samples."""
        return self.gram @ dual

    def decisions(self, duals: np.ndarray) -> np.ndarray:
        """The decisions on all samples."""
        return self.cross @ duals

    def ridge(self, alpha: float, sides: np.ndarray) -> np.ndarray:
        """Solve with K + αI."""
        return _solve(self.gram.copy(), alpha, sides)

    def solve(self, active: np.ndarray, diagonal: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Solve with the ``active`` rows and columns of K, plus a positive diagonal."""
        return _solve(self.gram[active].take(active, axis=1), diagonal, sides)


class FeatureKernel:
    """The same through X and Woodbury's identity, at a cost linear in the samples."""

    # Duals are then mostly residuals, which cancel in the weights.
    precision: type = np.float64

    def __init__(self, columns: np.ndarray, train: np.ndarray) -> None:
        self.samples = columns.T - columns[:, train].mean(axis=1, dtype=float)
        self.design = self.samples[train]
        self.scatter = self.design.T @ self.design
        self.mean_eigenvalue = float(np.trace(self.scatter)) / len(train)

    def times(self, dual: np.ndarray) -> np.ndarray:
        return self.design @ (self.design.T @ dual)

    def decisions(self, duals: np.ndarray) -> np.ndarray:
        return self.samples @ (self.design.T @ duals)

    def ridge(self, alpha: float, sides: np.ndarray) -> np.ndarray:
        weights = _solve(self.scatter.copy(), alpha, self.design.T @ sides)
        return (sides - self.design @ weights) / alpha

    def solve(self, active: np.ndarray, diagonal: np.ndarray, sides: np.ndarray) -> np.ndarray:
        roots = np.sqrt(diagonal)[:, None]
        design, sides = self.design[active] / roots, sides / roots
        return (sides - design @ _solve(design.T @ design, 1.0, design.T @ sides)) / roots


Kernel = SampleKernel | FeatureKernel


def make_kernel(columns: np.ndarray, train: np.ndarray) -> Kernel:
    """The form that is quicker to solve with."""
    return (FeatureKernel if 3 * len(columns) < 2 * len(train) else SampleKernel)(columns, train)


def _solve(matrix: np.ndarray, diagonal: np.ndarray | float, sides: np.ndarray) -> np.ndarray:
    """Solve with ``diagonal`` added to a positive semi-definite ``matrix``, which is spoilt."""
    matrix.flat[:: len(matrix) + 1] += diagonal
    _, solution, failure = dposv(matrix.T, sides, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The penalty is too small for the precision of the data.")
    return solution
