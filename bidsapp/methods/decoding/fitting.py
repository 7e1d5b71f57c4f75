"""Fitting a decoder to the training samples of an outer fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from bidsapp.methods.decoding.base import Decoder
from bidsapp.methods.decoding.covariates import Covariates, without_covariates
from bidsapp.methods.decoding.scheme import Scheme
from bidsapp.numerics.splits import Fold, group_averaging


@dataclass(frozen=True)
class Fitting:
    """All that fitting a fold needs but the labels."""

    decoder: Decoder
    data: np.ndarray
    groups: np.ndarray
    covariates: Covariates | None
    ranks: np.ndarray

    def fit(self, labels: np.ndarray, fold: Fold | None) -> Any:
        """A fold's predictions and whether it converged; without one, the model of all samples."""
        train = np.arange(len(labels)) if fold is None else fold[0]
        train = train[np.argsort(self.ranks[train])]
        data = without_covariates(self.data, self.covariates, train)
        model = clone(self.decoder).fit(data[train], labels[train], self.groups[train])
        return model if fold is None else (model.predict(data[fold[1]]), model.converged_)

    def predict(self, scheme: Scheme, labels: np.ndarray) -> np.ndarray:
        return scheme.in_order([self.fit(labels, fold)[0] for fold in scheme.folds])

    def group_means(self, values: np.ndarray) -> np.ndarray:
        return group_averaging(self.groups, values.dtype) @ values
