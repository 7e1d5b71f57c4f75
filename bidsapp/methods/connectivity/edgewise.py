"""Edge by edge tests of a target, by permuting subjects."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth

from bidsapp.methods.base import Estimator
from bidsapp.methods.connectivity import design
from bidsapp.numerics.fanout import Mapper, RandomState, chunks
from bidsapp.numerics.noise import noise_weights
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.significance import fdr_adjust, permutation_p

EDGES_PER_TASK = 2048
PERMUTATIONS_PER_BATCH = 256
POOLED_PERMUTATIONS = 4 * PERMUTATIONS_PER_BATCH


class EdgewiseTest(Estimator):
    """A linear model of every edge, tested by permuting its residuals on the covariates.

    This is the scheme of Freedman and Lane, with the maximum statistic for familywise control.
    An edge's own permutations give p-values too coarse for a false discovery rate over thousands
    of edges, so that rate comes from the permuted statistics of all edges together.

    Subjects whose noise differs much are not exchangeable, so they are first scaled to one level.

    Parameters
    ----------
    n_permutations : int
    random_state : int, optional

    Attributes
    ----------
    statistics_ : ndarray of shape (n_edges,)
        t, for a number or for the second of two groups against the first; F for more groups.
    statistic_name_ : str
        ``"t"`` or ``"F"``.
    pvalues_, fdr_pvalues_, corrected_pvalues_ : ndarray of shape (n_edges,)
        Two-sided: uncorrected, adjusted for the false discovery rate, and familywise.
    """

    parameter_ranges: ClassVar[dict[str, Any]] = {"n_permutations": Interval(1, integer=True)}

    def __init__(self, n_permutations: int = 9999, random_state: RandomState = 0) -> None:
        self.n_permutations = n_permutations
        self.random_state = random_state

    def fit(
        self,
        edges: ArrayLike,
        target: ArrayLike,
        covariates: ArrayLike | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Test subjects-by-edges values against a number or a group for each subject."""
        self.check_parameters()
        values = np.asarray(edges)
        if values.ndim != 2 or not values.size or not np.isfinite(values).all():
            raise ValueError("edges must be finite, with subjects in rows and edges in columns.")
        count = len(values)
        columns = design.covariate_columns(covariates, count)
        weights = noise_weights(values, columns)[:, None]
        nuisance = orth(weights * orth(columns))
        tested = _tested_basis(design.check_target(target, count), nuisance, weights)
        dof = count - nuisance.shape[1] - tested.shape[1]
        if dof < 2:
            raise ValueError(f"{count} subjects are too few for this target and these covariates.")
        rng = np.random.default_rng(self.random_state)
        orders = rng.permuted(np.tile(np.arange(count), (self.n_permutations, 1)), axis=1)
        pieces = [values[:, at] for at in chunks(values.shape[1], EDGES_PER_TASK)]
        signed = np.concatenate(
            [_observed(tested, _residuals(weights * one, nuisance)) for one in pieces]
        )
        explained = np.minimum(np.abs(signed), 1 - 1e-15)
        ranked = np.sort(explained)
        exceedances, maxima = [], np.zeros(len(orders))
        pooled = len(ranked) - np.searchsorted(ranked, ranked * design.TIE)
        permute = partial(_permute_edges, tested, nuisance, weights, orders, ranked)
        for own, of_any, largest in mapper(permute, pieces):
            exceedances.append(own)
            pooled, maxima = pooled + of_any, np.maximum(maxima, largest)

        f = explained / (1 - explained) * dof / tested.shape[1]
        self.statistic_name_ = "t" if tested.shape[1] == 1 else "F"
        self.statistics_ = np.sign(signed) * np.sqrt(f) if tested.shape[1] == 1 else f
        self.pvalues_ = permutation_p(np.concatenate(exceedances), self.n_permutations)
        pooled_p = pooled / (len(ranked) * (min(len(orders), POOLED_PERMUTATIONS) + 1))
        self.fdr_pvalues_ = fdr_adjust(pooled_p[np.searchsorted(ranked, explained)])
        self.corrected_pvalues_ = design.familywise_p(explained, maxima)
        return self


def _tested_basis(target: np.ndarray, nuisance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An orthonormal basis of what the target adds, with the target's sign."""
    columns = design.target_columns(target)
    columns = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    residuals = design.residualize(weights * columns, nuisance)
    if np.linalg.matrix_rank(residuals, tol=1e-8) < columns.shape[1]:
        raise ValueError("The covariates explain the target entirely; leave one of them out.")
    basis = orth(residuals)
    return basis * np.copysign(1, residuals[:, 0] @ basis)


def _residuals(values: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """What the covariates leave of each edge, at unit length."""
    residuals = design.residualize(values.astype(np.float64), nuisance)
    norms = np.linalg.norm(residuals, axis=0)
    # An edge that is the same in everyone has only rounding errors left, and no effect.
    return residuals / np.where(norms > 1e-10 * np.linalg.norm(values, axis=0), norms, np.inf)


def _observed(tested: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The partial R² of each edge, with the sign of the effect."""
    loadings = tested.T @ residuals
    return np.copysign(np.sum(loadings**2, axis=0), loadings[0])


def _permute_edges(
    tested: np.ndarray,
    nuisance: np.ndarray,
    weights: np.ndarray,
    orders: np.ndarray,
    ranked: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How often permuted edges reach their own R², how often each ``ranked`` one, and maxima."""
    residuals = _residuals(weights * values, nuisance)
    observed = np.abs(_observed(tested, residuals))
    own, pooled = np.zeros(len(observed), int), np.zeros(len(ranked), int)
    maxima = np.empty(len(orders))
    for at in chunks(len(orders), PERMUTATIONS_PER_BATCH):
        shares = _explained(tested, orders[at], residuals)
        # Permuted residuals are still centred, so a plain mean explains none of them.
        if nuisance.shape[1] > 1 or np.ptp(nuisance) > 1e-9:
            shares /= np.maximum(1 - _explained(nuisance, orders[at], residuals), 1e-15)
        own += np.count_nonzero(shares >= observed * design.TIE, axis=0)
        maxima[at] = shares.max(axis=1)
        if at.start < POOLED_PERMUTATIONS:
            pooled += shares.size - np.searchsorted(np.sort(shares, axis=None), ranked * design.TIE)
    return own, pooled, maxima


def _explained(basis: np.ndarray, orders: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    total = np.square(basis[orders, 0] @ residuals)
    for column in basis.T[1:]:
        total += np.square(column[orders] @ residuals)
    return total
