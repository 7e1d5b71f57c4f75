"""The rank-1 GLM on one block of voxels: the fit, and its contrasts."""

from typing import NamedTuple

import numpy as np

from bidsapp.methods.hrf.basis import Basis
from bidsapp.methods.hrf.batched import cholesky, dot, half_solve, inner_products
from bidsapp.methods.hrf.contrasts import FullBasisFit, independent_rows, to_z
from bidsapp.methods.hrf.moments import Block
from bidsapp.methods.hrf.objectives import (
    JointObjective,
    SeparateObjective,
    pair_grams,
    separate_weights,
)
from bidsapp.methods.hrf.solver import Prior, hrf_uncertainty, minimise, starting_hrfs
from bidsapp.numerics.fanout import chunks


class VoxelFits(NamedTuple):
    block: Block
    prior: Prior | None
    hrfs: np.ndarray
    amplitudes: np.ndarray

    def select(self, which: np.ndarray | slice) -> "VoxelFits":
        prior = self.prior and self.prior.select(which)
        arrays = (np.ascontiguousarray(array[:, which]) for array in self[2:])
        return VoxelFits(self.block.select(which), prior, *arrays)


def _own_hrf(block: Block, prior: Prior | None) -> np.ndarray:
    """Whether each voxel's HRF depends on its own data."""
    return np.full(len(block.voxels), block.gram.shape[1] > 1) if prior is None else prior.trust > 0


def fit_block(
    item: tuple[Block, Prior | None], basis: Basis, separate: bool, max_iter: int
) -> tuple[np.ndarray, ...]:
    """HRF weights, amplitudes, times to peak, widths, and whether each voxel converged."""
    block, prior = item[0].select(slice(None)), item[1]
    objective = SeparateObjective(block.gram) if separate else JointObjective(block.gram)
    hrfs = starting_hrfs(block, basis.canonical) if prior is None else prior.mean.copy()
    amplitudes, converged = np.empty(block.products.shape[::2]), np.ones(len(block.voxels), bool)
    free = _own_hrf(block, prior)
    hrfs[:, free], amplitudes[:, free], _, converged[free] = minimise(
        objective, block.select(free), hrfs[:, free], prior and prior.select(free), max_iter
    )
    if prior is not None:
        free[_keep_upright(hrfs, prior.centre, basis)] = False
    fixed = np.flatnonzero(~free)
    for tile in chunks(len(fixed), objective.tile):
        voxels = fixed[tile]
        products, given = block.select(voxels).products, hrfs.take(voxels, axis=1)
        amplitudes[:, voxels] = objective.amplitudes(products, given)[0]
    size, time_to_peak, width = basis.measure(hrfs)
    return hrfs / size, amplitudes * size, time_to_peak, width, converged


def _keep_upright(hrfs: np.ndarray, centre: np.ndarray, basis: Basis) -> np.ndarray:
    """Draw back the HRFs that the rule for their sign would turn upside down; say which they are.

    Where the subject's HRF is nearly orthogonal to the canonical one, a small departure would
    otherwise reverse a voxel's effects.
    """
    voxels = np.flatnonzero(basis.likeness @ hrfs <= 0)
    curves = basis.curves @ hrfs[:, voxels]
    voxels = voxels[curves.max(axis=0) > -curves.min(axis=0)]
    own, usual = basis.likeness @ hrfs[:, voxels], basis.likeness @ centre
    share = (usual / 100 - own) / (usual - own)
    hrfs[:, voxels] += share * (centre[:, np.newaxis] - hrfs[:, voxels])
    return voxels


def joint_contrasts(fits: VoxelFits, all_weights: list[np.ndarray]) -> list[np.ndarray]:
    """The effect, variance and z of each contrast in turn."""
    objective, count = JointObjective(fits.block.gram), len(fits.block.voxels)
    all_rows = [independent_rows(weights) for weights in all_weights]
    variances = [np.empty((len(weights), count)) for weights in all_weights]
    statistics = np.empty((len(all_weights), count))
    for tile in chunks(count, objective.tile):
        part = fits.select(tile)
        covariance = _Covariance(objective, part)
        for weights, rows, variance, f in zip(
            all_weights, all_rows, variances, statistics, strict=True
        ):
            matrices = covariance.of(weights)
            variance[:, tile] = np.einsum("rrv->rv", matrices)
            if len(rows) < len(weights):
                weights, matrices = rows, covariance.of(rows)
            white = half_solve(cholesky(matrices), weights @ part.amplitudes)
            f[tile] = dot(white, white) / len(rows)
    full = FullBasisFit(fits.block) if fits.prior is None and objective.n_curves > 1 else None
    maps, dof = [], fits.block.dof - objective.size
    for weights, rows, variance, f in zip(
        all_weights, all_rows, variances, statistics, strict=True
    ):
        effect = weights @ fits.amplitudes
        maps += [
            effect,
            variance,
            full.z(weights, effect) if full else to_z(f, len(rows), dof, effect),
        ]
    return maps


class _Covariance:
    """The sampling covariance of the amplitudes, with what fitting the HRF adds to it."""

    def __init__(self, objective: JointObjective, fits: VoxelFits):
        _, explained, self.factors = objective.amplitudes(fits.block.products, fits.hrfs)
        self.spread, used = np.zeros(fits.block.products.shape), np.zeros(len(explained))
        free = _own_hrf(fits.block, fits.prior)
        if free.any():
            block, prior, hrfs, _ = fits.select(free)
            scale = prior.normal @ hrfs if prior else 1
            spread, used[free] = hrf_uncertainty(objective, block, hrfs / scale, prior)
            self.spread[..., free] = spread / scale
        variance = fits.block.residual(explained) / (fits.block.dof - objective.size - used)
        # An HRF that has followed the noise makes every amplitude larger by this factor.
        self.variance = variance * (1 + used * variance / np.maximum(explained, variance)) ** 2

    def of(self, weights: np.ndarray) -> np.ndarray:
        """The covariance of these combinations, of shape (rows, rows, voxels)."""
        columns = np.broadcast_to(
            weights.T[..., np.newaxis], (*weights.T.shape, len(self.variance))
        )
        from_noise = half_solve(self.factors, columns)
        from_hrf = np.tensordot(weights, self.spread, 1).transpose(1, 0, 2)
        return (inner_products(from_noise) + inner_products(from_hrf)) * self.variance


def separate_contrasts(fits: VoxelFits, all_weights: list[np.ndarray]) -> list[np.ndarray]:
    """Like ``joint_contrasts``. The variance takes the HRF as known, and z does not."""
    full = FullBasisFit(fits.block)
    own, common = separate_weights(pair_grams(fits.block.gram), fits.hrfs)
    maps = []
    for weights in all_weights:
        effect = weights @ fits.amplitudes
        z = full.z(weights, effect)
        variance = [
            full.variance((row[:, np.newaxis] * own + row @ common)[:, np.newaxis] * fits.hrfs)
            for row in weights
        ]
        maps += [effect, np.array(variance), z]
    return maps
