"""Many small symmetric systems at once. Voxels lie on the last axis, so that loops vectorise.

A symmetric matrix is packed: its lower triangle, row by row, along the first axis.
"""

from functools import cache

import numpy as np

from bidsapp.numerics.jit import kernel


@cache
def triangle(size: int) -> tuple[np.ndarray, ...]:
    """The row and the column of each entry of a packed matrix."""
    return np.tril_indices(size)


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Factor matrices of shape (size, size, voxels); see ``factor``."""
    return factor(np.ascontiguousarray(matrices[triangle(len(matrices))]), len(matrices))


def half_solve(factors: np.ndarray, right: np.ndarray) -> np.ndarray:
    """L⁻¹ right, for ``right`` of shape (size, ..., voxels)."""
    result = np.array(right, float, order="C")
    _forward(factors, result.reshape(len(result), -1, result.shape[-1]))
    return result


def finish_solve(factors: np.ndarray, right: np.ndarray) -> np.ndarray:
    """L⁻ᵀ right, which makes a solution of the result of ``half_solve``."""
    result = np.array(right, float, order="C")
    _backward(factors, result.reshape(len(result), -1, result.shape[-1]))
    return result


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sum of products over the first axis."""
    return np.einsum("i...,i...->...", first, second)


def inner_products(columns: np.ndarray) -> np.ndarray:
    """WᵀW for each voxel's matrix W."""
    return np.einsum("iav,ibv->abv", columns, columns)


@kernel
def factor(packed: np.ndarray, size: int) -> np.ndarray:
    """Overwrite packed matrices with their Cholesky factors L, whose diagonal is kept inverted.

    A pivot counts by its magnitude, so an indefinite Hessian still gives a descent direction.
    """
    count = packed.shape[1]
    entry = np.empty(count)
    for i in range(size):
        row = i * (i + 1) // 2
        for j in range(i + 1):
            other = j * (j + 1) // 2
            for v in range(count):
                entry[v] = packed[row + j, v]
            for m in range(0, j - 3, 4):
                a, b = packed[row + m : row + m + 4], packed[other + m : other + m + 4]
                for v in range(count):
                    entry[v] -= (
                        a[0, v] * b[0, v]
                        + a[1, v] * b[1, v]
                        + a[2, v] * b[2, v]
                        + a[3, v] * b[3, v]
                    )
            for m in range(j - j % 4, j):
                first, second = packed[row + m], packed[other + m]
                for v in range(count):
                    entry[v] -= first[v] * second[v]
            target, pivot = packed[row + j], packed[other + j]
            if j < i:
                for v in range(count):
                    target[v] = entry[v] * pivot[v]
            else:
                for v in range(count):
                    target[v] = 1 / np.sqrt(abs(entry[v]) + 1e-14 * abs(target[v]) + 1e-200)
    return packed


@kernel
def _forward(factors: np.ndarray, right: np.ndarray) -> None:
    size, width, count = right.shape
    for i in range(size):
        row = i * (i + 1) // 2
        for column in range(width):
            target = right[i, column]
            for j in range(i):
                weight, source = factors[row + j], right[j, column]
                for v in range(count):
                    target[v] -= weight[v] * source[v]
            weight = factors[row + i]
            for v in range(count):
                target[v] *= weight[v]


@kernel
def _backward(factors: np.ndarray, right: np.ndarray) -> None:
    size, width, count = right.shape
    for i in range(size - 1, -1, -1):
        for column in range(width):
            target = right[i, column]
            for j in range(i + 1, size):
                weight, source = factors[j * (j + 1) // 2 + i], right[j, column]
                for v in range(count):
                    target[v] -= weight[v] * source[v]
            weight = factors[i * (i + 1) // 2 + i]
            for v in range(count):
                target[v] *= weight[v]
