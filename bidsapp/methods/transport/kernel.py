"""What the solver needs of the kernel exp(-cost/ε), and its product with logarithms."""

from dataclasses import dataclass
from typing import Protocol

from array_api_compat import array_namespace

from bidsapp.numerics.device import Array

LOG_ZERO = -1e30
"""Stands for log 0. It is finite, so that differences of logarithms are never NaN."""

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


class Scalings:
    """Positive rows of any magnitude: their logarithms, and each over its largest value."""

    def __init__(self, logs: Array) -> None:
        xp = array_namespace(logs)
        self.logs, self.log_top = logs, xp.max(logs, axis=1, keepdims=True)
        self.relative = xp.exp(logs - self.log_top)
        self.log_total = self.log_top + xp.log(xp.sum(self.relative, axis=1, keepdims=True))


@dataclass(frozen=True)
class FlooredKernel:
    """A kernel plus a route by which any two locations exchange mass at a capped cost.

    ``depth`` is that cost over ε. It bounds the range of the products, and so tells whether
    they need logarithms throughout.
    """

    kernel: Kernel
    depth: float

    def __call__(self, rows: Scalings, log_floor: Array) -> Array:
        """log(K·row + floor) for each row, where the floor is what the route brings."""
        xp = array_namespace(log_floor)
        if self.depth > FLOAT64_SPAN:
            return xp.logaddexp(self.kernel.apply_to_logs(rows.logs), log_floor)
        # While the solver overshoots, the floor can leave the range that it has at the optimum.
        limit = xp.full_like(log_floor, FLOAT64_SPAN + 50)
        product = self.kernel.apply(rows.relative)
        product += xp.exp(xp.minimum(xp.maximum(log_floor - rows.log_top, -limit), limit))
        product = xp.log(product)
        product += rows.log_top
        return product


def log_sum_exp(values: Array, axis: int) -> Array:
    xp = array_namespace(values)
    top = xp.max(values, axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(values - top), axis=axis)) + xp.squeeze(top, axis=axis)
