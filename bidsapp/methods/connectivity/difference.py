"""The debiased test of differences between two groups' graphs (Belilovsky et al. 2016)."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.base import Estimator
from bidsapp.methods.connectivity import design
from bidsapp.methods.connectivity.group import Subjects
from bidsapp.methods.connectivity.measures import is_singular
from bidsapp.methods.connectivity.series import each_subject, effective_volumes, pearson
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.significance import z_to_p

# Multiples of sqrt(log(regions) / volumes): the two penalties, and the slack on the sum and on
# the difference in the debiasing constraints. The sum's multiplies only the groups' difference.
SPARSITY, FUSION = 0.5, 0.5
SUM_SLACK, DIFFERENCE_SLACK = 0.5, 0.05
TOL, MAX_ITER = 1e-3, 2000


class GraphDifference(Estimator):
    """Where the graphs of two groups differ, by debiased fused regressions of each region.

    Each group's standardised volumes are pooled. The z scores treat volumes as the samples
    (allowing for autocorrelation), so ``pvalues_`` speak only of these very subjects.
    Claims on the populations need ``corrected_pvalues_``, from permuting the subjects' groups.

    Parameters
    ----------
    n_permutations : int
        Each one fits the whole model again; 0 leaves ``corrected_pvalues_`` at 1.
    random_state : int, optional

    Attributes
    ----------
    groups_ : ndarray of shape (2,)
    z_ : ndarray of shape (n_regions, n_regions)
        ``z_[j, i]`` is for the weight of region j in predicting region i, in the second group
        less the first.
    pvalues_ : ndarray of shape (n_regions, n_regions)
        Two-sided and uncorrected.
    edge_z_, corrected_pvalues_ : ndarray of shape (n_regions, n_regions)
        The mean of each edge's two z scores, and its familywise p-value.
    """

    parameter_ranges: ClassVar[dict[str, Any]] = {"n_permutations": Interval(0, integer=True)}

    def __init__(self, n_permutations: int = 199, random_state: RandomState = 0) -> None:
        self.n_permutations = n_permutations
        self.random_state = random_state

    def fit(self, subjects: Subjects, groups: ArrayLike, *, mapper: Mapper = map) -> Self:
        """Compare volumes-by-regions arrays, given one of two groups for each."""
        self.check_parameters()
        self.groups_, codes = np.unique(
            design.check_target(groups, len(subjects)), return_inverse=True
        )
        if len(self.groups_) != 2:
            raise ValueError(f"The test compares two groups; got {len(self.groups_)}.")
        moments = [(pearson(one), effective_volumes(one)) for one in each_subject(subjects)]
        samples, volumes = map(np.array, zip(*moments, strict=True))
        self.z_, converged = _compare(samples, volumes, codes)
        self.pvalues_, self.edge_z_ = z_to_p(self.z_), spd.symmetric(self.z_)
        rng = np.random.default_rng(self.random_state)
        shuffles = [rng.permutation(codes) for _ in range(self.n_permutations)]
        results = list(mapper(partial(_largest_z, samples, volumes), shuffles))
        maxima = np.array([largest for largest, _ in results])
        self.corrected_pvalues_ = design.familywise_p(np.abs(self.edge_z_), maxima)
        if not (converged and all(done for _, done in results)):
            message = "The debiased test did not converge; it needs more volumes for its regions."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self


def _largest_z(samples: np.ndarray, volumes: np.ndarray, codes: np.ndarray) -> tuple[float, bool]:
    z, converged = _compare(samples, volumes, codes)
    return float(np.abs(spd.symmetric(z)).max()), converged


def _compare(
    samples: np.ndarray, volumes: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, bool]:
    weights = volumes * (codes == np.arange(2)[:, None])
    counts = weights.sum(axis=1)
    return debiased_z(np.tensordot(weights / counts[:, None], samples, 1), counts)


def debiased_z(samples: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """The z scores from two correlation matrices and their volumes, and whether all converged."""
    size = samples.shape[1]
    if any(map(is_singular, samples)):
        raise ValueError(
            f"The debiased test needs more independent volumes in each group than regions ({size})."
        )
    rate = float(np.sqrt(np.log(size) / counts.min()))
    coefficients, fitted = fused_regressions(samples, counts, SPARSITY * rate, FUSION * rate)
    directions, debiased = debiasing_directions(
        samples, counts, SUM_SLACK * rate, DIFFERENCE_SLACK * rate
    )
    estimates, variances = zip(*map(_debias, samples, coefficients, directions), strict=True)
    spread = np.sqrt(variances[0] / counts[0] + variances[1] / counts[1] + np.eye(size))
    return (estimates[1] - estimates[0]) / spread * (1 - np.eye(size)), fitted and debiased


def _debias(
    sample: np.ndarray, coefficients: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One group's debiased coefficients, and their variance for a single volume.

    The regression of region i needs directions without an i-th entry. Subtracting a multiple of
    direction i from each gives them, in place of a new programme for every region.
    """
    filters = np.eye(len(sample)) - coefficients
    scores = sample @ filters
    multiples = directions.T / directions.diagonal()
    corrections = directions.T @ scores
    gram = directions.T @ sample @ directions
    lengths = gram.diagonal()[:, None] - 2 * multiples * gram + multiples**2 * gram.diagonal()
    noise = np.sum(filters * scores, axis=0)
    return coefficients + corrections - multiples * corrections.diagonal(), noise * lengths


def fused_regressions(
    samples: np.ndarray, counts: np.ndarray, sparsity: float, fusion: float
) -> tuple[np.ndarray, bool]:
    """Each region's regression on the rest (a column) in both groups, under fused ℓ1 penalties."""
    grams = samples * (counts / counts.mean())[:, None, None]
    off_diagonal = 1 - np.eye(samples.shape[1], dtype=np.float32)

    def shrink(pair: np.ndarray, step: float) -> np.ndarray:
        pull = np.clip((pair[0] - pair[1]) / 2, -step * fusion, step * fusion)
        return _soft(np.array([pair[0] - pull, pair[1] + pull]), step * sparsity) * off_diagonal

    return _admm(grams, grams, shrink)


def debiasing_directions(
    samples: np.ndarray, counts: np.ndarray, sum_slack: float, difference_slack: float
) -> tuple[np.ndarray, bool]:
    """For each region (a column), the pair of vectors of least variance with little bias.

    They minimise ``Σ_g m_gᵀ S_g m_g / n_g`` subject to ``|S₁m₁ + S₂m₂ - 2e| ≤ sum_slack`` and
    ``|S₁m₁ - S₂m₂| ≤ difference_slack``. The dual is a lasso in the constraints' multipliers,
    whose sum and difference are ``m_g / n_g``.
    """
    shares = (counts / counts.mean())[:, None, None]

    def shrink(pair: np.ndarray, step: float) -> np.ndarray:
        total = _soft(pair[0] + pair[1], step * sum_slack)
        difference = _soft(pair[0] - pair[1], step * difference_slack)
        return np.array([total + difference, total - difference]) / 2

    multipliers, converged = _admm(shares * samples, np.eye(samples.shape[1]), shrink)
    return shares * multipliers, converged


def _soft(values: np.ndarray, threshold: float) -> np.ndarray:
    return values - np.clip(values, -threshold, threshold)


def _admm(
    grams: np.ndarray, linear: np.ndarray, shrink: Callable[[np.ndarray, float], np.ndarray]
) -> tuple[np.ndarray, bool]:
    """Minimise ``Σ_g ½ xᵀG_g x - linearᵀx`` plus the penalty whose proximal step is ``shrink``."""
    step = float(np.exp(-np.mean([spd.log_det(gram) for gram in grams]) / grams.shape[1]))
    resolvents = np.array([spd.inverse(np.eye(len(gram)) + step * gram) for gram in grams])
    offset = (step * resolvents @ linear).astype(np.float32)
    resolvents = resolvents.astype(np.float32)
    state = sparse = np.zeros_like(offset)
    for _ in range(MAX_ITER):
        change = resolvents @ (2 * sparse - state) + offset - sparse
        state = state + 1.6 * change
        sparse = shrink(state, step)
        if np.abs(change).max() < TOL * max(np.abs(sparse).max(), 0.1):
            return sparse.astype(np.float64), True
    return sparse.astype(np.float64), False
