"""What a test says about each column, and how repeated tests are put together."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bidsapp.numerics.significance import SMALLEST_TAIL, log_p_to_z

# With 25 repeats, two must agree. Higher quantiles find less than a single test on weak signals.
SMALLEST_QUANTILE = 0.05


class Evidence(NamedTuple):
    """The sign of each weight, with its two-sided p-value before and after correction."""

    signs: np.ndarray
    pvalues: np.ndarray
    corrected: np.ndarray
    converged: bool = True

    @classmethod
    def bonferroni(cls, signs: np.ndarray, pvalues: np.ndarray, converged: bool = True) -> Self:
        return cls(signs, pvalues, np.minimum(pvalues * len(pvalues), 1), converged)

    @property
    def z(self) -> np.ndarray:
        return log_p_to_z(np.log(np.maximum(self.pvalues, SMALLEST_TAIL)), self.signs)

    def take(self, columns: np.ndarray) -> "Evidence":
        signs, pvalues, corrected, converged = self
        return Evidence(signs[columns], pvalues[columns], corrected[columns], converged)

    def expand(self, tested: np.ndarray) -> "Evidence":
        """On all columns, with no evidence for those that were not ``tested``."""
        padded = Evidence(
            np.append(self.signs, 0),
            np.append(self.pvalues, 1),
            np.append(self.corrected, 1),
            self.converged,
        )
        return padded.take(np.where(tested, np.cumsum(tested) - 1, -1))

    def warn_unless_converged(self) -> None:
        if not self.converged:
            message = "The nodewise lassos did not converge, so the p-values are approximate."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def aggregate_pvalues(pvalues: np.ndarray) -> np.ndarray:
    """One valid p-value from each column of p-values, however they depend on each other.

    This is the best quantile from 0.05 up, with the price of choosing it (Meinshausen et al.,
    2009). The price is a harmonic sum, which for many p-values tends to their 1 − ln 0.05.
    """
    count = len(pvalues)
    ranks = np.arange(int(np.ceil(round(SMALLEST_QUANTILE * count, 9))), count + 1)
    price = 1 + np.sum(1 / ranks[1:])
    best = np.min(np.sort(pvalues, axis=0)[ranks[0] - 1 :] * (count / ranks)[:, None], axis=0)
    return np.minimum(price * best, 1)


def aggregate(repeats: Sequence[Evidence]) -> Evidence:
    """Aggregate each sign on its own, so that opposite findings never add up."""
    signs = np.stack([repeat.signs for repeat in repeats])

    def by_sign(pvalues: list[np.ndarray]) -> np.ndarray:
        return np.stack([aggregate_pvalues(np.where(signs == s, pvalues, 1)) for s in (1, -1)])

    positive, negative = by_sign([repeat.pvalues for repeat in repeats])
    return Evidence(
        np.sign(negative - positive),
        np.minimum(positive, negative),
        by_sign([repeat.corrected for repeat in repeats]).min(axis=0),
        all(repeat.converged for repeat in repeats),
    )
