"""What the solver needs of the kernel exp(-cost/ε), and its product with logarithms."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

from array_api_compat import array_namespace

from bidsapp.numerics.device import Array

LOG_ZERO = -1e30
"""Stands for log 0. It is finite, so that differences of logarithms are never NaN."""

TINY = 1e-300

FLOAT64_SPAN = 650.0
"""Terms whose logarithms differ by less than this can be added in float64 on a common scale."""


class Kernel(Protocol):
    """A symmetric matrix on a device, applied to each row of an array."""

    def apply(self, rows: Array) -> Array: ...

    def apply_to_logs(self, rows: Array) -> Array:
        """``log(apply(exp(rows)))``: many times slower, but it cannot underflow."""


class Cost(Protocol):
    """Distances to a power between the locations of one part; above ``cap`` they may be cut."""

    cpu_batch: int
    """How many maps a CPU best takes at once."""
    bytes_per_map: int
    """Working memory for each map of a batch."""
    kernel_bytes: int

    def kernel(self, epsilon: float, device: str) -> Kernel: ...


@dataclass(frozen=True)
class Scalings:
    """Rows of any magnitude, none negative, each held over its largest value."""

    relative: Array
    log_top: Array
    log_sum: Array
    """Of the relative values."""
    log_relative: Array | None = None
    """Kept where ``relative`` may have underflowed."""

    @classmethod
    def from_logs(cls, logs: Array) -> Self:
        xp = array_namespace(logs)
        log_top = xp.max(logs, axis=1, keepdims=True)
        relative = xp.exp(logs := logs - log_top)
        return cls(relative, log_top, xp.log(xp.sum(relative, axis=1, keepdims=True)), logs)

    @classmethod
    def from_values(cls, values: Array) -> Self:
        """This overwrites ``values``."""
        xp = array_namespace(values)
        top = xp.max(values, axis=1, keepdims=True)
        values *= 1 / top
        return cls(values, xp.log(top), xp.log(xp.sum(values, axis=1, keepdims=True)))

    @property
    def log_total(self) -> Array:
        return self.log_top + self.log_sum

    def times_exp(self, log_factors: Array | float) -> Self:
        return replace(self, log_top=self.log_top + log_factors)


@dataclass(frozen=True)
class FlooredKernel:
    """A kernel plus a route by which any two locations exchange mass at a capped cost.

    ``depth`` is that cost over ε. It bounds the range of the products, and so tells whether
    they need logarithms throughout. The floor is what the route brings to every location.
    """

    kernel: Kernel
    depth: float

    def log_product(self, rows: Scalings, log_floor: Array) -> Array:
        """log(K·row + floor) for each row."""
        xp = array_namespace(log_floor)
        if self.depth > FLOAT64_SPAN:
            product = self.kernel.apply_to_logs(rows.log_relative)
            return xp.logaddexp(product + rows.log_top, log_floor)
        product = xp.log(self._relative_product(rows, log_floor))
        product += rows.log_top
        return product

    def quotient(self, maps: Array, rows: Scalings, log_floor: Array, power: float) -> Scalings:
        """(map / (K·row + floor)) ** power for each row, without logarithms where it can."""
        xp = array_namespace(log_floor)
        if self.depth > FLOAT64_SPAN:
            log_maps = xp.where(maps > 0, xp.log(maps + TINY), LOG_ZERO)
            return Scalings.from_logs(power * (log_maps - self.log_product(rows, log_floor)))
        ratio = maps / self._relative_product(rows, log_floor)
        ratio = ratio if power == 1 else ratio**power
        return Scalings.from_values(ratio).times_exp(-power * rows.log_top)

    def _relative_product(self, rows: Scalings, log_floor: Array) -> Array:
        xp = array_namespace(log_floor)
        # While the solver overshoots, the floor can leave the range that it has at the optimum.
        limit = xp.full_like(log_floor, FLOAT64_SPAN + 30)
        product = self.kernel.apply(rows.relative)
        product += xp.exp(xp.minimum(xp.maximum(log_floor - rows.log_top, -limit), limit))
        return product


def log_sum_exp(values: Array, axis: int) -> Array:
    xp = array_namespace(values)
    top = xp.max(values, axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(values - top), axis=axis)) + xp.squeeze(top, axis=axis)
