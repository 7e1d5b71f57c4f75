"""The rank-1 GLM: in each voxel, one HRF for all conditions."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.hrf.model import TaskModel
from bidsapp.methods.hrf.moments import Block
from bidsapp.methods.hrf.noise import Noise
from bidsapp.methods.hrf.prior import learn_prior
from bidsapp.methods.hrf.runs import HIGH_PASS
from bidsapp.methods.hrf.solver import Prior
from bidsapp.methods.hrf.subject import fit_subject
from bidsapp.methods.hrf.voxelwise import VoxelFits, fit_block, joint_contrasts, separate_contrasts
from bidsapp.numerics.domain import as_domain
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval


class RankOneGLM(TaskModel):
    """The rank-1 GLM of Pedregosa et al. (2015), with HRFs shrunk as far as the data ask.

    Each voxel's HRF is drawn toward that of its neighbourhood and of the subject. A voxel that
    may not respond at all takes theirs, and the variance of the others allows for their own
    fit, so that z keeps its false-positive rate.

    Parameters
    ----------
    t_r : float or list of float
        Seconds between volumes, for all runs or for each.
    basis : {"3hrf", "fir", "canonical"}
        The canonical HRF with its time and dispersion derivatives; a free value for each TR
        over 20 s; or the canonical HRF alone.
    mask : image or Domain, optional
        Where the columns lie. Without it, HRFs are shrunk toward the subject's alone.
    shrinkage : bool
        ``False`` gives the published least-squares estimator.
    separate : bool
        Whether each condition is fitted against the sum of the others (R1-GLMS).
    high_pass : float or None
        Drifts below this frequency in Hz are modelled by cosines. ``None`` adds an intercept only.
    ar_order : int or None
        The order of the noise model; 0 is white. By default it spans 6 s.
    max_iter : int
        The most Newton steps for a voxel.

    Attributes
    ----------
    conditions_ : list of str
    coef_ : array of shape (conditions, voxels)
        Amplitudes, on the scale of SPM and nilearn: an event of 1 s peaks at 0.21 times this.
    hrf_weights_ : array of shape (curves, voxels)
        The weights of ``basis_.curves``. Each HRF's largest magnitude is 1, and its inner
        product with the canonical HRF is positive.
    time_to_peak_, width_ : arrays of shape (voxels,)
        In seconds. They mean something only in voxels that respond.
    subject_hrf_ : array of shape (321,)
        The HRF toward which the others are shrunk, at ``TIMES``; canonical without shrinkage.
    autocorrelation_ : array of shape (voxels,)
        Of the noise, at a lag of one volume.

    Notes
    -----
    Without shrinkage, or with separate designs, effect over its standard error is no valid
    test. Then z comes from an F test on every basis curve, with the sign of the effect.
    """

    parameter_ranges: ClassVar = TaskModel.parameter_ranges | {
        "shrinkage": (False, True),
        "max_iter": Interval(1, integer=True),
    }

    def __init__(
        self,
        t_r: Any,
        basis: str = "3hrf",
        mask: Any = None,
        *,
        shrinkage: bool = True,
        separate: bool = False,
        high_pass: float | None = HIGH_PASS,
        ar_order: int | None = None,
        max_iter: int = 200,
    ):
        self.t_r = t_r
        self.basis = basis
        self.mask = mask
        self.shrinkage = shrinkage
        self.separate = separate
        self.high_pass = high_pass
        self.ar_order = ar_order
        self.max_iter = max_iter

    def response_weights(self, voxels: slice) -> np.ndarray:
        return self.coef_[:, np.newaxis, voxels] * self.hrf_weights_[:, voxels]

    def _shrinks(self) -> bool:
        return self.shrinkage and self.basis_.size > 1

    def _fit_moments(self, noise: Noise, mapper: Mapper) -> None:
        moments, basis = self.moments_, self.basis_
        domain = None if self.mask is None else as_domain(self.mask, len(noise.groups))
        joint = self._shrinks() or not self.separate
        self._require_dof((len(self.conditions_) if joint else 2) + basis.size - 1)
        self.prior_ = None
        if self._shrinks():
            evidence = fit_subject(moments, basis, noise.decoys, mapper)
            self.prior_ = learn_prior(evidence, domain, mapper)
            self.subject_weights_ = evidence.frame.centre
        fit = partial(fit_block, basis=basis, separate=self.separate, max_iter=self.max_iter)
        self.hrf_weights_, self.coef_, self.time_to_peak_, self.width_, converged = moments.gather(
            mapper(fit, self._blocks_with_priors())
        )
        if not converged.all():
            message = (
                f"The HRFs of {np.sum(~converged)} of {len(converged)} voxels did not converge."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _blocks_with_priors(self) -> Iterator[tuple[Block, Prior | None]]:
        for block in self.moments_.blocks:
            yield block, self.prior_ and self.prior_.select(block.voxels)

    def _test_blocks(self, all_weights: list[np.ndarray], mapper: Mapper) -> Any:
        fits = (
            VoxelFits(block, prior, self.hrf_weights_[:, block.voxels], self.coef_[:, block.voxels])
            for block, prior in self._blocks_with_priors()
        )
        test = separate_contrasts if self.separate else joint_contrasts
        return mapper(partial(test, all_weights=all_weights), fits)
