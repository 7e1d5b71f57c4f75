"""The compiled steps of the dual ascent. They work in float32 and in float64.

Stacks of matrices come flattened, with a row for each subject.
"""

import numpy as np

from bidsapp.numerics.jit import kernel

BLOCK = 25


@kernel
def _invert_block(block: np.ndarray) -> float:
    size, log_det = len(block), 0.0
    row = np.empty(size, block.dtype)
    for k in range(size):
        pivot = block[k, k]
        if not pivot > 0:
            return -np.inf
        log_det += np.log(np.float64(pivot))
        block[k, k] = 1
        for j in range(size):
            row[j] = block[k, j] / pivot
        for i in range(size):
            factor = block[i, k]
            block[i, k] = 0
            for j in range(size):
                block[i, j] -= factor * row[j]
        for j in range(size):
            block[k, j] = row[j]
    return log_det


@kernel
def invert(matrix: np.ndarray, scratch: np.ndarray) -> float:
    """Invert in place and return the log-determinant, or minus infinity if not positive definite.

    Block Gauss-Jordan elimination is nearly all matrix products, and so at these sizes it beats
    LAPACK's triangular routines despite doing twice their arithmetic.
    """
    size, log_det = len(matrix), 0.0
    for start in range(0, size, BLOCK):
        width = min(BLOCK, size - start)
        columns = np.empty((size, width), matrix.dtype)
        for i in range(size):
            for j in range(width):
                columns[i, j] = matrix[i, start + j]
                matrix[i, start + j] = i == start + j
        pivot = columns[start : start + width]
        log_det += _invert_block(pivot)
        if log_det == -np.inf:
            break
        rows = np.dot(pivot, matrix[start : start + width])
        np.dot(columns, rows, scratch)
        for i in range(size):
            if start <= i < start + width:
                for j in range(size):
                    matrix[i, j] = rows[i - start, j]
            else:
                for j in range(size):
                    matrix[i, j] -= scratch[i, j]
    return log_det


@kernel
def evaluate(samples: np.ndarray, weights: np.ndarray, dual: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted log-determinant of ``S + U / w``, and the inverses, which are its gradient."""
    size = int(np.sqrt(dual.shape[1]))
    inverses, scratch = np.empty_like(dual), np.empty((size, size), dual.dtype)
    value = 0.0
    for s in range(len(dual)):
        for e in range(dual.shape[1]):
            inverses[s, e] = samples[s, e] + dual[s, e] / weights[s]
        value += weights[s] * invert(inverses[s].reshape(size, size), scratch)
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
    """Sums over subjects, in one pass: move², move × change, change², gradient², dual × gradient."""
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
