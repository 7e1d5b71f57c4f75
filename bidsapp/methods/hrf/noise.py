"""Serial correlation: groups of like voxels, each with an autoregressive model for each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bidsapp.methods.hrf.basis import Basis
from bidsapp.methods.hrf.design import condition_names
from bidsapp.methods.hrf.runs import Run, orthonormal, voxel_chunks
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.jit import kernel

MEMORY_SECONDS = 6.0
"""By default the autoregression looks this far back."""

GROUP_WIDTH = 0.04
SMALLEST_GROUP = 20
N_DECOYS = 32
NOTHING_VARIES = "No voxel varies once the drifts and confounds are removed."


@dataclass(frozen=True)
class Noise:
    """What the residuals say about the noise."""

    groups: np.ndarray
    """The group of each voxel, numbered from 0."""
    filters: list[np.ndarray]
    """For each run, the taps of each group, as ``whiten`` takes them."""
    autocorrelation: np.ndarray
    """At a lag of one volume, for each group."""
    decoys: np.ndarray
    """Maps of pure noise with unit variance, as correlated in space as that of a task effect."""


def fit_noise(runs: Sequence[Run], order: int | None, mapper: Mapper) -> Noise:
    """Fit the noise from least-squares residuals, without their bias (Worsley et al. 2002).

    A voxel's own autocorrelation is too noisy to whiten with, so it counts only as far as
    voxels differ by more than chance.
    """
    spans = [_fitted_span(run) for run in runs]
    dofs = np.array([len(span) - span.shape[1] for span in spans])
    if order is None:
        order = int(np.ceil(MEMORY_SECONDS / min(run.t_r for run in runs)))
        order = min(order, runs[0].data.shape[1])
    order = min(order, max(dofs.min() // 8, 1), min(run.n_volumes for run in runs) - 1)
    rng = np.random.default_rng(0)
    probes = [_probes(run, rng) for run in runs]
    summarise = partial(_summarise, spans=spans, probes=probes, n_lags=max(order, 1) + 1)
    pieces = ([run.columns(voxels) for run in runs] for voxels in voxel_chunks(runs))
    sums, decoys = (
        np.concatenate(parts, axis=-1) for parts in zip(*mapper(summarise, pieces), strict=True)
    )
    groups, pooled = _pool(sums, dofs.sum(), grouped=order > 0)
    covariances = [
        _unbiased(run_sums[: order + 1], span) for run_sums, span in zip(pooled, spans, strict=True)
    ]
    lag_one = [own[1] / own[0] if order else np.zeros(1) for own in covariances]
    filters = [_levinson(own) for own in covariances]
    return Noise(groups, filters, np.average(lag_one, axis=0, weights=dofs), decoys)


def white_noise(n_voxels: int) -> Noise:
    """The white noise of a single run, which needs no fit. It has no decoys."""
    return Noise(
        np.zeros(n_voxels, int), [np.ones((1, 1, 1))], np.zeros(1), np.empty((0, n_voxels))
    )


def _fitted_span(run: Run) -> np.ndarray:
    """The nuisance, and the most flexible task model that leaves half the degrees of freedom."""
    conditions = condition_names([run.events])
    for name in ("3hrf", "canonical"):
        basis = Basis.named(name, run.t_r)
        if len(conditions) * basis.size <= run.dof / 2:
            task = run.regressors(conditions, basis).reshape(run.n_volumes, -1)
            return orthonormal(np.column_stack([run.nuisance, task]))
    return run.nuisance


def _probes(run: Run, rng: np.random.Generator) -> np.ndarray:
    """Random signals that vary as slowly as task regressors."""
    lags = np.subtract.outer(np.arange(run.n_volumes), np.arange(run.n_volumes)) * run.t_r
    smoother = np.exp(-np.abs(lags) / MEMORY_SECONDS)
    return (rng.standard_normal((N_DECOYS, run.n_volumes)) @ smoother).astype(np.float32)


def _summarise(
    runs: list[Run], spans: list[np.ndarray], probes: list[np.ndarray], n_lags: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lagged products of residuals, as shares of each voxel's sum of squares; and decoys."""
    count = runs[0].data.shape[1]
    sums, decoys = np.zeros((len(runs), n_lags, count)), np.zeros((N_DECOYS, count))
    for run, span, probe, lagged in zip(runs, spans, probes, sums, strict=True):
        residuals, vectors = run.centred(), span.astype(np.float32)
        residuals -= vectors @ (vectors.T @ residuals)
        _lagged_products(residuals, lagged)
        decoys += probe @ residuals
    tiny = np.finfo(float).tiny
    sums /= sums[:, 0].sum(axis=0) + tiny
    decoys /= np.sqrt(np.einsum("dv,dv->v", decoys, decoys) / N_DECOYS) + tiny
    return sums.astype(np.float32), decoys.astype(np.float32)


def _pool(sums: np.ndarray, dof: int, grouped: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's group, and each group's lagged products, shrunk toward those of all."""
    varying = sums[:, 0].sum(axis=0) > 0
    if not varying.any():
        raise ValueError(NOTHING_VARIES)
    lag_one = sums[:, 1].sum(axis=0)[varying]
    chance = (1 - lag_one.mean() ** 2) / dof
    reliability = 1 - chance / max(lag_one.var(), chance) if grouped else 0
    tail = min(SMALLEST_GROUP, len(lag_one)) - 1
    low, high = np.partition(lag_one, [tail, -1 - tail])[[tail, -1 - tail]]
    departure = np.clip(lag_one, low, max(low, high)) - lag_one.mean()
    bins = np.round(reliability * departure / GROUP_WIDTH).astype(int)
    bins -= bins.min()
    groups = np.zeros(len(varying), int)
    groups[varying] = (np.cumsum(np.bincount(bins) > 0) - 1)[bins]
    totals = np.array([[np.bincount(groups, row) for row in run] for run in sums])
    overall = totals.sum(axis=-1, keepdims=True) / varying.sum()
    pooled = overall + reliability * (totals / np.bincount(groups, varying) - overall)
    # A ratio of sums is biased toward zero, and a run without variance must not take all weight.
    pooled[:, 1:] *= 1 + 2 / dof
    pooled[:, 0] = np.maximum(pooled[:, 0], 1e-4 / len(sums))
    return groups, pooled


def _unbiased(sums: np.ndarray, span: np.ndarray) -> np.ndarray:
    """The autocovariances, by lag and group, whose residuals have these lagged products."""
    known = len(sums)
    expected = _expected_products(span, known, min(8 * known, len(span)))
    covariances = np.zeros((expected.shape[1], sums.shape[1]))
    # Longer lags matter too. Each round extends the autoregression to them.
    for _ in range(4):
        found = np.linalg.solve(
            expected[:, :known], sums - expected[:, known:] @ covariances[known:]
        )
        found[0] = np.maximum(found[0], sums[0] / len(span))
        covariances[:known] = found
        taps = _levinson(found)[:, -1].T
        for lag in range(known, len(covariances)):
            earlier = covariances[lag - known + 1 : lag][::-1]
            covariances[lag] = -np.sum(taps[1:] * earlier, axis=0) / taps[0]
    return covariances[:known]


def _expected_products(span: np.ndarray, n_rows: int, n_columns: int) -> np.ndarray:
    """What each lag of autocovariance adds to each lagged product of the residuals."""
    length = len(span)
    expected = np.zeros((n_rows, n_columns))
    for row in range(n_rows):
        shifted = np.zeros_like(span)
        shifted[row:] += span[: length - row] / 2
        shifted[: length - row] += span[row:] / 2
        lost = 2 * shifted - span @ (span.T @ shifted)
        for lag in range(n_columns):
            end = length - lag
            both = np.vdot(span[lag:], lost[:end]) + np.vdot(span[:end], lost[lag:])
            expected[row, lag] = -both if lag else -both / 2
        expected[row, row] += length - row
    return expected


def _levinson(covariances: np.ndarray) -> np.ndarray:
    """For each group, the whitening taps that use 0, 1, ... earlier volumes."""
    size, count = covariances.shape
    taps, predictor = np.zeros((size, size, count)), np.zeros((size, count))
    predictor[0], variance = 1, covariances[0]
    for order in range(size):
        if order:
            unexplained = np.sum(predictor[:order] * covariances[order:0:-1], axis=0)
            reflection = np.clip(unexplained / variance, -0.95, 0.95)
            predictor[1 : order + 1] -= reflection * predictor[order - 1 :: -1]
            variance = variance * (1 - reflection**2)
        taps[order] = predictor / np.sqrt(variance)
    return np.ascontiguousarray(taps.transpose(2, 0, 1))


@kernel
def whiten(signals: np.ndarray, columns: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """These columns of ``signals`` without their serial correlation, in double precision."""
    white = np.empty((len(signals), len(columns)))
    for t in range(len(signals)):
        for v in range(len(columns)):
            white[t, v] = signals[t, columns[v]]
    for t in range(len(signals) - 1, -1, -1):
        order, row = min(t, len(taps) - 1), white[t]
        row *= taps[order, 0]
        for lag in range(1, order + 1):
            tap, earlier = taps[order, lag], white[t - lag]
            for v in range(len(row)):
                row[v] += tap * earlier[v]
    return white


@kernel
def _lagged_products(residuals: np.ndarray, sums: np.ndarray) -> None:
    for t in range(len(residuals)):
        for lag in range(min(t + 1, len(sums))):
            total, now, earlier = sums[lag], residuals[t], residuals[t - lag]
            for v in range(len(total)):
                total[v] += np.float64(now[v]) * earlier[v]
