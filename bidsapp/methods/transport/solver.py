"""One scaling iteration for every barycenter, on any device.

It is Sinkhorn's iteration on the logarithms of the scalings, with Nesterov's momentum, started
at a large ε that is halved until it is the one asked for.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import array_namespace

from bidsapp.methods.transport.kernel import LOG_ZERO, Cost, FlooredKernel, Scalings
from bidsapp.methods.transport.problems import Balanced
from bidsapp.numerics.device import Array, free_bytes, to_device, to_host
from bidsapp.numerics.fanout import chunks

CHECK_EVERY = 5
"""Only a check of the error makes the host wait for the device."""
COARSE_TOLERANCE = 0.03
COARSEST_DEPTH = 10
MAX_MOMENTUM = 0.9
NEGLIGIBLE_MASS = 1e-30
STATE_ARRAYS = 5


@dataclass(frozen=True)
class Solution:
    """A barycenter, the iterations that it took, and the share of mass its plans misplace."""

    values: np.ndarray
    n_iter: int = 0
    error: float = 0.0


def solve(
    maps: np.ndarray,
    weights: np.ndarray,
    *,
    problem: Balanced,
    cost: Cost,
    tol: float,
    max_iter: int,
    device: str,
) -> Solution:
    """The barycenter of non-negative maps, in their units, for weights that sum to one."""
    masses = maps.sum(axis=1, dtype=float)
    mean_mass = weights @ masses
    if not mean_mass > 0:
        return Solution(np.zeros(maps.shape[1]))
    # A map without mass adds a constant to every problem, and so counts only in the mean mass.
    present = (weights > 0) & (masses > NEGLIGIBLE_MASS * maps.shape[1] * mean_mass)
    maps, weights = problem.normalise(maps[present] / mean_mass, weights[present])
    size = batch_size(cost, maps, device)
    iteration = Iteration([Batch(maps[at], weights[at], device) for at in chunks(len(maps), size)])
    del maps
    n_coarse = max(0, int(math.log2(problem.depth / COARSEST_DEPTH)))
    for level in range(n_coarse, 0, -1):
        coarse = replace(problem, epsilon=problem.epsilon * 2**level)
        iteration.run(coarse, cost, device, max(tol, COARSE_TOLERANCE), max_iter // (2 * n_coarse))
        for batch in iteration.batches:
            batch.halve_epsilon()
    error = iteration.run(problem, cost, device, tol, max_iter - iteration.n_iter)
    values = np.exp(to_host(iteration.log_barycenter)[0])
    values *= mean_mass * problem.mass(values) / values.sum()
    return Solution(values, iteration.n_iter, error)


def batch_size(cost: Cost, maps: np.ndarray, device: str) -> int:
    """How many maps go through the kernel at once."""
    if device == "cpu":
        return cost.cpu_batch
    resident = STATE_ARRAYS * maps.nbytes + cost.kernel_bytes
    spare = free_bytes(device) - resident
    if spare < cost.bytes_per_map:
        raise MemoryError(
            f"These maps need {(resident + cost.bytes_per_map) / 2**20:.0f} MB on the GPU, which "
            f"has {free_bytes(device) / 2**20:.0f} MB free. Use the device 'cpu'."
        )
    # Half is left over because an allocator's pool cannot reuse every block.
    return max(1, int(spare / 2 / cost.bytes_per_map))


class Batch:
    """Some maps b and their scalings u = b^firmness·exp(potential), which stay on the device."""

    def __init__(self, maps: np.ndarray, weights: np.ndarray, device: str) -> None:
        self.weights = to_device(weights[None], device)
        xp = self.xp = array_namespace(self.weights)
        values = to_device(np.ascontiguousarray(maps), device)
        self.masses = xp.sum(values, axis=1, keepdims=True)
        self.log_maps = xp.where(values > NEGLIGIBLE_MASS, xp.log(values + 1e-300), LOG_ZERO)
        self.potential = xp.zeros_like(values)
        self.velocity = xp.zeros_like(values)
        self.doubled: Array | None = None

    def halve_epsilon(self) -> None:
        """Guess the next potential from the last two, as A/ε + B."""
        doubled = 2 * self.potential
        if self.doubled is None:
            self.potential *= 2
        else:
            self.potential += doubled - self.doubled
        self.doubled = doubled

    def log_scalings(self, problem: Balanced) -> Array:
        return _times(problem.firmness, self.log_maps) + self.potential

    def push(self, problem: Balanced, kernel: FlooredKernel) -> Array:
        """Spread the scaled maps, and return their share of the weighted average."""
        u = Scalings(self.log_scalings(problem))
        self.log_spread, self.log_total = kernel(u, problem.log_floor(u.log_total)), u.log_total
        return self.weights @ problem.pool(self.log_spread)

    def pull(
        self,
        problem: Balanced,
        kernel: FlooredKernel,
        log_barycenter: Array,
        momentum: float,
        measure: bool,
    ) -> Array | float:
        """Step towards plans that start from the maps; return the mass that they misplaced."""
        v = Scalings(_times(problem.firmness, log_barycenter - self.log_spread))
        shift = problem.shift(self.masses, self.log_total, v.log_total)
        # Raising the floor is the same as shifting u and v before the product.
        log_back = kernel(v, problem.log_floor(v.log_total) + shift)
        step = _times(problem.firmness, log_back) + self.potential
        error = self._misplaced(problem, log_back, step) if measure else 0.0
        step *= -problem.step
        self.velocity *= momentum
        self.velocity += step
        step += momentum * self.velocity
        step += shift
        self.potential += step
        return error

    def _misplaced(self, problem: Balanced, log_back: Array, excess: Array) -> Array:
        xp = self.xp
        log_sent = self.log_scalings(problem) + log_back
        gap = xp.exp(log_sent) - xp.exp(log_sent - excess / problem.firmness)
        return xp.sum(self.weights @ xp.abs(gap))


def _times(factor: float, values: Array) -> Array:
    return values if factor == 1 else factor * values


class Iteration:
    """The state that all maps share."""

    def __init__(self, batches: list[Batch]) -> None:
        self.batches, self.n_iter = batches, 0
        self.log_bias = self.log_barycenter = batches[0].xp.zeros_like(batches[0].potential[:1, :])

    def run(self, problem: Balanced, cost: Cost, device: str, tol: float, max_iter: int) -> float:
        """Iterate at one ε until the error is below ``tol``, and return the last error."""
        kernel = FlooredKernel(cost.kernel(problem.epsilon, device), problem.depth)
        error, age = math.inf, 0
        for count in range(1, max_iter + 1):
            measure = count % CHECK_EVERY == 0 or count == max_iter
            measured = self._step(problem, kernel, min(age / (age + 3), MAX_MOMENTUM), measure)
            age += 1
            if measure:
                previous, error = error, float(to_host(measured))
                if error < tol:
                    break
                if error > previous:
                    age = 0
        return error

    def _step(
        self, problem: Balanced, kernel: FlooredKernel, momentum: float, measure: bool
    ) -> Array:
        self.n_iter += 1
        pooled = sum(batch.push(problem, kernel) for batch in self.batches)
        self.log_barycenter, self.log_bias, error = problem.barycenter(
            pooled, self.log_bias, kernel
        )
        return error + sum(
            batch.pull(problem, kernel, self.log_barycenter, momentum, measure)
            for batch in self.batches
        )
