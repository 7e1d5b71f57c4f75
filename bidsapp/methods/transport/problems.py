"""The barycenter problems, as the few rules in which their scaling iterations differ.

Map j is carried to the barycenter a by the plan diag(u_j)·K·diag(v_j), with K = exp(-cost/ε).
Masses are scaled to a mean of one, and the rules work on logarithms. An instance serves one ε.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from array_api_compat import array_namespace

from bidsapp.methods.transport.kernel import TINY, FlooredKernel, Scalings, log_sum_exp
from bidsapp.numerics.device import Array

BALANCING_STEPS = 8
"""Each about halves the error."""


@dataclass(frozen=True)
class Balanced:
    """Every map, scaled to unit mass, is moved whole; ``sharpen`` debiases (Janati 2020).

    ``reach_cost`` is the reach to the power of the cost.
    """

    epsilon: float
    reach_cost: float
    sharpen: bool

    cap_per_reach: ClassVar[float] = 9.0
    """No move costs more than this many times ``reach_cost``."""

    @property
    def depth(self) -> float:
        return self.cap_per_reach * self.reach_cost / self.epsilon

    @property
    def firmness(self) -> float:
        """The exponent of the scaling updates: one where the marginals are constraints."""
        return 1.0

    @property
    def steps(self) -> tuple[float, float]:
        """Stable steps for how the maps' potentials differ, and for what they have in common."""
        return 1.0, 1.0

    @staticmethod
    def normalise(maps: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The maps and weights of the problem, from those of the maps that have any mass."""
        return maps / maps.sum(axis=1, keepdims=True), weights / weights.sum()

    def log_floor(self, log_total: Array) -> Array:
        """What reaches every location from a scaling of this total, whatever the distance."""
        return log_total - self.depth

    def first_bias(self, log_bias: Array, kernel: FlooredKernel) -> Array:
        """The debiasing scaling with which to start at this ε, from the last one."""
        return log_bias

    def pool(self, log_spread: Array) -> Array:
        """What is averaged over the maps, from log K·u."""
        return log_spread

    def barycenter(
        self, pooled: Array, log_bias: Array, kernel: FlooredKernel
    ) -> tuple[Array, Array, Array | float]:
        """log a, the next debiasing scaling, and the error of the present one."""
        if not self.sharpen:
            return pooled, log_bias, 0.0
        xp = array_namespace(pooled)
        log_a = pooled + log_bias / self.firmness
        bias = Scalings.from_logs(log_bias)
        log_spread = kernel.log_product(bias, self.log_floor(bias.log_total))
        error = xp.sum(xp.abs(xp.exp(log_bias / self.firmness + log_spread) - xp.exp(log_a)))
        return log_a, (log_bias + self.firmness * (log_a - log_spread)) / 2, error

    def shift(self, masses: Array, log_total_u: Array, log_total_v: Array) -> Array | float:
        """The best c for each map in (u·exp c, v·exp -c), which leaves its plan as it is."""
        return 0.0

    def mass(self, barycenter: np.ndarray) -> float:
        """The mass that the result is to have."""
        return 1.0


class Unbalanced(Balanced):
    """Marginals are penalised by ``reach_cost`` times their KL divergence (Chizat 2018)."""

    @property
    def firmness(self) -> float:
        return self.reach_cost / (self.reach_cost + self.epsilon)

    @staticmethod
    def normalise(maps: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return maps, weights

    def pool(self, log_spread: Array) -> Array:
        return array_namespace(log_spread).exp((1 - self.firmness) * log_spread)

    def barycenter(
        self, pooled: Array, log_bias: Array, kernel: FlooredKernel
    ) -> tuple[Array, Array, Array | float]:
        log_mean = array_namespace(pooled).log(pooled) / (1 - self.firmness)
        return super().barycenter(log_mean, log_bias, kernel)

    def mass(self, barycenter: np.ndarray) -> float:
        return float(barycenter.sum())


class Kantorovich(Balanced):
    """A virtual point takes or gives mass at ``reach_cost`` (Gramfort 2015).

    Its own mass is unlimited, so its scalings are constants and no move ever costs more than
    going through it. ``sharpen`` adds an outer entropy of weight ε/2 (Chizat 2023).
    """

    cap_per_reach = 2.0

    @property
    def exponent(self) -> float:
        return 2.0 if self.sharpen else 1.0

    @property
    def steps(self) -> tuple[float, float]:
        # Nesterov's method allows 4/3 over the curvature. That is at most one for differences,
        # which converge the slowest, and at most the exponent for what is common.
        return 1.25, 1 / self.exponent

    @staticmethod
    def normalise(maps: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return maps, weights

    def log_floor(self, log_total: Array) -> Array:
        return array_namespace(log_total).full_like(log_total, -self.depth / 2)

    def first_bias(self, log_bias: Array, kernel: FlooredKernel) -> Array:
        """The measure against which the outer entropy is taken: s², where s·Ks = 1.

        It is the one for which flat maps stay flat. A uniform one would ring at the edge of the
        mask, and show where a mesh is dense.
        """
        if not self.sharpen:
            return log_bias
        xp = array_namespace(log_bias)
        scaling = xp.exp(log_bias / 2)
        for _ in range(BALANCING_STEPS):
            scaling = xp.sqrt(scaling / kernel.kernel.apply(scaling))
        return 2 * xp.log(scaling)

    def barycenter(
        self, pooled: Array, log_bias: Array, kernel: FlooredKernel
    ) -> tuple[Array, Array, Array | float]:
        log_a = self.exponent * pooled + log_bias
        return log_a - log_sum_exp(log_a, axis=1), log_bias, 0.0

    def shift(self, masses: Array, log_total_u: Array, log_total_v: Array) -> Array | float:
        # What the virtual point takes, less what it gives, must be the map's excess of mass.
        # That is an equation in sinh c, solved in logarithms as the terms can be very small.
        xp = array_namespace(masses)
        excess = masses - 1
        size = xp.abs(excess) + TINY
        log_ratio = xp.log(size / 2)
        log_ratio += (self.depth - log_total_u - log_total_v) / 2
        log_root = xp.logaddexp(2 * log_ratio, xp.zeros_like(log_ratio)) / 2
        # Not xp.sign: for CuPy it assigns through a mask, which waits for the device.
        arcsinh = excess / size * xp.logaddexp(log_ratio, log_root)
        return arcsinh + (log_total_v - log_total_u) / 2


PROBLEMS: dict[str, type[Balanced]] = {
    "kantorovich": Kantorovich,
    "debiased": Balanced,
    "unbalanced": Unbalanced,
}
