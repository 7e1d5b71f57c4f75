"""Scores of held-out predictions. Samples are on the last axis, so many sets score at once."""

import numpy as np


def balanced_accuracy(truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The mean recall of the classes that occur in ``truth``."""
    hits = truth == predictions
    members = (truth == name for name in np.unique(truth))
    return np.mean([(hits & own).sum(axis=-1) / own.sum(axis=-1) for own in members], axis=0)


def correlation(truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The mean of the folds' Pearson's r, by degrees of freedom; 0 where a side does not vary.

    One r over all folds would be negative for pure noise, as the intercept and the scale of
    each fold's predictions depend on the targets of the others.
    """
    total: np.ndarray = np.zeros(())
    for fold in (names := np.unique(folds)):
        first, second = (_direction(values[..., folds == fold]) for values in (truth, predictions))
        total = total + (first.shape[-1] - 1) * np.sum(first * second, axis=-1)
    return total / max(len(folds) - len(names), 1)


def _direction(values: np.ndarray) -> np.ndarray:
    # Less one of its values, a constant is exactly zero.
    centred = values.astype(float) - values[..., :1]
    centred -= centred.mean(axis=-1, keepdims=True)
    norms = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.where(norms, norms, np.inf)
