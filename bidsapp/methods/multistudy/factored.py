"""Logistic regression through a linear bottleneck that must also rebuild unlabelled data."""

import warnings
from typing import ClassVar

import numpy as np
from scipy import optimize, special
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.multistudy.base import Linear, Study, StudyDecoder
from bidsapp.numerics.ranges import Interval

ROUNDING = 1e-2
"""The ℓ1 penalty is rounded over weights this small, so that the loss has a gradient."""


class FactoredLogisticClassifier(StudyDecoder):
    """Semi-supervised factored logistic regression (Bzdok et al., 2015), one for each study.

    It predicts ``softmax(xWV + c)`` and minimises ``supervision`` times the class-balanced
    cross-entropy and an elastic net on ``W`` and ``V``, plus ``1 − supervision`` times the mean
    squared error of rebuilding ``x`` as ``xWWᵀ``. That error is taken over the samples of all
    studies and over ``unlabelled`` ones, of which only the covariance is needed.
    See :class:`StudyDecoder` for ``fit`` and the attributes.

    Parameters
    ----------
    n_latent : int
        Units in the bottleneck, and at most one for each feature.
    supervision : float
        At 1, unlabelled data only give the start.
    l1, l2 : float
        The weights of the sums of magnitudes and of squares.
    tol : float
        L-BFGS stops when a step lowers the loss by less than this.
    max_iter : int
    """

    parameter_ranges: ClassVar = {
        "n_latent": Interval(1, integer=True),
        "supervision": Interval(0, 1, strict=True),
        "l1": Interval(0),
        "l2": Interval(0),
        "tol": Interval(0, strict=True),
        "max_iter": Interval(1, integer=True),
    }

    def __init__(
        self,
        n_latent: int = 20,
        supervision: float = 0.5,
        l1: float = 1e-4,
        l2: float = 3e-2,
        tol: float = 1e-5,
        max_iter: int = 1000,
    ) -> None:
        self.n_latent = n_latent
        self.supervision = supervision
        self.l1 = l1
        self.l2 = l2
        self.tol = tol
        self.max_iter = max_iter

    def _solve(self, studies: list[Study], unlabelled: np.ndarray | None) -> list[Linear]:
        blocks = [study.X for study in studies] + ([] if unlabelled is None else [unlabelled])
        covariance = np.sum([block.T @ block for block in blocks], axis=0) / sum(map(len, blocks))
        axes = np.linalg.eigh(covariance)[1][:, ::-1][:, : self.n_latent]
        return [self._solve_one(study, covariance, axes) for study in studies]

    def _solve_one(self, study: Study, covariance: np.ndarray, axes: np.ndarray) -> Linear:
        indicators, shares = study.indicators, study.shares[:, None]
        (n_features, n_latent), n_classes = axes.shape, indicators.shape[1]

        def parts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            layer, head, intercepts = np.split(values, [axes.size, -n_classes])
            return layer.reshape(axes.shape), head.reshape(n_latent, n_classes), intercepts

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            layer, head, intercepts = parts(values)
            logs = special.log_softmax(study.X @ (layer @ head) + intercepts, axis=1)
            errors = shares * (np.exp(logs) - indicators)
            pull, weights = study.X.T @ errors, values[:-n_classes]
            sizes = np.sqrt(weights * weights + ROUNDING**2)
            value = -np.sum(shares * indicators * logs)
            value += self.l1 * np.sum(sizes - ROUNDING) + self.l2 * weights @ weights
            slope = np.concatenate([pull @ head.T, layer.T @ pull, errors.sum(axis=0)], axis=None)
            slope[:-n_classes] += weights * (self.l1 / sizes + 2 * self.l2)
            slope *= self.supervision

            moved, gram = covariance @ layer, layer.T @ layer
            spread, weight = layer.T @ moved, (1 - self.supervision) / n_features
            lost = np.trace(covariance) - 2 * np.trace(spread) + np.sum(gram * spread)
            slope[: axes.size] += 2 * weight * (moved @ gram + layer @ spread - 2 * moved).ravel()
            return self.supervision * value + weight * lost, slope

        start = np.r_[axes.ravel(), np.zeros((n_latent + 1) * n_classes)]
        limits = {"maxiter": self.max_iter, "ftol": self.tol, "gtol": 0, "maxcor": 5}
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
        if found.status == 1:
            warnings.warn(
                f"The factored decoder had not converged after {self.max_iter} iterations.",
                ConvergenceWarning,
                stacklevel=2,
            )
        layer, head, intercepts = parts(found.x)
        return layer @ head, intercepts
