"""Predicting a target from connectomes, with everything learned inside the folds."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from bidsapp.methods.base import Estimator
from bidsapp.methods.connectivity import design
from bidsapp.methods.connectivity.group import GroupEstimator, Inductive, Subjects, map_subjects
from bidsapp.methods.connectivity.separate import Separately
from bidsapp.methods.connectivity.series import LazyMap
from bidsapp.methods.connectivity.shrinkage import PopulationShrinkage
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.flipping import FreeRows, flipped_scores, ridge_hat
from bidsapp.numerics.noise import noise_variances
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.ridge import fit_ridge
from bidsapp.numerics.significance import permutation_p
from bidsapp.numerics.splits import Fold, balanced_folds

# Relative to the subjects' mean squared distance from their centre.
PENALTIES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)
MIN_SUBJECTS = 10


class ConnectomePrediction(Estimator):
    """The cross-validated score of a ridge model on tangent-space connectomes.

    The population prior, the tangent space, the covariates' effects and the penalty all come
    from each fold's training subjects. Text or two values are classified; numbers are regressed.

    Parameters
    ----------
    estimator : GroupEstimator, optional
        Gives the covariances; `PopulationShrinkage` by default. One that has no ``transform``
        cannot leave subjects out: it is fitted once to all series, and never sees the target.
    n_folds, n_permutations : int
    random_state : int, optional

    Attributes
    ----------
    predictions_, folds_ : ndarray of shape (n_subjects,)
        Each subject's held-out prediction and fold.
    metric_ : str
        ``"balanced_accuracy"`` or ``"r2"``, the latter against the training subjects' mean.
    score_, chance_, pvalue_ : float
        The p-value comes from shuffling the target within folds and fitting again. With
        covariates it comes from flipping the signs of what they leave of the connectomes.
    tested_score_ : float
        What the p-value tests: ``score_``, or with covariates a held-out partial correlation.
    null_scores_ : ndarray of shape (n_permutations,)
        The tested score of each shuffle or flip.
    """

    parameter_ranges: ClassVar[dict[str, Any]] = {
        "n_folds": Interval(2, integer=True),
        "n_permutations": Interval(1, integer=True),
    }

    def __init__(
        self,
        estimator: GroupEstimator | None = None,
        n_folds: int = 5,
        n_permutations: int = 999,
        random_state: RandomState = 0,
    ) -> None:
        self.estimator = estimator
        self.n_folds = n_folds
        self.n_permutations = n_permutations
        self.random_state = random_state

    def fit(
        self,
        subjects: Subjects,
        target: ArrayLike,
        covariates: ArrayLike | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Score volumes-by-regions arrays, one for each subject, against a target."""
        self.check_parameters()
        values = design.check_target(target, len(subjects))
        if reason := too_few_subjects(values):
            raise ValueError(f"Prediction needs {reason}.")
        nuisance = design.covariate_columns(covariates, len(values))
        groups = design.levels(values)
        coded = values.astype(float) if groups is None else np.searchsorted(groups, values)
        rng = np.random.default_rng(self.random_state)
        folds = balanced_folds(np.arange(len(values)), coded, self.n_folds, rng)
        # Column 0 is the true target. Features never see it, so all columns share them.
        adjusted = nuisance.shape[1] > 1
        targets = np.tile(coded[:, None], 1 if adjusted else self.n_permutations + 1)
        for _, test in folds:
            targets[test, 1:] = rng.permuted(targets[test, 1:], axis=0)

        predicted, baseline = np.empty_like(targets), np.empty(len(values))
        self.folds_, pooled = np.empty(len(values), int), np.zeros((len(values), len(values)))
        for number, gram in enumerate(self._grams(subjects, folds, mapper)):
            train, test = fold = folds[number]
            features = _coordinates(gram, nuisance, train)
            predict = _regress if groups is None else _classify
            predicted[test], baseline[test] = predict(features, targets, fold), coded[train].mean()
            self.folds_[test] = number
            pooled += gram

        if groups is None:
            scores = 1 - np.sum((predicted - targets) ** 2, 0) / np.sum((coded - baseline) ** 2)
            self.metric_, self.chance_, self.predictions_ = "r2", 0.0, predicted[:, 0]
        else:
            scores = np.sum((predicted == targets) / np.bincount(coded)[targets], 0) / len(groups)
            self.metric_, self.chance_ = "balanced_accuracy", 1 / len(groups)
            self.predictions_ = groups[predicted[:, 0]]
        self.score_ = float(scores[0])
        if adjusted:
            columns = coded[:, None] if groups is None else values[:, None] == groups
            scores = self._flip(pooled, nuisance, columns.astype(float), rng)
        self.tested_score_, self.null_scores_ = float(scores[0]), scores[1:]
        reached = np.sum(self.null_scores_ >= self.tested_score_ - 1e-9)
        self.pvalue_ = float(permutation_p(reached, self.n_permutations))
        return self

    def _flip(
        self, gram: np.ndarray, nuisance: np.ndarray, columns: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A ridge model's held-out partial correlation with the target, then that of each flip."""
        rows = FreeRows.find(gram, nuisance)
        # A connectome that varies little may only have been shrunk more, for want of volumes.
        targets = rows.targets(columns, rows.signs(self.n_permutations, rng), weighted=False)
        gram, folds = rows.gram(gram), rows.folds(self.folds_)
        guesses = [targets[..., fold[0]] @ ridge_hat(gram[:, fold[0]], fold) for fold in folds]
        return flipped_scores(targets, folds, guesses)

    def _grams(self, subjects: Subjects, folds: list[Fold], mapper: Mapper) -> Iterator[np.ndarray]:
        """For each fold, the inner products of all subjects' tangent vectors."""
        estimator = PopulationShrinkage() if self.estimator is None else clone(self.estimator)
        if isinstance(estimator, Inductive) and not isinstance(estimator, Separately):
            yield from (_held_out_gram(estimator, subjects, fold, mapper) for fold in folds)
        else:
            covariances = list(estimator.fit_transform(subjects, mapper=mapper))
            yield from (_tangent_gram(covariances, train, mapper) for train, _ in folds)


def too_few_subjects(target: np.ndarray) -> str | None:
    """What a prediction of this target lacks, if anything."""
    if len(target) < MIN_SUBJECTS:
        return f"at least {MIN_SUBJECTS} subjects"
    if design.levels(target) is not None and np.unique(target, return_counts=True)[1].min() < 3:
        return "at least 3 subjects in each group"
    return None


def _held_out_gram(
    estimator: Inductive, subjects: Subjects, fold: Fold, mapper: Mapper
) -> np.ndarray:
    train, test = (LazyMap(subjects.__getitem__, rows.tolist()) for rows in fold)
    estimates = list(estimator.fit_transform(train, mapper=mapper))
    estimates += list(estimator.transform(test, mapper=mapper))
    in_order = [estimates[at] for at in np.argsort(np.concatenate(fold))]
    return _tangent_gram(in_order, fold[0], mapper)


def _tangent_gram(covariances: list[np.ndarray], train: np.ndarray, mapper: Mapper) -> np.ndarray:
    """Inner products of correlations in the tangent space at the training subjects' mean."""
    total = sum(spd.unit_diagonal(covariances[index]) for index in train)
    embed = partial(_tangent_vector, spd.power(np.asarray(total) / len(train), -0.5))
    vectors = map_subjects(embed, covariances, len(covariances), mapper)
    return vectors @ vectors.T


def _tangent_vector(whitening: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return spd.tangent_vectors(whitening, [spd.unit_diagonal(covariance)])[0]


def _coordinates(gram: np.ndarray, nuisance: np.ndarray, train: np.ndarray) -> np.ndarray:
    """As few columns as subjects, with these inner products, less what covariates explain."""
    values, vectors = np.linalg.eigh(gram)
    points = vectors * np.sqrt(np.maximum(values, 0))
    weights = np.ones((len(train), 1))
    if nuisance.shape[1] > 1:
        # An unweighted fit leaves a trace of the covariates in noisy subjects, which predicts.
        weights[:, 0] = noise_variances(gram[np.ix_(train, train)], nuisance[train]) ** -0.5
    points -= nuisance @ np.linalg.lstsq(weights * nuisance[train], weights * points[train])[0]
    return points / np.sqrt(np.mean(np.sum(points[train] ** 2, axis=1)) + 1e-300)


def _regress(features: np.ndarray, targets: np.ndarray, fold: Fold) -> np.ndarray:
    train, test = fold
    coefficients, intercept, _ = fit_ridge(features[train], targets[train], PENALTIES)
    return features[test] @ coefficients + intercept


def _classify(features: np.ndarray, targets: np.ndarray, fold: Fold) -> np.ndarray:
    evidence = []
    for code in range(targets.max() + 1):
        member = (targets == code).astype(float)
        share = member[fold[0]].mean(axis=0)
        # Dividing by the group's share favours no group, as balanced accuracy requires.
        evidence.append(_regress(features, member, fold) / share)
    return np.argmax(evidence, axis=0)
