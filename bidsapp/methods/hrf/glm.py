"""The general linear model: in each voxel, an HRF for each condition."""

from functools import partial
from typing import Any

import numpy as np

from bidsapp.methods.hrf.basis import STEP, Basis
from bidsapp.methods.hrf.contrasts import FullBasisFit, pseudo_inverse_root
from bidsapp.methods.hrf.model import TaskModel
from bidsapp.methods.hrf.moments import Block
from bidsapp.methods.hrf.noise import Noise
from bidsapp.methods.hrf.objectives import pair_grams
from bidsapp.methods.hrf.runs import HIGH_PASS
from bidsapp.numerics.fanout import Mapper


class GLM(TaskModel):
    """Least squares on every basis curve of every condition, jointly or in separate designs.

    A condition's amplitude is the signed size of its own response. With several basis curves
    the z of a contrast comes from an F test on all of them, with the sign of the effect.

    Parameters
    ----------
    t_r : float or list of float
    basis : {"canonical", "3hrf", "fir"}
    separate : bool
        Whether each condition is fitted against the sum of the others (Mumford et al. 2012).
    high_pass, ar_order
        As in ``RankOneGLM``.

    Attributes
    ----------
    conditions_ : list of str
    coef_ : array of shape (conditions, voxels)
    response_weights_ : array of shape (conditions, curves, voxels)
        The weights of ``basis_.curves``.
    hrf_weights_, time_to_peak_, width_
        As in ``RankOneGLM``, of the condition with the largest amplitude in each voxel.
    """

    def __init__(
        self,
        t_r: Any,
        basis: str = "canonical",
        *,
        separate: bool = False,
        high_pass: float | None = HIGH_PASS,
        ar_order: int | None = None,
    ):
        self.t_r = t_r
        self.basis = basis
        self.separate = separate
        self.high_pass = high_pass
        self.ar_order = ar_order

    def response_weights(self, voxels: slice) -> np.ndarray:
        return self.response_weights_[..., voxels]

    def _fit_moments(self, noise: Noise, mapper: Mapper) -> None:
        self._require_dof((2 if self.separate else len(self.conditions_)) * self.basis_.size)
        fit = partial(_fit_block, basis=self.basis_, separate=self.separate)
        self.response_weights_, self.coef_, self.hrf_weights_, self.time_to_peak_, self.width_ = (
            self.moments_.gather(mapper(fit, self.moments_.blocks))
        )

    def _test_blocks(self, all_weights: list[np.ndarray], mapper: Mapper) -> Any:
        test = partial(
            _contrasts, all_weights=all_weights, basis=self.basis_, separate=self.separate
        )
        return mapper(test, self.moments_.blocks)


def _joint_estimator(gram: np.ndarray) -> np.ndarray:
    root = pseudo_inverse_root(gram.reshape(len(gram) * gram.shape[1], -1))
    return (root @ root.T).reshape(gram.shape)


def _separate_estimator(gram: np.ndarray) -> np.ndarray:
    estimator = np.empty_like(gram)
    for condition, pair in enumerate(pair_grams(gram)):
        inverse = _joint_estimator(pair)[0]
        estimator[condition] = inverse[:, 1:]
        estimator[condition, :, condition] = inverse[:, 0]
    return estimator


def _solve(block: Block, basis: Basis, separate: bool) -> tuple[np.ndarray, ...]:
    """The matrix that turns Xᵀy into weights; those; and each response's size, peak and width."""
    estimator = (_separate_estimator if separate else _joint_estimator)(block.gram)
    weights = np.tensordot(estimator, block.products)
    return estimator, weights, *np.stack([basis.measure(own) for own in weights], axis=1)


def _fit_block(block: Block, basis: Basis, separate: bool) -> tuple[np.ndarray, ...]:
    _, weights, sizes, times_to_peak, widths = _solve(block, basis, separate)
    largest = np.abs(sizes).argmax(axis=0), np.arange(len(block.voxels))
    hrfs = weights.transpose(1, 0, 2)[:, *largest] / np.where(sizes[largest], sizes[largest], 1)
    return weights.astype(np.float32), sizes, hrfs, times_to_peak[largest], widths[largest]


def _contrasts(
    block: Block, all_weights: list[np.ndarray], basis: Basis, separate: bool
) -> list[np.ndarray]:
    """The variance takes the time of each peak as known."""
    estimator, _, sizes, times_to_peak, _ = _solve(block, basis, separate)
    at_peaks = basis.curves[np.rint(times_to_peak / STEP).astype(int)].transpose(0, 2, 1)
    full, maps = FullBasisFit(block), []
    for weights in all_weights:
        effect = weights @ sizes
        z = full.z(weights, effect)
        variance = []
        for row in weights:
            used = np.flatnonzero(row)
            on_weights = row[used, np.newaxis, np.newaxis] * at_peaks[used]
            variance.append(full.variance(np.tensordot(estimator[used], on_weights, ((0, 1),) * 2)))
        maps += [effect, np.array(variance), z]
    return maps
