"""One scaling iteration for every barycenter, on any device.

It is Sinkhorn's iteration on the logarithms of the barycenter's scalings, with Nesterov's
momentum, started at a large ε that is halved until it is the one asked for. The maps' scalings
are exact at each step, so the error is the mass that does not arrive at the barycenter.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import array_namespace

from bidsapp.methods.transport.kernel import Cost, FlooredKernel, Scalings
from bidsapp.methods.transport.problems import Balanced
from bidsapp.numerics.device import Array, free_bytes, to_device, to_host
from bidsapp.numerics.fanout import chunks

CHECK_EVERY = 3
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
    """Some maps and their potentials log v, which stay on the device."""

    def __init__(self, maps: np.ndarray, weights: np.ndarray, device: str) -> None:
        self.weights = to_device(weights[None], device)
        xp = self.xp = array_namespace(self.weights)
        self.maps = to_device(np.ascontiguousarray(maps), device)
        self.masses = xp.sum(self.maps, axis=1, keepdims=True)
        self.potential = xp.zeros_like(self.maps)
        self.velocity = xp.zeros_like(self.maps)
        self.doubled: Array | None = None

    def halve_epsilon(self) -> None:
        """Guess the next potential from the last two, as A/ε + B."""
        doubled = 2 * self.potential
        if self.doubled is None:
            self.potential *= 2
        else:
            self.potential += doubled - self.doubled
        self.doubled = doubled

    def push(self, problem: Balanced, kernel: FlooredKernel) -> Array:
        """Make plans that start from the maps, and return their share of the weighted average."""
        xp, v = self.xp, Scalings.from_logs(self.potential)
        log_floor = problem.log_floor(v.log_total)
        u = kernel.quotient(self.maps, v, log_floor, problem.firmness)
        shift = problem.shift(self.masses, u.log_total, v.log_total)
        # The shift changes what takes the capped route, and so the plans' starting masses.
        log_routed = u.log_total + log_floor
        self.rerouted = xp.abs(xp.exp(log_routed + shift) - xp.exp(log_routed))
        u = u.times_exp(shift)
        self.potential -= shift
        self.work = kernel.log_product(u, problem.log_floor(u.log_total))
        return self.weights @ problem.pool(self.work)

    def misplaced(self, problem: Balanced, log_barycenter: Array) -> Array:
        """After ``push``, the weighted mass by which the plans miss their marginals."""
        xp, log_wanted = self.xp, log_barycenter
        if problem.firmness < 1:
            log_wanted = log_barycenter + (1 - 1 / problem.firmness) * self.potential
        gap = xp.exp(self.potential + self.work)
        gap -= xp.exp(log_wanted)
        missed = xp.sum(xp.abs(gap), axis=1, keepdims=True) + self.rerouted
        return xp.sum(self.weights @ missed)

    def aim(self, problem: Balanced, log_barycenter: Array) -> Array:
        """Turn log K·u into the excess of the potentials; return their share of its average."""
        self.work -= log_barycenter
        if problem.firmness < 1:
            self.work *= problem.firmness
        self.work += self.potential
        return self.weights @ self.work

    def advance(self, step: float, correction: Array, momentum: float) -> None:
        """Nesterov's step along ``correction - step * excess``."""
        self.work *= -step
        self.work += correction
        self.velocity *= momentum
        self.velocity += self.work
        self.potential += self.work
        self.potential += momentum * self.velocity


class Iteration:
    """The state that all maps share."""

    def __init__(self, batches: list[Batch]) -> None:
        self.batches, self.n_iter = batches, 0
        self.log_bias = self.log_barycenter = batches[0].xp.zeros_like(batches[0].potential[:1, :])

    def run(self, problem: Balanced, cost: Cost, device: str, tol: float, max_iter: int) -> float:
        """Iterate at one ε until the error is below ``tol``, and return the last error."""
        kernel = FlooredKernel(cost.kernel(problem.epsilon, device), problem.depth)
        self.log_bias = problem.first_bias(self.log_bias, kernel)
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
        if measure:
            error += sum(batch.misplaced(problem, self.log_barycenter) for batch in self.batches)
        common_excess = sum(batch.aim(problem, self.log_barycenter) for batch in self.batches)
        step, common_step = problem.steps
        correction = (step - common_step) * common_excess
        for batch in self.batches:
            batch.advance(step, correction, momentum)
        return error
