"""Reverse inference: whether a map shows that a term was involved, in a study never seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.utils.validation import check_array

from bidsapp.methods.multistudy.base import class_means, per_sample, standardised
from bidsapp.numerics.fanout import RandomState
from bidsapp.numerics.significance import fdr_adjust, permutation_p, z_to_p


@dataclass(frozen=True, eq=False)
class ReverseInference:
    weights: np.ndarray
    """Terms × features, from all studies."""
    scores: pd.DataFrame
    """A row for each term. The score is NaN unless two studies have it and two lack it."""


def reverse_inference(
    X: ArrayLike,
    conditions: ArrayLike,
    present: ArrayLike,
    studies: ArrayLike,
    n_permutations: int = 999,
    random_state: RandomState = 0,
) -> ReverseInference:
    """A class-balanced linear classifier for each term, validated on left-out studies.

    Each is a shrunk linear discriminant: a ridge regression in which every condition weighs
    the same, with its threshold halfway between the two classes. That is linear in the labels,
    so the permutation test refits it exactly. Labels are shuffled among a study's conditions,
    and among the studies in which they do not vary.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The subjects' maps or loadings, in comparable units.
    conditions : array-like of shape (n_samples,)
        The row of ``present`` to which each sample belongs.
    present : array-like of shape (n_conditions, n_terms)
    studies : array-like of shape (n_conditions,)
    """
    features, terms = check_array(X, dtype=float), check_array(present, dtype=float)
    codes = per_sample(conditions, "conditions", np.empty(len(features)))
    owners = per_sample(studies, "studies", np.empty(len(terms)))
    if not np.array_equal(np.unique(codes), np.arange(len(terms))):
        raise ValueError(f"conditions must hold each number from 0 to {len(terms) - 1}.")
    rng, members = np.random.default_rng(random_state), [owners == s for s in np.unique(owners)]
    folds = [_LeftOut(features, codes, own) for own in members if not own.all()]
    rows = []
    for term in terms.T:
        labels = np.column_stack([term, _shuffled(term, members, n_permutations, rng)])
        hits, tested = sum(
            (fold.tally(labels) for fold in folds), np.zeros((2, 2, labels.shape[1]))
        )
        with np.errstate(invalid="ignore"):
            accuracy, *null = np.mean(hits / tested, axis=0)
        # A shuffle that cannot be scored counts against the term.
        p_value = permutation_p(np.sum(~(np.array(null) < accuracy - 1e-12)), n_permutations)
        rows.append(
            {
                "studies": sum(term[own].any() for own in members),
                "conditions": int(term.sum()),
                "balanced_accuracy": accuracy,
                "chance": 0.5,
                "p_value": np.nan if np.isnan(accuracy) else p_value,
            }
        )
    return ReverseInference((_smoother(features, codes) @ terms).T, pd.DataFrame(rows))


def _smoother(features: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The matrix (features, conditions) that turns the conditions' labels into weights."""
    scaled, _, factor = standardised(features, codes)
    means = class_means(scaled, codes)
    scaled -= means.mean(axis=0)
    scaled /= np.sqrt(len(means) * np.bincount(codes)[codes])[:, None]
    # The penalty equals the variance of the noise in each feature.
    penalised = scaled.T @ scaled + np.eye(scaled.shape[1])
    sides = (means - means.mean(axis=0)).T / len(means)
    return factor[:, None] * linalg.solve(penalised, sides, assume_a="pos")


class _LeftOut:
    """One study's decisions, as a linear function of the other studies' labels."""

    def __init__(self, features: np.ndarray, codes: np.ndarray, own: np.ndarray) -> None:
        test = own[codes]
        self.own, self.codes = own, codes[test]
        self.shares = 1 / np.bincount(codes)[self.codes]
        smoother = _smoother(features[~test], codes[~test])
        self.trained = class_means(features[~test], codes[~test]) @ smoother
        self.tested = features[test] @ smoother

    def tally(self, labels: np.ndarray) -> np.ndarray:
        """Conditions got right and conditions tested, by class, for each column of labels."""
        known = labels[~self.own]
        fitted, sides = self.trained @ known, np.array([known, 1 - known])
        counts = sides.sum(axis=1)
        threshold = np.mean(np.sum(sides * fitted, axis=1) / counts.clip(1), axis=0)
        said, truth = self.tested @ known > threshold, labels[self.codes] > 0
        found = [[said & truth, ~said & ~truth], [truth, ~truth]]
        return np.array([[self.shares @ part for part in row] for row in found]) * counts.all(
            axis=0
        )


def _shuffled(
    term: np.ndarray, members: list[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    labels = np.tile(term[:, None], count)
    for own in members:
        labels[own] = rng.permuted(labels[own], axis=0)
    if uniform := [own for own in members if not np.ptp(term[own])]:
        exchanged = rng.permuted(np.array([labels[own][0] for own in uniform]), axis=0)
        for own, values in zip(uniform, exchanged, strict=True):
            labels[own] = values
    return labels


def overlap(
    z: np.ndarray, weights: np.ndarray | None, rate: float = 0.05, share: float = 0.05
) -> np.ndarray:
    """1 where only forward inference finds a term, 2 for only reverse inference, 3 for both.

    The first is ``z`` at a false discovery ``rate``, one-sided; the second is the highest
    ``share`` of the positive ``weights``, or nothing for a classifier that was not validated.
    """
    found = 1 * (fdr_adjust(z_to_p(z, two_sided=False)) <= rate)
    if weights is None:
        return found
    return found + 2 * ((weights >= np.quantile(weights, 1 - share)) & (weights > 0))
