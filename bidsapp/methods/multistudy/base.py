"""What decoders of several studies share: each ends as one linear map for each study."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bidsapp.methods.base import Estimator

STEADYING = 2
"""The whole variance counts as this many samples in the estimate of that within classes."""
Linear = tuple[np.ndarray, np.ndarray]
"""Weights (features, classes) and intercepts."""


@dataclass(frozen=True, eq=False)
class Study:
    """One study's standardised training samples."""

    X: np.ndarray
    codes: np.ndarray
    groups: np.ndarray

    @property
    def indicators(self) -> np.ndarray:
        return np.eye(self.codes.max() + 1)[self.codes]

    @property
    def shares(self) -> np.ndarray:
        """Sample weights that sum to one, and to the same in each class."""
        counts = np.bincount(self.codes)
        return 1 / (len(counts) * counts[self.codes])


def per_sample(values: ArrayLike | None, name: str, default: np.ndarray) -> np.ndarray:
    """One value for each sample, checked against the length of ``default``."""
    if values is not None and np.shape(values) != default.shape:
        raise ValueError(f"{name} has shape {np.shape(values)}, for {len(default)} samples.")
    return default if values is None else np.asarray(values)


def class_means(X: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.DataFrame(X).groupby(codes).mean().to_numpy()


def standardised(X: np.ndarray, codes: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """The columns centred and scaled, their means, and what multiplied them.

    With the ``codes`` of classes, the unit is the deviation within a class: the whole
    deviation would scale down just those columns that tell the classes apart.
    """
    mean, variance = X.mean(axis=0), X.var(axis=0)
    if codes is not None:
        centres = class_means(X, codes)
        squares = np.sum((X - centres[np.unique(codes, return_inverse=True)[1]]) ** 2, axis=0)
        variance = (squares + STEADYING * variance) / (len(X) - len(centres) + STEADYING)
    factor = 1 / np.sqrt(np.where(np.ptp(X, axis=0) > 0, variance, np.inf))
    return (X - mean) * factor, mean, factor


class StudyDecoder(ClassifierMixin, Estimator):
    """Tells apart the classes within each study. A subclass gives ``_solve``.

    Attributes
    ----------
    study_classes_ : dict
        The classes of each study, by its name; without ``studies``, the name is 0.
    coef_ : dict of ndarray of shape (n_classes, n_features)
        Each study's weights on the features as given. They sum to zero over the classes.
    intercept_ : dict of ndarray of shape (n_classes,)
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        studies: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        unlabelled: ArrayLike | None = None,
    ) -> Self:
        """Learn from the samples of all studies, which are standardised within each study.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The same label in two studies names two different classes.
        studies, groups : array-like of shape (n_samples,), optional
            The study and the subject of each sample.
        unlabelled : array-like of shape (n_unlabelled, n_features), optional
            Further samples, such as resting volumes, for a decoder that can use them.
        """
        self.check_parameters()
        features, labels = validate_data(self, X, y, dtype=float)
        check_classification_targets(labels)
        owners = per_sample(studies, "studies", np.zeros(len(labels), int))
        subjects = per_sample(groups, "groups", np.arange(len(labels)))
        if unlabelled is not None:
            unlabelled = standardised(validate_data(self, unlabelled, dtype=float, reset=False))[0]
        self.classes_, self.study_classes_ = np.unique(labels), {}
        parts, scalings = [], []
        for name in np.unique(owners).tolist():
            rows = owners == name
            self.study_classes_[name], codes = np.unique(labels[rows], return_inverse=True)
            if not codes.any():
                raise ValueError(f"The study {name!r} has one class, and needs at least two.")
            scaled, *scaling = standardised(features[rows], codes)
            parts.append(Study(scaled, codes, subjects[rows]))
            scalings.append(scaling)
        self.coef_, self.intercept_ = {}, {}
        solved = zip(self.study_classes_, self._solve(parts, unlabelled), scalings, strict=True)
        for name, (weights, intercepts), (mean, factor) in solved:
            self.coef_[name] = (weights.T - weights.mean(axis=1)) * factor
            self.intercept_[name] = intercepts - intercepts.mean() - self.coef_[name] @ mean
        return self

    def _solve(self, studies: list[Study], unlabelled: np.ndarray | None) -> list[Linear]:
        raise NotImplementedError

    def predict(self, X: ArrayLike, studies: ArrayLike | None = None) -> np.ndarray:
        """For each sample, the likeliest class of its own study."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=float, reset=False)
        if studies is None and len(self.coef_) > 1:
            raise ValueError("The decoder knows several studies: give the study of each sample.")
        owners = per_sample(studies, "studies", np.full(len(features), next(iter(self.coef_))))
        predictions = np.empty(len(features), self.classes_.dtype)
        for name in np.unique(owners).tolist():
            if name not in self.coef_:
                raise ValueError(f"The decoder was not fitted on the study {name!r}.")
            decisions = features[owners == name] @ self.coef_[name].T + self.intercept_[name]
            predictions[owners == name] = self.study_classes_[name][decisions.argmax(axis=1)]
        return predictions
