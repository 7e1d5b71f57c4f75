"""Whether each column is related to the target on its own, and what that adds to a decoder."""

from enum import IntEnum
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.methods.base import Estimator
from bidsapp.methods.inference.design import COLUMNS_PER_CHUNK, prepare_rows
from bidsapp.methods.inference.evidence import Evidence
from bidsapp.numerics.fanout import Mapper, RandomState, chunks
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.significance import permutation_p, t_to_z, z_to_p


class Relevance(IntEnum):
    """In which model a column is relevant (Weichwald et al., 2015)."""

    NEITHER = 0
    ENCODING_ONLY = 1
    DECODING_ONLY = 2
    BOTH = 3


def cross_relevance(marginal: ArrayLike, conditional: ArrayLike) -> np.ndarray:
    """The :class:`Relevance` of each column, from two boolean maps of detections."""
    encoding, decoding = np.asarray(marginal, bool), np.asarray(conditional, bool)
    return encoding * Relevance.ENCODING_ONLY.value + decoding * Relevance.DECODING_ONLY.value


class MarginalTest(Estimator):
    """A t-test of each column against the target, corrected by the maximum over columns.

    The maximum's null distribution comes from flipping the signs of independent rows, once the
    mean and covariates are removed (Winkler et al., 2014). For two conditions in each subject
    this is the paired t-test, with the conditions swapped in random subjects. With
    covariates, rows whose noise differs much are weighted by its inverse.

    Parameters
    ----------
    n_flips : int
        How many random flips to draw.
    prior_dof : float
        The maximum is taken over t statistics whose variance is pooled with the median over
        columns, which counts as this many degrees of freedom (after Smyth, 2004). Columns that
        are quiet by chance then no longer set the threshold in a small sample. It suits columns
        in one unit; the correction is valid either way.
    random_state : int, Generator or None

    Attributes
    ----------
    pvalues_, z_ : ndarray of shape (n_features,)
        The two-sided t-test, not corrected.
    corrected_pvalues_ : ndarray of shape (n_features,)
        Corrected for the familywise error.
    """

    parameter_ranges: ClassVar = {"n_flips": Interval(1, integer=True), "prior_dof": Interval(0)}

    def __init__(self, n_flips: int = 1999, prior_dof: float = 0, random_state: RandomState = 0):
        self.n_flips = n_flips
        self.prior_dof = prior_dof
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Test each column of ``X``. The arguments are those of :meth:`ECDL.fit`."""
        self.check_parameters()
        rows, spreads = prepare_rows(X, y, groups, covariates, independent=True, plain_mean=True)
        (n, p), tested = rows.X.shape, spreads > 0
        # The pooled t rises with the correlation over this factor, which no flip changes.
        ratios = np.median(spreads[tested]) / spreads[tested]
        damping = np.hypot(1, np.sqrt(self.prior_dof / n) * ratios)
        target = (rows.y / n).astype(np.float32)
        flips = np.random.default_rng(self.random_state).choice([-1, 1], (self.n_flips, n))
        work = partial(_largest_correlations, (flips * target).astype(np.float32), rows.X, damping)
        maxima = np.sort(np.max(list(mapper(work, chunks(p, 2 * COLUMNS_PER_CHUNK))), axis=0))

        r = np.clip(target @ rows.X, -1 + 1e-7, 1 - 1e-7).astype(float)
        # The margin lets a flip that changes nothing tie with the data, despite rounding.
        as_large = self.n_flips - np.searchsorted(maxima, np.abs(r) / damping - 1e-5)
        z = t_to_z(r * np.sqrt((n - 1) / (1 - r**2)), n - 1)
        found = Evidence(np.sign(r), z_to_p(z), permutation_p(as_large, self.n_flips)).expand(
            tested
        )
        self.pvalues_, self.corrected_pvalues_, self.z_ = found.pvalues, found.corrected, found.z
        self.n_features_in_ = len(tested)
        return self


def _largest_correlations(
    targets: np.ndarray, X: np.ndarray, damping: np.ndarray, columns: slice
) -> np.ndarray:
    return np.abs(targets @ (X[:, columns] / damping[columns]).astype(np.float32)).max(axis=1)
