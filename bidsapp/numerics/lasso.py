"""The lasso, ``‖y − Xw‖²/2n + α‖w‖₁``, without an intercept: centre the data first."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bidsapp.numerics.jit import kernel

N_PENALTIES = 60
SMALLEST_PENALTY = 1e-3
# Cross-validation stops once this many smaller penalties have all done worse than the best.
PATIENCE = 6
TALL = 2


class CrossValidatedLasso(NamedTuple):
    """The fit on all rows, its penalty, and the fits of the folds at that penalty."""

    coef: np.ndarray
    alpha: float
    fold_coefs: np.ndarray


def lasso_path(
    X: np.ndarray, y: np.ndarray, alphas: Sequence[float] | np.ndarray, max_size: int | None = None
) -> np.ndarray:
    """Exact solutions at decreasing positive ``alphas``, one in each row, by homotopy.

    The cost is one pass over ``X`` each time a column enters or leaves, however correlated
    the columns are. With ``max_size`` the path ends where more columns than that would enter,
    and there may be fewer rows than ``alphas``.
    """
    return _path(_problem(X, y), alphas, max_size)


class _Problem(NamedTuple):
    """Columns, in rows, and a target with the inner products of ``n`` samples."""

    columns: np.ndarray
    y: np.ndarray
    n: int


def _problem(X: np.ndarray, y: np.ndarray) -> _Problem:
    """With many more rows than columns, a square root of ``XᵀX`` stands in for ``X``."""
    (n, p), X, y = X.shape, np.asarray(X, float), np.array(y, float)
    if n > TALL * p:
        from scipy.linalg import lapack, solve_triangular

        factor, order, rank, _ = lapack.dpstrf(X.T @ X, lower=True)
        if rank:
            root, order = np.tril(factor[:, :rank]), order - 1
            y = solve_triangular(root[:rank], (y @ X)[order[:rank]], lower=True)
            X = root[np.argsort(order)].T
    return _Problem(np.require(X.T, float, ["C", "W"]), y, n)


def _path(
    problem: _Problem, alphas: Sequence[float] | np.ndarray, max_size: int | None
) -> np.ndarray:
    columns, y, n = problem
    penalties = n * np.array(alphas, float)
    if np.any(penalties <= 0) or np.any(np.diff(penalties) > 0):
        raise ValueError("alphas must be positive and in decreasing order.")
    limit = min(columns.shape) if max_size is None else min(max_size, *columns.shape)
    return _homotopy(columns, y, penalties, limit)


def lasso_cv(
    X: np.ndarray, y: np.ndarray, folds: np.ndarray, max_size: int | None = None
) -> CrossValidatedLasso:
    """The lasso at the penalty with the least squared error on held-out rows.

    ``folds`` gives each row the number of its fold, from 0. Penalties at which a fold keeps
    more than ``max_size`` columns are not considered.
    """
    tests = [folds == fold for fold in range(folds.max() + 1)]
    trains = [_problem(X[~test], y[~test]) for test in tests]
    whole, held_out = _problem(X, y), [(X[test], y[test]) for test in tests]
    # From here up every fit is zero, so that the empty model is always a candidate.
    largest = max(np.abs(A @ b).max() / n for A, b, n in [whole, *trains]) * (1 + 1e-9)
    alphas = (largest or 1.0) * np.geomspace(1, SMALLEST_PENALTY, N_PENALTIES)
    limit = min(X.shape) if max_size is None else max_size
    size = 48
    while True:
        paths = [_path(train, alphas, min(size, limit)) for train in trains]
        reached = min(map(len, paths))
        errors = sum(
            np.sum((b - path[:reached] @ A.T) ** 2, axis=1)
            for (A, b), path in zip(held_out, paths, strict=True)
        )
        best = int(np.argmin(errors))
        if best + PATIENCE < reached or reached == len(alphas) or size >= limit:
            break
        size *= 3
    coef = _path(whole, alphas[best : best + 1], None)[0]
    return CrossValidatedLasso(coef, alphas[best], np.stack([path[best] for path in paths]))


def nodewise_homotopy(X: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """The exact ``coefs`` of :func:`nodewise_lasso`, and the faster way when rows are few."""
    n, p = X.shape
    columns, coefs = np.array(X.T, float, order="C"), np.empty((p, p))
    for j, penalty in enumerate(n * alphas[:, None]):
        target, columns[j] = columns[j].copy(), 0
        coefs[j] = _homotopy(columns, target, penalty, min(n, p))[0]
        columns[j] = target
    return coefs.T


def nodewise_lasso(
    gram: np.ndarray, alphas: float | np.ndarray, tol: float = 1e-2, max_iter: int = 2000
) -> tuple[np.ndarray, bool]:
    """The lasso of every column on all the others, as one ADMM in float32.

    Parameters
    ----------
    gram : ndarray of shape (p, p)
        ``XᵀX/n`` of standardised columns.
    alphas : float or ndarray of shape (p,)
        The positive penalty of each regression.
    tol : float
        The root mean square violation of the optimality conditions at which to stop, as a
        share of the penalty.

    Returns
    -------
    coefs : ndarray of shape (p, p)
        Column j predicts column j, so the residuals are ``X - X @ coefs``. The diagonal is zero.
    converged : bool
    """
    from scipy import linalg

    p = len(gram)
    alphas = np.broadcast_to(alphas, p)
    rho = 12 * alphas.mean()
    identity = np.eye(p, dtype=np.float32)
    shifted = (gram + rho * identity).astype(np.float32)
    step = np.ascontiguousarray(np.float32(rho) * linalg.inv(shifted, check_finite=False))
    thresholds = (alphas / rho).astype(np.float32)
    # The unknown is I − coefs, whose diagonal is fixed; ``state`` is that plus the scaled dual.
    state, reflected, smooth = identity.copy(), identity.copy(), identity.copy()
    converged = False
    for _ in range(max_iter):
        np.matmul(step, reflected, out=smooth)
        if converged := _admm_update(smooth, state, reflected, thresholds) < tol:
            break
    coefs = np.clip(state, -thresholds, thresholds) - state
    np.fill_diagonal(coefs, 0)
    return coefs, bool(converged)


@kernel
def _admm_update(
    smooth: np.ndarray, state: np.ndarray, reflected: np.ndarray, thresholds: np.ndarray
) -> float:
    """One over-relaxed step, in place. Returns the gap between the two copies of the unknown."""
    relaxation = np.float32(1.8)
    p = len(state)
    scale = np.float32(1) / thresholds
    total = 0.0
    for i in range(p):
        diagonal = state[i, i] + relaxation * (smooth[i, i] - 1)
        squares = np.float32(0)
        for j in range(p):
            value, limit = state[i, j], thresholds[j]
            gap = smooth[i, j] - value + min(max(value, -limit), limit)
            gap = np.float32(0) if i == j else gap
            value += relaxation * gap
            dual = min(max(value, -limit), limit)
            state[i, j], reflected[i, j] = value, value - dual - dual
            squares += (gap * scale[j]) ** 2
        state[i, i], reflected[i, i] = diagonal, 2 - diagonal
        total += squares + ((smooth[i, i] - 1) * scale[i]) ** 2
    return np.sqrt(total) / p


@kernel
def _homotopy(columns: np.ndarray, y: np.ndarray, penalties: np.ndarray, limit: int) -> np.ndarray:
    """Follow the piecewise linear solution as the penalty falls (Osborne et al., 2000)."""
    p, n = columns.shape
    path = np.zeros((len(penalties), p))
    correlation, slope, fitted = np.zeros(p), np.zeros(p), np.zeros(n)
    _project(columns, y, correlation)
    penalty = 0.0
    for j in range(p):
        penalty = max(penalty, abs(correlation[j]))
    active = np.zeros(limit + 1, np.int64)
    coef, sign, direction = np.zeros(limit + 1), np.zeros(limit + 1), np.zeros(limit + 1)
    factor = np.zeros((limit + 1, limit + 1))
    # 1 for active columns, and 2 for those that the active ones span.
    barred = np.zeros(p, np.int64)
    size = done = 0
    while True:
        _solve(factor, sign, direction, size)
        fitted[:] = 0
        for k in range(size):
            column, weight = columns[active[k]], direction[k]
            for i in range(n):
                fitted[i] += weight * column[i]
        _project(columns, fitted, slope)
        step, entering = _next_to_enter(correlation, slope, barred, penalty)
        leaving = -1
        for k in range(size):
            if direction[k] * sign[k] < 0 and -coef[k] / direction[k] < step:
                step, leaving = max(-coef[k] / direction[k], 0.0), k
        while done < len(penalties) and penalties[done] >= penalty - step:
            for k in range(size):
                path[done, active[k]] = coef[k] + (penalty - penalties[done]) * direction[k]
            done += 1
        if done == len(penalties):
            return path
        penalty -= step
        for k in range(size):
            coef[k] += step * direction[k]
        for j in range(p):
            correlation[j] -= step * slope[j]
        if leaving >= 0:
            barred[active[leaving]] = 0
            for j in range(p):
                barred[j] %= 2
            size -= 1
            for k in range(leaving, size):
                active[k], coef[k], sign[k] = active[k + 1], coef[k + 1], sign[k + 1]
            _remove_from_factor(factor, leaving, size)
            continue
        active[size], coef[size], sign[size] = entering, 0.0, np.sign(correlation[entering])
        if size == n or not _add_to_factor(factor, columns, active, size):
            barred[entering] = 2
        elif size == limit:
            return path[:done]
        else:
            barred[entering] = 1
            size += 1


@kernel
def _project(columns: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(columns)):
        total = 0.0
        for i in range(len(vector)):
            total += columns[j, i] * vector[i]
        out[j] = total


@kernel
def _next_to_enter(
    correlation: np.ndarray, slope: np.ndarray, barred: np.ndarray, penalty: float
) -> tuple[float, int]:
    """How far the penalty falls before it meets another column's correlation, and which."""
    step, entering = penalty, -1
    for j in range(len(slope)):
        for sign in (1.0, -1.0):
            gap, closing = max(penalty - sign * correlation[j], 0.0), 1 - sign * slope[j]
            if gap < step * closing and closing > 1e-9 and not barred[j]:
                step, entering = gap / closing, j
    return step, entering


@kernel
def _solve(factor: np.ndarray, right: np.ndarray, out: np.ndarray, size: int) -> None:
    """Solve with the leading ``size`` rows of a lower Cholesky factor."""
    for i in range(size):
        total = right[i]
        for k in range(i):
            total -= factor[i, k] * out[k]
        out[i] = total / factor[i, i]
    for i in range(size - 1, -1, -1):
        out[i] = value = out[i] / factor[i, i]
        for k in range(i):
            out[k] -= factor[i, k] * value


@kernel
def _add_to_factor(factor: np.ndarray, columns: np.ndarray, active: np.ndarray, size: int) -> bool:
    """Append the row of ``active[size]``. False if the earlier columns already span it."""
    new = columns[active[size]]
    product = remainder = 0.0
    for k in range(size + 1):
        column = columns[active[k]]
        product = explained = 0.0
        for i in range(len(new)):
            product += column[i] * new[i]
        for i in range(k):
            explained += factor[k, i] * factor[size, i]
        remainder = product - explained
        factor[size, k] = remainder / factor[k, k] if k < size else np.sqrt(abs(remainder))
    return remainder > 1e-10 * product


@kernel
def _remove_from_factor(factor: np.ndarray, removed: int, size: int) -> None:
    """Delete a row, leaving ``size``, and make the factor triangular again by rotations."""
    for i in range(removed, size):
        for k in range(i + 2):
            factor[i, k] = factor[i + 1, k]
    for k in range(removed, size):
        radius = np.sqrt(factor[k, k] ** 2 + factor[k, k + 1] ** 2)
        cosine, sine = factor[k, k] / radius, factor[k, k + 1] / radius
        for i in range(k, size):
            left, right = factor[i, k], factor[i, k + 1]
            factor[i, k] = cosine * left + sine * right
            factor[i, k + 1] = cosine * right - sine * left
