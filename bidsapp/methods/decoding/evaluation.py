"""Scoring a decoder on runs or subjects that played no part in fitting or tuning it."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.linalg import matrix_rank
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import confusion_matrix
from sklearn.utils.validation import check_X_y

from bidsapp.methods.decoding.base import FLOATS, Decoder
from bidsapp.methods.decoding.covariates import Covariates
from bidsapp.methods.decoding.fitting import Fitting
from bidsapp.methods.decoding.permutation import PermutationTest, Validation, permutation_test
from bidsapp.methods.decoding.scheme import Scheme, fold_numbers, plan_scheme
from bidsapp.methods.decoding.scores import balanced_accuracy, correlation
from bidsapp.methods.decoding.targets import Classes, Targets
from bidsapp.numerics.fanout import Mapper, RandomState, spawn_seeds
from bidsapp.numerics.ranges import Interval, check_range
from bidsapp.numerics.splits import Fold, TooFewSamples

FEWEST_TRAINING_SAMPLES = 3


@dataclass(frozen=True, eq=False)
class CrossDecoding:
    """What :func:`cross_decode` finds.

    Attributes
    ----------
    score, chance : float
        Over all held-out samples: the balanced accuracy for classes, and for values the
        mean of the folds' correlations.
    fold_scores : DataFrame
        A row for each outer fold.
    predictions, folds : ndarray of shape (n_samples,)
        Each sample's held-out prediction, and the number of the fold that made it.
    confusion : DataFrame or None
        For classes, counts with the true class in rows and the predicted one in columns.
    test : PermutationTest or None
        With ``p_value``.
    model : Decoder
        Fitted to all samples, for its weights.
    covariates : Covariates or None
        With the weight of each sample in the fits to them.
    """

    score: float
    chance: float
    fold_scores: pd.DataFrame
    predictions: np.ndarray
    folds: np.ndarray
    confusion: pd.DataFrame | None
    test: PermutationTest | None
    model: Decoder
    covariates: Covariates | None = None


def cross_decode(
    decoder: Decoder,
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    times: ArrayLike | None = None,
    gap: float = 20.0,
    covariates: ArrayLike | None = None,
    max_folds: int = 20,
    n_permutations: int = 999,
    refit: bool = False,
    random_state: RandomState = 0,
    mapper: Mapper = map,
) -> CrossDecoding:
    """Score a decoder by nested cross-validation, and test the labels by permutation.

    Parameters
    ----------
    decoder : one of this package's classifiers or regressors
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,), optional
        The run or subject of each sample. Each is left out in turn, and labels are shuffled
        within it. Where each has one label, balanced sets of groups are left out, and whole
        groups are shuffled within these. Without groups, samples count as independent.
    times : array-like of shape (n_samples,), optional
        Needed for a single group, which is cut into five contiguous blocks. If successive
        labels are alike, the test rotates them in time in place of shuffling them.
    gap : float, default=20
        Samples this close in time to a held-out block are not trained on.
    covariates : array-like of shape (n_samples, n_covariates), optional
        Numbers that are regressed out of ``X``, by a fit to each fold's training samples in
        which noisy ones weigh less. Where each group has one label, the test then flips the signs
        of what they leave of the maps. Elsewhere it shuffles, and is then only approximate.
    max_folds : int, default=20
        With more groups than this, several are left out at a time.
    n_permutations : int, default=999
        The whole cross-validation is repeated for each shuffle; 0 gives no test.
    refit : bool, default=False
        Whether the test repeats ``decoder`` itself, at ``n_permutations`` times the cost.
        Otherwise it scores the true and the shuffled labels alike by the better of two quick
        ridge decoders. Both test whether the data carry the labels.
    random_state : int, Generator or None, default=0
    mapper : callable
        Runs the folds and the shuffles, like the built-in ``map``.
    """
    check_range("max_folds", max_folds, Interval(2, integer=True))
    check_range("n_permutations", n_permutations, Interval(0, integer=True))
    data, labels = check_X_y(X, y, dtype=FLOATS)
    count, targets = len(labels), decoder.coding(labels)
    groups = np.arange(count) if groups is None else _one_each("groups", groups, count)
    numbers = np.unique(groups, return_inverse=True)[1]
    when = None if times is None else _one_each("times", times, count)
    nuisance = None
    if covariates is not None:
        nuisance = _one_each("covariates", covariates, count).astype(float).reshape(count, -1)
        if not np.isfinite(nuisance).all():
            raise ValueError("The covariates contain NaN or infinity.")
    split_seed, shuffle_seed = spawn_seeds(random_state, 2)
    classes = isinstance(targets, Classes)
    scheme = plan_scheme(targets.values, classes, numbers, when, gap, max_folds, split_seed)
    _check_folds(scheme, targets, nuisance)

    # Inner folds cut a single group into blocks by position, so it is put in order of time.
    order = np.arange(count) if when is None else np.lexsort((when, numbers))
    weighted = None if nuisance is None else Covariates.weighted(nuisance, data)
    fitting = Fitting(decoder, data, numbers, weighted, np.argsort(order))
    *fits, model = mapper(partial(fitting.fit, labels), [*scheme.folds, None])
    if unconverged := sum(not converged for _, converged in fits):
        message = f"The decoder did not converge in {unconverged} of {len(fits)} folds."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    predictions, folds = scheme.in_order([own for own, _ in fits]), fold_numbers(scheme.folds)
    scorer: Any = balanced_accuracy if classes else partial(correlation, folds=folds)
    score, test = float(scorer(labels, predictions)), None
    if n_permutations:
        if when is not None:
            scheme = scheme.keeping_order(targets.coded(), when)
        validation = Validation(fitting, scheme, labels, targets, scorer, score if refit else None)
        test = permutation_test(validation, n_permutations, shuffle_seed, mapper)
    table = pd.DataFrame([_fold_row(classes, labels, predictions, fold) for fold in scheme.folds])
    chance, confusion = 0.0, None
    if isinstance(targets, Classes):
        counts = confusion_matrix(labels, predictions, labels=targets.names)
        chance, confusion = 1 / len(counts), pd.DataFrame(counts, targets.names, targets.names)
    return CrossDecoding(score, chance, table, predictions, folds, confusion, test, model, weighted)


def _one_each(name: str, values: ArrayLike, count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape[:1] != (count,) or array.ndim > (2 if name == "covariates" else 1):
        raise ValueError(f"{name} has shape {array.shape}, for {count} samples.")
    return array


def _check_folds(scheme: Scheme, targets: Targets, covariates: np.ndarray | None) -> None:
    for train, _ in scheme.folds:
        if len(train) < FEWEST_TRAINING_SAMPLES or not np.ptp(targets.values[train]):
            raise TooFewSamples(
                f"A fold leaves {len(train)} samples to learn from, which must be at least "
                f"{FEWEST_TRAINING_SAMPLES} and differ in their labels."
            )
        rank = 0 if covariates is None else matrix_rank(covariates[train] - covariates[train[0]])
        if len(train) - rank < FEWEST_TRAINING_SAMPLES:
            raise TooFewSamples(
                f"The covariates use {rank} degrees of freedom of a fold's {len(train)} training "
                "samples: give fewer covariates, or ones with fewer levels."
            )


def _fold_row(
    classes: bool, labels: np.ndarray, predictions: np.ndarray, fold: Fold
) -> dict[str, float]:
    train, test = fold
    truth, guesses, sizes = labels[test], predictions[test], (len(train), len(test))
    if classes:
        row = {
            "balanced_accuracy": float(balanced_accuracy(truth, guesses)),
            "accuracy": float(np.mean(truth == guesses)),
        }
    else:
        # Against the training mean, which is all that a model without the data could predict.
        errors, baseline = truth - guesses, np.sum((truth - labels[train].mean()) ** 2)
        row = {
            "correlation": float(correlation(truth, guesses, np.zeros(len(test)))),
            "r2": 1 - np.sum(errors**2) / baseline if baseline else np.nan,
            "mean_absolute_error": float(abs(errors).mean()),
        }
    return row | dict(zip(("n_train", "n_test"), sizes, strict=True))
