"""Losses of a decision value, with their derivatives. Classes are coded −1 and 1."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Squared:
    """Half the squared error, less a margin within which errors are free."""

    margin: float = 0.0
    curvature = 1.0

    def value(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.slope(decisions, targets) ** 2 / 2

    def slope(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        errors = decisions - targets
        return errors - errors.clip(-self.margin, self.margin) if self.margin else errors

    def bend(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 1.0 * (abs(decisions - targets) >= self.margin)


@dataclass(frozen=True)
class Hinge:
    """Half the squared hinge, the loss of a linear support vector machine."""

    curvature = 1.0

    def value(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.maximum(1 - targets * decisions, 0) ** 2 / 2

    def slope(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -targets * np.maximum(1 - targets * decisions, 0)

    def bend(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 1.0 * (targets * decisions < 1)


@dataclass(frozen=True)
class Logistic:
    """The negative log-likelihood of logistic regression."""

    curvature = 0.25

    def value(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, -targets * decisions)

    def slope(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -targets * expit(-targets * decisions)

    def bend(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.maximum(expit(decisions) * expit(-decisions), 1e-10)


SmoothLoss = Squared | Hinge | Logistic
LEAST_SQUARES = Squared()
CLASS_LOSSES: dict[str, SmoothLoss] = {
    "squared": LEAST_SQUARES,
    "hinge": Hinge(),
    "logistic": Logistic(),
}
# Continuous targets are standardised, so the margin is a tenth of their standard deviation.
VALUE_LOSSES: dict[str, SmoothLoss] = {"squared": LEAST_SQUARES, "insensitive": Squared(0.1)}
