"""The compiled steps of the dual ascent. They work in float32 and in float64.

Stacks of matrices come flattened, with a row for each subject.
"""

import numpy as np

from bidsapp.numerics.jit import kernel

# Compiled loops are vectorised in strides of this many values; a remainder is slow.
BLOCK = 32


@kernel
def _sweep(block: np.ndarray) -> float:
    """Negate and invert the leading square of a symmetric block; return its log-determinant."""
    log_det, row = 0.0, np.empty(block.shape[1], block.dtype)
    for k in range(len(block)):
        pivot = block[k, k]
        if not pivot > 0:
            return -np.inf
        log_det += np.log(np.float64(pivot))
        for j in range(len(row)):
            row[j] = block[k, j]
        # With these two offsets, one update also serves the pivot's own row and column.
        row[k] -= 1
        for i in range(len(block)):
            factor = row[i] / pivot
            for j in range(len(row)):
                block[i, j] -= factor * row[j]
        block[k, k] -= 2
    return log_det


@kernel
def invert(matrix: np.ndarray) -> float:
    """Invert in place and return the log-determinant, or minus infinity if not positive definite.

    The inverse grows by a border of rows at a time, which reads the lower triangle alone. That is
    nearly all matrix products, and so at these sizes it beats LAPACK's triangular routines. Its
    error grows with the squared condition number, so it serves only the rough float32 phase.
    """
    size, log_det = len(matrix), 0.0
    inverse, done = np.empty((0, 0), matrix.dtype), 0
    while done < size:
        width = (size - done - 1) % BLOCK + 1
        border = np.empty((width, done), matrix.dtype)
        for i in range(width):
            for j in range(done):
                border[i, j] = matrix[done + i, j]
        regression = np.dot(border, inverse)
        corner = np.dot(regression, border.T)
        padded = np.zeros((width, BLOCK), matrix.dtype)
        for i in range(width):
            source = matrix[done + i, done:]
            for j in range(i + 1):
                padded[i, j] = padded[j, i] = source[j] - corner[i, j]
        log_det += _sweep(padded)
        if log_det == -np.inf:
            break
        for i in range(width):
            for j in range(width):
                corner[i, j] = padded[i, j]
        done += width
        grown = matrix if done == size else np.empty((done, done), matrix.dtype)
        _grow(inverse, regression, corner, grown)
        inverse = grown
    return log_det


@kernel
def _grow(
    inverse: np.ndarray, regression: np.ndarray, corner: np.ndarray, grown: np.ndarray
) -> None:
    """The block formula of the inverse, where ``corner`` is minus that of the Schur complement."""
    done, border = len(inverse), np.dot(corner, regression)
    update = np.dot(regression.T, border)
    for i in range(done):
        right = grown[i, done:]
        for j in range(done):
            grown[i, j] = inverse[i, j] - update[i, j]
        for j in range(len(corner)):
            right[j] = border[j, i]
    for i in range(len(corner)):
        row, right = grown[done + i], grown[done + i, done:]
        for j in range(done):
            row[j] = border[i, j]
        for j in range(len(corner)):
            right[j] = -corner[i, j]


@kernel
def evaluate(
    samples: np.ndarray, weights: np.ndarray, dual: np.ndarray
) -> tuple[float, np.ndarray]:
    """The weighted log-determinant of ``S + U / w``, and the inverses, which are its gradient."""
    size = int(np.sqrt(dual.shape[1]))
    inverses, value = np.empty_like(dual), 0.0
    for s in range(len(dual)):
        weight = weights[s]
        for e in range(dual.shape[1]):
            inverses[s, e] = samples[s, e] + dual[s, e] / weight
        value += weight * invert(inverses[s].reshape(size, size))
        if value == -np.inf:
            break
    return value, inverses


@kernel
def projected_step(
    dual: np.ndarray, gradient: np.ndarray, step: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """``dual + step * gradient``, with each edge's vector pulled back to a norm of ``penalty``."""
    moved, scale = np.empty_like(dual), np.zeros_like(penalty)
    for s in range(len(dual)):
        for e in range(len(penalty)):
            moved[s, e] = dual[s, e] + step[e] * gradient[s, e]
            scale[e] += moved[s, e] * moved[s, e]
    for e in range(len(penalty)):
        norm = np.sqrt(scale[e])
        scale[e] = penalty[e] / norm if norm > penalty[e] else 1
    for s in range(len(dual)):
        for e in range(len(penalty)):
            moved[s, e] *= scale[e]
    return moved


@kernel
def edge_sums(
    dual: np.ndarray, gradient: np.ndarray, old_dual: np.ndarray, old_gradient: np.ndarray
) -> np.ndarray:
    """Sums over subjects of move², move × change, change², gradient² and dual × gradient."""
    sums = np.zeros((5, dual.shape[1]), dual.dtype)
    for s in range(len(dual)):
        for e in range(dual.shape[1]):
            move, change = dual[s, e] - old_dual[s, e], old_gradient[s, e] - gradient[s, e]
            sums[0, e] += move * move
            sums[1, e] += move * change
            sums[2, e] += change * change
        for e in range(dual.shape[1]):
            sums[3, e] += gradient[s, e] * gradient[s, e]
            sums[4, e] += dual[s, e] * gradient[s, e]
    return sums
