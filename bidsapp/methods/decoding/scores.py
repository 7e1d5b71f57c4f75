"""Scores of held-out predictions. Samples are on the last axis, so many sets score at once."""

import numpy as np


def balanced_accuracy(truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The mean recall of the classes that occur in ``truth``."""
    hits = truth == predictions
    members = (truth == name for name in np.unique(truth))
    return np.mean([(hits & own).sum(axis=-1) / own.sum(axis=-1) for own in members], axis=0)


def correlation(truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Pearson's r about the means of each fold; 0 where either side does not vary.

    Across folds, each model's intercept is low just where the held-out targets are high,
    which would give pure noise a negative correlation.
    """
    first, second = _centred(truth, folds), _centred(predictions, folds)
    norms = np.sqrt(np.sum(first**2, axis=-1) * np.sum(second**2, axis=-1))
    return np.sum(first * second, axis=-1) / np.where(norms, norms, np.inf)


def _centred(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    centred = np.array(values, float)
    for fold in np.unique(folds):
        # Less one of its values, a constant part is exactly zero.
        part = centred[..., folds == fold]
        part -= part[..., :1].copy()
        centred[..., folds == fold] = part - part.mean(axis=-1, keepdims=True)
    return centred
