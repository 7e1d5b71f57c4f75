"""Newton's method on the HRFs of many voxels at once."""

from typing import NamedTuple

import numpy as np

from bidsapp.methods.hrf.batched import cholesky, dot, finish_solve, half_solve, inner_products
from bidsapp.methods.hrf.moments import Block
from bidsapp.methods.hrf.objectives import Evaluation, JointObjective, SeparateObjective
from bidsapp.numerics.fanout import chunks

TOLERANCE = 1e-7
"""A voxel is done when a step would lower its residual by less than this share."""


class Prior(NamedTuple):
    """A Gaussian prior on the HRFs h that satisfy ``normal @ h = 1``."""

    mean: np.ndarray
    trust: np.ndarray
    """From 0 to 1, the weight of each voxel's own data; at 0 its HRF is the mean."""
    precision: np.ndarray
    normal: np.ndarray
    centre: np.ndarray
    """The subject's HRF."""

    def select(self, which: np.ndarray | slice) -> "Prior":
        return self._replace(mean=self.mean[:, which], trust=self.trust[which])


class Solution(NamedTuple):
    hrfs: np.ndarray
    amplitudes: np.ndarray
    explained: np.ndarray
    converged: np.ndarray


def starting_hrfs(block: Block, canonical: np.ndarray) -> np.ndarray:
    """The best HRFs if XᵀX were a Kronecker product, which it nearly is in a random design."""
    between = np.einsum("iajb,a,b->ij", block.gram, canonical, canonical)
    rows = np.linalg.inv(np.linalg.cholesky(between))
    within = np.einsum("ij,iajb->ab", rows.T @ rows, block.gram)
    # Damping keeps what the design cannot tell apart near the canonical HRF.
    within += 1e-3 * np.trace(within) / len(within) * np.eye(len(within))
    columns = np.linalg.inv(np.linalg.cholesky(within))
    white = columns @ np.tensordot(rows, block.products, 1)
    scatter = inner_products(white)
    scatter = scatter / (np.trace(scatter) + 1e-200) + 1e-9 * np.eye(len(within))[..., np.newaxis]
    scatter = inner_products(inner_products(scatter))
    hrfs = (columns @ within @ canonical)[:, np.newaxis]
    for _ in range(4):
        hrfs = dot(scatter, hrfs)
        hrfs /= np.sqrt(dot(hrfs, hrfs))
    return columns.T @ hrfs


def minimise(
    objective: JointObjective | SeparateObjective,
    block: Block,
    start: np.ndarray,
    prior: Prior | None,
    max_iter: int,
) -> Solution:
    """Minimise the logarithm of each voxel's residual, plus the prior's penalty."""
    count = len(block.voxels)
    best = Solution(
        start.copy(), np.zeros((len(block.gram), count)), np.zeros(count), np.zeros(count, bool)
    )
    costs, steps = np.full(count, np.inf), np.zeros_like(start)
    for _ in range(max_iter):
        active = np.flatnonzero(~best.converged)
        for tile in chunks(len(active), objective.tile):
            voxels = active[tile]
            part, hrfs = block.select(voxels), best.hrfs[:, voxels] + steps[:, voxels]
            hrfs = np.ascontiguousarray(hrfs)
            found = objective.evaluate(part.products, hrfs)
            cost, step, gain = _newton_step(found, hrfs, part, prior and prior.select(voxels))
            better = cost <= costs[voxels] + TOLERANCE / 10
            accepted = voxels[better]
            best.hrfs[:, accepted] = hrfs[:, better]
            best.amplitudes[:, accepted] = found.amplitudes[:, better]
            best.explained[accepted], costs[accepted] = found.explained[better], cost[better]
            best.converged[accepted] = gain[better] < TOLERANCE
            steps[:, voxels] = np.where(better, step, steps[:, voxels] / 4)
        if best.converged.all():
            break
    return best


def _newton_step(
    found: Evaluation, hrfs: np.ndarray, block: Block, prior: Prior | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cost at ``hrfs``, the step from there, and the share of the residual that it may gain."""
    residual = block.residual(found.explained)
    cost, descent = np.log(residual), found.descent
    if prior is not None:
        pull = prior.precision @ (hrfs - prior.mean) / (prior.trust * block.dof)
        cost += dot(pull, hrfs - prior.mean)
        descent = descent - residual * pull
    factors, normal = factor_in_plane(
        found.hessian, found.metric, hrfs, residual / block.dof, prior
    )
    white = half_solve(factors, descent - normal * dot(descent, hrfs))
    step = finish_solve(factors, white)
    # Where the Hessian was indefinite, the step has left the plane.
    step -= hrfs * dot(normal, step)
    # No step turns the predicted signal by more than 45 degrees.
    turn = dot(dot(found.metric, step), step) / (found.explained + 1e-100)
    return cost, step / np.sqrt(np.maximum(turn, 1)), dot(white, white) / residual


def factor_in_plane(
    hessian: np.ndarray,
    metric: np.ndarray,
    hrfs: np.ndarray,
    variance: np.ndarray,
    prior: Prior | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Factor the Hessian, with the prior's, in a plane that fixes the HRF's arbitrary scale.

    Also gives the plane's normal n, for which ``n @ h = 1``.
    """
    metric = metric + 1e-50 * np.eye(len(hrfs))[..., np.newaxis]
    normal = dot(metric, hrfs)
    size = dot(normal, hrfs)
    if prior is None:
        normal /= size
    else:
        normal = np.broadcast_to(prior.normal[:, np.newaxis], hrfs.shape)
        hessian = hessian + prior.precision[..., np.newaxis] * (variance / prior.trust)
    along = dot(hessian, hrfs)
    along -= normal * (dot(along, hrfs) + size) / 2
    tilt = along[:, np.newaxis] * normal
    return cholesky(hessian - tilt - tilt.transpose(1, 0, 2)), normal


def hrf_uncertainty(
    objective: JointObjective, block: Block, hrfs: np.ndarray, prior: Prior | None
) -> tuple[np.ndarray, np.ndarray]:
    """What fitting the HRF costs: a matrix E, and the degrees of freedom that it used.

    The amplitudes' covariance grows by σ² E Eᵀ. Uncertainty in their common scale is left out,
    since it cannot turn a contrast of zero into another.
    """
    amplitudes, explained, factors = objective.amplitudes(block.products, hrfs)
    couplings = objective.couplings(amplitudes)
    metric = dot(amplitudes, couplings)
    cross = half_solve(factors, np.einsum("kabv,av->kbv", couplings, hrfs))
    information = metric - inner_products(cross)
    variance = block.residual(explained) / block.dof
    plane, _ = factor_in_plane(information, metric, hrfs, variance, prior)
    rescaling = amplitudes[:, np.newaxis] * dot(metric, hrfs) / (explained + 1e-100)
    slopes = finish_solve(factors, cross) - rescaling
    spread = half_solve(plane, slopes.transpose(1, 0, 2)).transpose(1, 0, 2)
    used = np.trace(finish_solve(plane, half_solve(plane, information)))
    return spread, np.clip(used, 0, len(hrfs) - 1)
