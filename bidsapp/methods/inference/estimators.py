"""Tests on the columns as they are, for regions or features that number hundreds at most."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.methods.base import Estimator
from bidsapp.methods.inference.design import Rows, prepare_rows
from bidsapp.methods.inference.evidence import Evidence, aggregate
from bidsapp.methods.inference.knockoffs import knockoff_filter
from bidsapp.methods.inference.weights import corrected_ridge, desparsified_lasso, single_split
from bidsapp.numerics.fanout import RandomState, spawn_seeds
from bidsapp.numerics.ranges import Interval


class WeightTest(Estimator, ABC):
    """A test of whether each column predicts the target, given all the others."""

    needs_independent_rows: ClassVar[bool] = True
    random_state: RandomState

    @abstractmethod
    def evidence(self, rows: Rows, rng: np.random.Generator) -> Evidence:
        """Test float64 rows that are ready to be fitted."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
    ) -> Self:
        """Test each column of ``X``. The arguments are those of :meth:`ECDL.fit`."""
        self.check_parameters()
        rows, spreads = prepare_rows(
            X, y, groups, covariates, independent=self.needs_independent_rows
        )
        tested = spreads > 0
        # Knockoffs drawn from the very seed that simulated the data would repeat its noise.
        rng = np.random.default_rng(spawn_seeds(self.random_state, 1))
        found = self.evidence(rows._replace(X=rows.X.astype(float)), rng).expand(tested)
        found.warn_unless_converged()
        self.pvalues_, self.corrected_pvalues_, self.z_ = found.pvalues, found.corrected, found.z
        self.n_features_in_ = len(tested)
        return self


class DesparsifiedLasso(WeightTest):
    """The desparsified lasso of Zhang and Zhang (2014).

    The lasso that it corrects keeps at most half as many columns as there are rows, and p-values
    come from Student's t; without either, small samples give many false detections.

    Parameters
    ----------
    nodewise_fraction : float, optional
        The penalty of the lasso of each column on the others, as a share of the penalty that
        leaves it empty. By default 0.3 √(ln p / n). Zero needs more rows than columns.
    random_state : int, Generator or None
        Draws the folds that choose the lasso's penalty.

    Attributes
    ----------
    pvalues_, corrected_pvalues_ : ndarray of shape (n_features,)
        Two-sided, before and after Bonferroni's correction.
    z_ : ndarray of shape (n_features,)
        The z of ``pvalues_``, with the sign of the weight.
    """

    parameter_ranges: ClassVar = {"nodewise_fraction": Interval(0, 1, optional=True)}
    needs_independent_rows = False

    def __init__(self, nodewise_fraction: float | None = None, random_state: RandomState = 0):
        self.nodewise_fraction = nodewise_fraction
        self.random_state = random_state

    def evidence(self, rows: Rows, rng: np.random.Generator) -> Evidence:
        return desparsified_lasso(rows, self.nodewise_fraction, rng).evidence()


class CorrectedRidge(WeightTest):
    """The corrected ridge of Bühlmann (2013), which is cautious.

    ``random_state`` and the attributes are those of :class:`DesparsifiedLasso`.
    """

    def __init__(self, random_state: RandomState = 0):
        self.random_state = random_state

    def evidence(self, rows: Rows, rng: np.random.Generator) -> Evidence:
        return corrected_ridge(rows, rng).evidence()


class MultiSplit(WeightTest):
    """Selection on half of the rows and least squares on the rest (Meinshausen et al., 2009).

    The attributes are those of :class:`DesparsifiedLasso`, corrected for the number of columns
    that each split selects.

    Parameters
    ----------
    n_splits : int
        How many random splits are aggregated.
    random_state : int, Generator or None
    """

    parameter_ranges: ClassVar = {"n_splits": Interval(1, integer=True)}

    def __init__(self, n_splits: int = 50, random_state: RandomState = 0):
        self.n_splits = n_splits
        self.random_state = random_state

    def evidence(self, rows: Rows, rng: np.random.Generator) -> Evidence:
        return aggregate([single_split(rows, rng) for _ in range(self.n_splits)])


class Knockoffs(WeightTest):
    """The knockoff filter (Candès et al., 2018), with a Ledoit-Wolf covariance.

    Parameters
    ----------
    random_state : int, Generator or None

    Attributes
    ----------
    corrected_pvalues_ : ndarray of shape (n_features,)
        The least false discovery rate q at which a column is selected. The filter selects
        either nothing or at least 1/q columns.
    pvalues_, z_ : ndarray of shape (n_features,)
        They rank the columns, and are no test of a single one.
    """

    def __init__(self, random_state: RandomState = 0):
        self.random_state = random_state

    def evidence(self, rows: Rows, rng: np.random.Generator) -> Evidence:
        return knockoff_filter(rows, rng)
