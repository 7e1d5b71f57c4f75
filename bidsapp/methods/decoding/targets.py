"""What is decoded, classes or values: how it is coded, scored, and read off decision values.

Decision values here are w·(x − x̄) about the training mean, one column for each weight map.
"""

import numpy as np
from scipy.special import log_softmax
from sklearn.utils.multiclass import type_of_target

from bidsapp.methods.decoding.losses import LEAST_SQUARES, SmoothLoss


class Classes:
    """Class labels. Two classes make one problem, and more make one for each against the rest.

    Every class counts the same, however many samples it has.
    """

    def __init__(self, y: np.ndarray) -> None:
        if (kind := type_of_target(y, "y")) not in ("binary", "multiclass"):
            raise ValueError(f"Unknown label type: {kind}. For a continuous y, use a regressor.")
        self.names, self.values = np.unique(y, return_inverse=True)
        if len(self.names) < 2:
            raise ValueError("Decoding needs at least two classes; y has one class only.")
        self.signs = 2.0 * np.equal.outer(self.values, np.arange(len(self.names))) - 1
        if len(self.names) == 2:
            self.signs = self.signs[:, 1:]

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Sample weights of mean one that give each class the same total."""
        weights = 1 / np.bincount(self.values[rows])[self.values[rows]]
        return weights / weights.mean()

    def coded(self) -> np.ndarray:
        """Least-squares targets for all samples, a column for each problem."""
        return self.problems(np.arange(len(self.values)), LEAST_SQUARES)[0]

    def problems(self, rows: np.ndarray, loss: SmoothLoss) -> tuple[np.ndarray, np.ndarray]:
        """The targets of each problem on these rows, and the sample weights."""
        if loss != LEAST_SQUARES:
            return self.signs[rows], self.weights(rows)
        # Sample weights do nothing to a fit that is close to exact. Scaled targets do.
        members = self.signs[rows] if self.signs.shape[1] == 1 else self.signs[rows] > 0
        targets = members * self.weights(rows)[:, None]
        return targets - targets.mean(axis=0), np.ones(len(rows))

    def directions(self, rows: np.ndarray) -> np.ndarray:
        """Orthonormal vectors over these rows that span the labels and the constant."""
        members = np.equal.outer(self.values[rows], np.unique(self.values[rows]))
        return members / np.sqrt(members.sum(axis=0))

    def agreement(self, decisions: np.ndarray, rows: np.ndarray) -> float:
        """The cosine between decisions and labels: finer than accuracy, and free of scale."""
        signs, weights = self.signs[rows], self.weights(rows)[:, None]
        if signs.shape[1] > 1:
            decisions = decisions - decisions.mean(axis=1, keepdims=True)
            signs = signs - signs.mean(axis=1, keepdims=True)
        norms = np.sum(weights * decisions**2) * np.sum(weights * signs**2)
        return float(np.sum(weights * decisions * signs) / np.sqrt(norms)) if norms else -1.0

    def explained(self, decisions: np.ndarray, rows: np.ndarray) -> float:
        """The share of the deviance that log-odds explain. A nearly empty map scores low."""
        odds = decisions + self.offsets(decisions, rows)
        if odds.shape[1] == 1:
            odds = odds * [0, 1]
        own = log_softmax(odds, axis=1)[np.arange(len(rows)), self.values[rows]]
        return 1 + float(np.mean(self.weights(rows) * own) / np.log(len(self.names)))

    def gain(self, decisions: np.ndarray) -> float:
        """The factor that gives a model an equal say in an ensemble, whatever its penalty."""
        return 1 / (float(decisions.std()) or 1.0)

    def offsets(self, held_out: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """What to add to the decisions so that they centre on the mean of the class means.

        Training decisions cannot tell: they are fitted almost exactly, whereas new samples
        fall near the mean of all samples, and so on the side of the commonest class.
        """
        return (1 - self.weights(rows)) @ held_out / len(rows)


class Values:
    """A continuous target, which the solvers see standardised."""

    def __init__(self, y: np.ndarray) -> None:
        y = np.asarray(y, float)
        self.mean, self.scale = float(y.mean()), float(y.std())
        if not np.ptp(y):
            raise ValueError("The target is the same in every sample: there is nothing to decode.")
        self.values = (y - self.mean) / self.scale

    def coded(self) -> np.ndarray:
        return self.values[:, None]

    def problems(self, rows: np.ndarray, loss: SmoothLoss) -> tuple[np.ndarray, np.ndarray]:
        return self.values[rows, None] - self.values[rows].mean(), np.ones(len(rows))

    def directions(self, rows: np.ndarray) -> np.ndarray:
        return np.linalg.qr(np.c_[np.ones(len(rows)), self.values[rows]])[0]

    def agreement(self, decisions: np.ndarray, rows: np.ndarray) -> float:
        """The share of the target's variance that the decisions explain."""
        return 1 - float(np.mean((self.values[rows] - decisions[:, 0]) ** 2))

    explained = agreement

    def gain(self, decisions: np.ndarray) -> float:
        return 1.0

    def offsets(self, held_out: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.zeros(1)


Targets = Classes | Values
