"""A decoder that is quick enough to be cross-validated anew for every shuffle of the labels.

Holding one decoder's predictions fixed and shuffling the test labels would be quicker still,
and wrong: each fold's test labels train the other folds, which widens the true distribution.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from bidsapp.methods.decoding.features import pool, standardise
from bidsapp.methods.decoding.kernels import centred_gram
from bidsapp.methods.decoding.scheme import without_covariates
from bidsapp.methods.decoding.targets import Classes, Targets
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.rena import rena
from bidsapp.numerics.splits import Fold

N_CLUSTERS = 2000
N_SELECTED = 20
BATCH_VALUES = 2**21


@dataclass(frozen=True)
class QuickDecoder:
    """Two ridge regressions: on all features, and on the few clusters that fit the labels best.

    What it holds is computed without the labels, and so serves every shuffle.
    """

    gram: np.ndarray
    clusters: np.ndarray
    """Of shape (n_samples, n_clusters)."""
    covariates: np.ndarray | None

    @classmethod
    def prepare(cls, X: np.ndarray, domain: Domain | None, covariates: np.ndarray | None) -> Self:
        columns, _, factors = standardise(X)
        gram = (columns.T @ columns).astype(float)
        if len(columns) <= N_CLUSTERS:
            clusters = columns
        elif domain is not None and domain.has_geometry:
            clusters, _ = pool(columns, rena(columns.T, domain.edges, N_CLUSTERS))
        else:
            most_variable = np.argsort(np.where(factors, factors, np.inf))
            clusters = columns[most_variable[:N_CLUSTERS]]
        return cls(gram, clusters.T, covariates)

    def predict(self, targets: Targets, shuffles: np.ndarray, fold: Fold) -> np.ndarray:
        """Both models' predictions, of shape (2, n_shuffles, n_test)."""
        train, test = fold
        coded = targets.coded().astype(np.float32)
        hat = self._hat(fold)
        clusters = without_covariates(self.clusters, self.covariates, train)
        clusters = clusters - clusters[train].mean(axis=0)
        clusters /= np.sqrt(np.sum(clusters[train] ** 2, axis=0)) + np.float32(1e-6)
        known, unknown = clusters[train].T.copy(), clusters[test].T.copy()
        size = max(coded.shape[1] * len(known), N_SELECTED * len(train))
        parts = []
        for batch in chunks(len(shuffles), max(1, BATCH_VALUES // size)):
            labels = coded[shuffles[batch][:, train]].transpose(0, 2, 1)
            flat = labels.reshape(-1, len(train))
            dense = (flat @ hat).reshape(*labels.shape[:2], -1)
            effects = (flat @ known.T).reshape(*labels.shape[:2], -1)
            decisions = np.stack([dense, _selected_ridge(effects, known, unknown)])
            parts.append(_read(targets, decisions))
        return np.concatenate(parts, axis=1)

    def _hat(self, fold: Fold) -> np.ndarray:
        """The matrix that takes training labels to test decisions."""
        (train, test), gram = fold, self.gram
        for _ in range(2):
            gram = without_covariates(gram, self.covariates, train).T
        gram = centred_gram(gram, train)
        penalty = np.trace(gram[train]) / len(train) or 1.0
        system = gram[train] + penalty * np.eye(len(train))
        return linalg.solve(system, gram[test].T, assume_a="pos").astype(np.float32)


def _selected_ridge(effects: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Decisions (n_shuffles, n_maps, n_test) from effects (n_shuffles, n_maps, n_clusters)."""
    count = min(N_SELECTED, len(known))
    strength = np.einsum("bmq,bmq->bq", effects, effects)
    best = np.argpartition(strength, -count, axis=1)[:, -count:]
    design = known[best]
    systems = design @ design.transpose(0, 2, 1) + np.eye(count, dtype=np.float32)
    sides = np.take_along_axis(effects, best[:, None], axis=2).transpose(0, 2, 1)
    return np.linalg.solve(systems, sides).transpose(0, 2, 1) @ unknown[best]


def _read(targets: Targets, decisions: np.ndarray) -> np.ndarray:
    if not isinstance(targets, Classes):
        return decisions[..., 0, :]
    chosen = decisions.argmax(axis=-2) if decisions.shape[-2] > 1 else decisions[..., 0, :] > 0
    return chosen.astype(np.int32)
