"""The HRF that a subject's voxels share, and each voxel's evidence for departing from it."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bidsapp.methods.hrf.basis import TIMES, Basis, canonical_hrf
from bidsapp.methods.hrf.batched import dot
from bidsapp.methods.hrf.moments import Block, Moments
from bidsapp.numerics.fanout import Mapper

RESPONSIVE_P = 0.01
"""A voxel has a say in the HRFs of others only if it responds at this level."""

OWN_SAY_FDR = 0.2
"""It has a say in its own then too, or if it responds at this false discovery rate."""

DEPARTURE_P = 0.001
"""The subject's HRF is canonical unless the voxels together reject that at this level."""

OTHER_DELAYS = (-3.0, 4.0)
"""Responses this many seconds from the canonical one are nearly invisible to it."""

N_POOLED = 3000
N_DECOY_SCORES = 2


class Frame(NamedTuple):
    """Coordinates δ for the HRFs ``centre + axes @ δ``.

    A departure δ changes a typical predicted signal by the share ‖δ‖.
    """

    centre: np.ndarray
    axes: np.ndarray
    plausible: np.ndarray
    """The variance of each coordinate among all plausible HRFs."""


@dataclass(frozen=True)
class Evidence:
    """For each voxel, an estimate of δ whose noise has the variance ``1 / precision``."""

    frame: Frame
    trust: np.ndarray
    """From 0, for a voxel that may not respond at all, to 1."""
    own_say: np.ndarray
    """The same for the voxel's own HRF, which asks for less proof."""
    precision: np.ndarray
    departures: np.ndarray
    decoys: np.ndarray
    """Like departures, and as correlated in space, but of pure noise."""
    signal: np.ndarray
    """How strongly the voxel responds with any HRF."""
    redundancy: float
    """By how much spatial correlation inflates the variance of the sum over voxels."""

    @property
    def weights(self) -> np.ndarray:
        return self.trust * self.precision


def fit_subject(moments: Moments, basis: Basis, decoys: np.ndarray, mapper: Mapper) -> Evidence:
    """The voxels' evidence about the subject's HRF, which is the centre of its frame."""
    start = _starting_hrf(moments, basis, mapper)
    evidence = _gather_evidence(moments, basis, start, decoys, mapper)
    score = evidence.departures @ evidence.weights
    variance = evidence.redundancy * np.sum(evidence.trust * evidence.weights)
    if score @ score <= variance * special.chdtri(len(score), DEPARTURE_P):
        return evidence
    best = evidence.signal >= np.sort(evidence.signal)[-N_POOLED:][0]
    pool = [block.select(best[block.voxels]) for block in moments.blocks]
    centre = _pooled_hrf(pool, basis, start, evidence.redundancy)
    return _gather_evidence(moments, basis, centre, decoys, mapper)


def _starting_hrf(moments: Moments, basis: Basis, mapper: Mapper) -> np.ndarray:
    """The canonical HRF, unless an earlier or later one finds far more responses beyond doubt."""
    shifted = canonical_hrf(np.subtract.outer(TIMES, OTHER_DELAYS))
    others = np.linalg.lstsq(basis.curves, shifted)[0]
    hrfs = [basis.canonical, *(others / basis.measure(others).size).T]
    level = DEPARTURE_P / sum(len(block.voxels) for block in moments.blocks)
    counts = np.sum(
        list(mapper(partial(_count_responses, hrfs=hrfs, level=level), moments.blocks)), 0
    )
    return hrfs[counts.argmax() if counts.max() > 2 * counts[0] + 2 else 0]


def _count_responses(block: Block, hrfs: list[np.ndarray], level: float) -> list[int]:
    size, counts = len(block.gram), []
    for hrf in hrfs:
        projected = hrf @ block.products
        explained = dot(projected, _inverse_at(block.gram, hrf) @ projected)
        chi_square = explained * (block.dof - size) / block.residual(explained) + 1e-100
        counts.append(int(np.count_nonzero(_trust(chi_square, size, block.dof, level))))
    return counts


def _plausible_covariance(basis: Basis) -> np.ndarray:
    """Of the weights: smooth departures of up to about the peak's height, fading with time."""
    height = 0.5 * np.exp(-((TIMES / 16) ** 2))
    smooth = np.exp(-0.5 * (np.subtract.outer(TIMES, TIMES) / 2.5) ** 2)
    rough = 0.01 * np.exp(-np.abs(np.subtract.outer(TIMES, TIMES)))
    inverse = np.linalg.pinv(basis.curves)
    return inverse @ (np.outer(height, height) * (smooth + rough)) @ inverse.T


def _frame(gram: np.ndarray, basis: Basis, centre: np.ndarray) -> Frame:
    inverse, unexplained = _at_hrf(gram, centre)
    normal = np.einsum("ij,iajb,a->b", inverse, gram, centre)
    plane = linalg.null_space(normal[np.newaxis])
    information = plane.T @ np.einsum("ij,iajb->ab", inverse, unexplained) @ plane / len(gram)
    precision = plane.T @ np.linalg.inv(_plausible_covariance(basis)) @ plane
    plausible, axes = linalg.eigh(information, precision)
    plausible = np.maximum(plausible, 1e-8)
    return Frame(centre, plane @ axes / np.sqrt(plausible), plausible)


def _inverse_at(gram: np.ndarray, hrf: np.ndarray) -> np.ndarray:
    return np.linalg.inv(np.einsum("iaj,a->ij", gram @ hrf, hrf))


def _at_hrf(gram: np.ndarray, hrf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse Gram matrix of the design with this HRF, and the part of XᵀX that it leaves."""
    cross, inverse = gram @ hrf, _inverse_at(gram, hrf)
    return inverse, gram - np.tensordot(cross @ inverse, cross, (2, 2))


def _fit_at(block: Block, hrf: np.ndarray, inverse: np.ndarray) -> tuple[np.ndarray, ...]:
    """Amplitudes and the part of Xᵀy that they leave, in units of the noise; and their χ²."""
    size = len(inverse)
    projected = hrf @ block.products
    amplitudes = inverse @ projected
    explained = dot(amplitudes, projected)
    scale = np.sqrt((block.dof - size) / block.residual(explained))
    left = block.products - np.tensordot(block.gram @ hrf, amplitudes, 1)
    return amplitudes * scale, left * scale, explained * scale**2 + 1e-100


def _trust(chi_square: np.ndarray, size: int, dof: int, level: float = RESPONSIVE_P) -> np.ndarray:
    critical = size * special.fdtri(size, dof - size, 1 - level)
    return np.maximum(1 - critical / chi_square, 0)


def _gather_evidence(
    moments: Moments, basis: Basis, centre: np.ndarray, decoys: np.ndarray, mapper: Mapper
) -> Evidence:
    typical = moments.blocks[len(moments.blocks) // 2]
    frame = _frame(typical.gram, basis, centre)
    trust, chi_square, precision, departures, patterns, signal = moments.gather(
        mapper(partial(_block_evidence, frame=frame), moments.blocks)
    )
    level = max(RESPONSIVE_P, OWN_SAY_FDR * np.mean(trust > 0))
    # A steep ramp, not a step, keeps the fit continuous in the data.
    own_say = np.minimum(5 * _trust(chi_square, len(typical.gram), moments.dof, level), 1)
    # A score's noise is the voxel's pattern of amplitudes times noise in each condition.
    voxels = np.flatnonzero(trust)
    patterns, noise = patterns[:, voxels], decoys[:, voxels]
    strength = trust[voxels] * np.sqrt(precision[voxels])
    pooled = np.sum(((patterns * strength) @ noise.T) ** 2) / len(noise)
    redundancy = max(pooled / (strength @ strength + 1e-100), 1.0)
    fakes = np.zeros((N_DECOY_SCORES, len(trust)))
    for number, fake in enumerate(fakes):
        rows = (np.arange(len(patterns)) - number) % len(noise)
        fake[voxels] = dot(patterns, noise[rows]) / np.sqrt(precision[voxels])
    return Evidence(frame, trust, own_say, precision, departures, fakes, signal, redundancy)


def _block_evidence(block: Block, frame: Frame) -> tuple[np.ndarray, ...]:
    block, size = block.select(slice(None)), len(block.gram)
    inverse, unexplained = _at_hrf(block.gram, frame.centre)
    amplitudes, left, chi_square = _fit_at(block, frame.centre, inverse)
    slopes = frame.axes.T @ left
    typical = np.einsum("iajb,ab->ij", unexplained, frame.axes @ frame.axes.T) / frame.axes.shape[1]
    information = np.maximum(dot(amplitudes, typical @ amplitudes), 1e-100)
    trust = _trust(chi_square, size, block.dof)
    # Noise in the amplitudes makes departures look smaller by this factor.
    attenuation = np.where(trust > 0, 1 - size / chi_square, 1)
    departures = dot(amplitudes, slopes) / (information * attenuation) * (trust > 0)
    root = np.linalg.cholesky(inverse)
    patterns = np.linalg.inv(root) @ amplitudes / np.sqrt(chi_square)
    leading = np.tensordot(root.T, slopes[:, -2:], 1)
    signal = chi_square + np.einsum("kdv,kdv->v", leading, leading)
    precision = information * attenuation**2
    return trust, chi_square, precision, departures, patterns.astype(np.float32), signal


def _pooled_hrf(pool: list[Block], basis: Basis, hrf: np.ndarray, redundancy: float) -> np.ndarray:
    """One HRF for all these voxels, by alternating least squares with a weak prior."""
    precision = redundancy * np.linalg.inv(_plausible_covariance(basis))
    for _ in range(50):
        metric, descent = precision.copy(), np.zeros(basis.size)
        for block in pool:
            inverse = _inverse_at(block.gram, hrf)
            amplitudes, left, chi_square = _fit_at(block, hrf, inverse)
            trusted = amplitudes * _trust(chi_square, len(inverse), block.dof)
            metric += np.einsum("ij,iajb->ab", trusted @ amplitudes.T, block.gram)
            descent += np.einsum("kv,kdv->d", trusted, left)
        # The prior is about the shape: the canonical HRF may take whichever size is nearest.
        pull = precision @ basis.canonical
        descent -= precision @ hrf - pull * (pull @ hrf) / (pull @ basis.canonical)
        previous, hrf = hrf, hrf + np.linalg.solve(metric, descent)
        hrf = hrf / basis.measure(hrf[:, np.newaxis]).size
        if np.abs(basis.curves @ (hrf - previous)).max() < 1e-3:
            break
    return hrf
