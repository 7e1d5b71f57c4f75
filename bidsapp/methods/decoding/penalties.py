"""Sparse and spatial penalties on a weight map, for the proximal solver."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bidsapp.numerics.jit import kernel

# The dual solver resumes where it stopped, so a prox left inexact improves with the next one.
DUAL_STEPS_PER_CHECK = 3
MAX_DUAL_CHECKS = 3


@dataclass(frozen=True)
class Differences:
    """Forward differences ∇ on a graph: each edge belongs to its lower node.

    On a voxel grid these are the differences along the three axes, without those that leave
    the mask. ``ahead[d, v]`` is the d-th neighbour of node v, or v itself where it has fewer.
    The first ``n_free`` nodes carry the weights, and the others are held at zero.
    """

    ahead: np.ndarray
    n_free: int
    squared_norm: float

    @classmethod
    def on(cls, edges: np.ndarray, free: np.ndarray) -> Self:
        """The differences of a map that is zero wherever the boolean ``free`` is false."""
        edges = edges[free[edges[:, 0]] | free[edges[:, 1]]]
        border = np.zeros(len(free), bool)
        border[edges] = True
        nodes = np.r_[np.flatnonzero(free), np.flatnonzero(border & ~free)]
        numbers = np.zeros(len(free), np.intp)
        numbers[nodes] = np.arange(len(nodes))
        lower, upper = numbers[edges[np.argsort(numbers[edges[:, 0]], kind="stable")]].T
        slots = np.arange(len(lower)) - np.searchsorted(lower, lower)
        ahead = np.tile(np.arange(len(nodes), dtype=np.uint32), (slots.max(initial=0) + 1, 1))
        ahead[slots, lower] = upper
        degrees = np.bincount(np.r_[lower, upper], minlength=len(nodes))
        return cls(ahead, int(free.sum()), float((degrees[lower] + degrees[upper]).max(initial=1)))

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """∇w, shaped like ``ahead``."""
        field = np.empty(self.ahead.shape, np.float32)
        _gradient(self.ahead, self.padded(weights), field)
        return field

    def divergence(self, field: np.ndarray) -> np.ndarray:
        """The negative of the adjoint of :meth:`gradient`."""
        total = np.zeros(self.ahead.shape[1], np.float32)
        _add_divergence(self.ahead, field, total)
        return total[: self.n_free]

    def padded(self, weights: np.ndarray) -> np.ndarray:
        values = np.zeros(self.ahead.shape[1], np.float32)
        values[: self.n_free] = weights
        return values


class Lasso:
    """‖w‖₁, times ``l1_ratio``."""

    def __init__(self, l1_ratio: float = 1.0) -> None:
        self.l1_ratio = l1_ratio

    def quadratic(self, weights: np.ndarray) -> np.ndarray | None:
        return None

    def prox(
        self, point: np.ndarray, step: float, accuracy: float
    ) -> tuple[np.ndarray, float, float]:
        threshold = step * self.l1_ratio
        weights = point - point.clip(-threshold, threshold)
        return weights, self.l1_ratio * float(abs(weights).sum()), 0.0


class GraphNet(Lasso):
    """ρ‖w‖₁ + ½(1 − ρ)‖∇w‖²."""

    def __init__(self, differences: Differences, l1_ratio: float) -> None:
        super().__init__(l1_ratio)
        self.differences = differences

    def quadratic(self, weights: np.ndarray) -> np.ndarray:
        return (self.l1_ratio - 1) * self.differences.divergence(self.differences.gradient(weights))


class TotalVariation:
    """ρ‖w‖₁ + (1 − ρ)Σ‖∇w‖₂, whose prox is found by accelerated ascent on its dual."""

    def __init__(self, differences: Differences, l1_ratio: float) -> None:
        self.differences = differences
        # The weights of |w| alone, of w within each node's norm, and of ∇w within it.
        self.mix = (l1_ratio, 0.0, 1 - l1_ratio)
        n_slots, n_nodes = differences.ahead.shape
        self.dual = np.zeros((n_slots + 1, n_nodes), np.float32)

    def quadratic(self, weights: np.ndarray) -> np.ndarray | None:
        return None

    def prox(
        self, point: np.ndarray, step: float, accuracy: float
    ) -> tuple[np.ndarray, float, float]:
        graph, (_, own, spatial) = self.differences, self.mix
        rate = 1 / (step * max(own**2 + spatial**2 * graph.squared_norm, 1e-6))
        factors = np.array([*self.mix, step, rate], np.float32)
        weights = np.zeros(graph.ahead.shape[1], np.float32)
        value, gap = _dual_ascent(graph.ahead, point, factors, accuracy, self.dual, weights)
        return weights[: graph.n_free], value, gap


class SparseVariation(TotalVariation):
    """Σ√(ρ²w² + (1 − ρ)²‖∇w‖²), where value and gradient vanish together."""

    def __init__(self, differences: Differences, l1_ratio: float) -> None:
        super().__init__(differences, l1_ratio)
        self.mix = (0.0, l1_ratio, 1 - l1_ratio)


@kernel
def _gradient(ahead: np.ndarray, values: np.ndarray, field: np.ndarray) -> None:
    for slot in range(ahead.shape[0]):
        for node in range(ahead.shape[1]):
            field[slot, node] = values[ahead[slot, node]] - values[node]


@kernel
def _add_divergence(ahead: np.ndarray, field: np.ndarray, total: np.ndarray) -> None:
    for slot in range(ahead.shape[0]):
        for node in range(ahead.shape[1]):
            total[node] += field[slot, node]
        for node in range(ahead.shape[1]):
            total[ahead[slot, node]] -= field[slot, node]


@kernel
def _primal(
    ahead: np.ndarray,
    point: np.ndarray,
    factors: np.ndarray,
    dual: np.ndarray,
    weights: np.ndarray,
    field: np.ndarray,
) -> None:
    """Set the weights that a dual implies, and the terms under each node's norm."""
    alone, own, spatial, step = factors[0], factors[1], factors[2], factors[3]
    last, threshold = len(ahead), step * alone
    weights[:] = 0
    _add_divergence(ahead, dual, weights)
    for node in range(len(point)):
        value = point[node] + step * (spatial * weights[node] - own * dual[last, node])
        weights[node] = value - min(max(value, -threshold), threshold)
    weights[len(point) :] = 0
    _gradient(ahead, weights, field)
    for node in range(len(weights)):
        field[last, node] = weights[node]


@kernel
def _ascend(
    field: np.ndarray, factors: np.ndarray, momentum: float, dual: np.ndarray, leading: np.ndarray
) -> None:
    """One projected step from ``leading``, which then moves past the new ``dual``."""
    n_slots, n_nodes = field.shape
    shrink, push = np.zeros(n_nodes, np.float32), np.float32(momentum)
    for slot in range(n_slots):
        rate = factors[4] * (factors[1] if slot == n_slots - 1 else factors[2])
        for node in range(n_nodes):
            leading[slot, node] += rate * field[slot, node]
            shrink[node] += leading[slot, node] ** 2
    for node in range(n_nodes):
        shrink[node] = np.float32(1) / np.sqrt(max(shrink[node], np.float32(1)))
    for slot in range(n_slots):
        for node in range(n_nodes):
            new = leading[slot, node] * shrink[node]
            leading[slot, node] = new + push * (new - dual[slot, node])
            dual[slot, node] = new


@kernel
def _norms_and_gap(field: np.ndarray, factors: np.ndarray, dual: np.ndarray) -> tuple[float, float]:
    n_slots, n_nodes = field.shape
    squares, products = np.zeros(n_nodes, np.float32), np.zeros(n_nodes, np.float32)
    for slot in range(n_slots):
        factor = factors[1] if slot == n_slots - 1 else factors[2]
        for node in range(n_nodes):
            term = factor * field[slot, node]
            squares[node] += term * term
            products[node] += term * dual[slot, node]
    total, gap = 0.0, 0.0
    for node in range(n_nodes):
        norm = np.sqrt(squares[node])
        total += norm + factors[0] * abs(field[n_slots - 1, node])
        gap += norm - products[node]
    return total, gap * factors[3]


@kernel
def _dual_ascent(
    ahead: np.ndarray,
    point: np.ndarray,
    factors: np.ndarray,
    accuracy: float,
    dual: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, float]:
    field, leading = np.empty_like(dual), dual.copy()
    count, value, gap = 0, 0.0, 0.0
    for _ in range(MAX_DUAL_CHECKS):
        for _ in range(DUAL_STEPS_PER_CHECK):
            count += 1
            _primal(ahead, point, factors, leading, weights, field)
            _ascend(field, factors, count / (count + 3), dual, leading)
        _primal(ahead, point, factors, dual, weights, field)
        value, gap = _norms_and_gap(field, factors, dual)
        if gap <= accuracy:
            break
    return value, gap
