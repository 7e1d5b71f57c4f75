"""Decoding across subjects in the shared space, and aligning without a common clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.svm import NuSVC
from sklearn.utils.class_weight import compute_sample_weight

from bidsapp.methods.alignment.semisupervised import Labelled, SemiSupervisedSharedResponseModel
from bidsapp.methods.alignment.series import MIN_BLOCK_WIDTH, LazySeries, as_subjects, zscore
from bidsapp.methods.alignment.space import Aligner
from bidsapp.numerics.fanout import Mapper, RandomState, chunks

NU_STEPS = (0.5, 0.7, 0.9)
LARGEST_DUAL_COEFFICIENT = 10


@dataclass(frozen=True, eq=False)
class _Taken:
    """Some rows of a matrix, which is left where it is."""

    values: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), self.values.shape[1]

    def columns(self, selection: slice | np.ndarray) -> np.ndarray:
        return self.values[:, selection][self.rows]


def match_conditions(
    samples: Sequence[np.ndarray], labels: Sequence[ArrayLike]
) -> tuple[list[LazySeries], np.ndarray]:
    """Series to fit on, in which all subjects have the same conditions in one order; and that.

    Each condition keeps its first samples, as many as the subject with the fewest has. This
    uses up the labels: a model fitted on these series must be tested on other runs.
    """
    truth = _checked_labels([len(each) for each in samples], labels)
    rows, order = _matched_rows(truth, [np.arange(len(each)) for each in truth])
    return list(map(_Taken, map(np.asarray, samples), rows)), order


def predict_by_condition(
    model: Aligner,
    samples: Sequence[np.ndarray],
    labels: Sequence[ArrayLike],
    runs: Sequence[ArrayLike],
    *,
    mapper: Mapper = map,
) -> list[np.ndarray]:
    """Align by condition on every second run, and classify the rest between subjects; both ways."""
    truth = _checked_labels([len(each) for each in samples], labels)
    odd = [np.unique(np.asarray(each), return_inverse=True)[1] % 2 == 1 for each in runs]
    if not all(each.any() for each in odd):
        raise ValueError("Aligning by condition is tested on other runs: each subject needs two.")
    predictions = [np.empty(len(each), np.result_type(*truth)) for each in truth]
    for side in (False, True):
        train, _ = _matched_rows(truth, [np.flatnonzero(each == side) for each in odd])
        test = [np.flatnonzero(each != side) for each in odd]
        fitted = clone(model).fit(list(map(_Taken, samples, train)), mapper=mapper)
        projected = fitted.transform(list(map(_Taken, samples, test)), mapper=mapper)
        predicted = predict_between_subjects(
            projected, list(map(np.take, truth, test)), mapper=mapper
        )
        for own, rows, values in zip(predictions, test, predicted, strict=True):
            own[rows] = values
    return predictions


def _matched_rows(
    labels: list[np.ndarray], usable: list[np.ndarray]
) -> tuple[list[np.ndarray], np.ndarray]:
    # Conditions take turns, so that any stretch held out for validation has them all.
    found = [
        [rows[own[rows] == condition] for own, rows in zip(labels, usable, strict=True)]
        for condition in np.unique(labels[0])
    ]
    blocks = [np.array([rows[: min(map(len, each))] for rows in each]) for each in found]
    turns = np.concatenate([np.arange(block.shape[1]) for block in blocks])
    if len(turns) < 2:
        raise ValueError("The subjects have too few conditions in common to be aligned by them.")
    matched = np.hstack(blocks)[:, np.argsort(turns, kind="stable")]
    return list(matched), labels[0][matched[0]]


def _checked_labels(counts: Sequence[int], labels: Sequence[ArrayLike]) -> list[np.ndarray]:
    if len(counts) != len(labels) or len(counts) < 2:
        raise ValueError("Give samples and labels for each of two subjects or more.")
    arrays = [np.asarray(each) for each in labels]
    for number, (count, own) in enumerate(zip(counts, arrays, strict=True)):
        if own.shape != (count,):
            raise ValueError(f"Subject {number} needs one label for each of {count} samples.")
    return arrays


def predict_between_subjects(
    samples: Sequence[Any], labels: Sequence[ArrayLike], *, mapper: Mapper = map
) -> list[np.ndarray]:
    """Each subject's labels, as a linear ν-SVM trained on all the others predicts them.

    ν is 0.5, or more where the training classes overlap too much for that.

    Parameters
    ----------
    samples : sequence of array-like of shape (n_samples, n_features)
        The same features in every subject: components, or voxels as a baseline. Each is
        z-scored within the subject.
    labels : sequence of array-like of shape (n_samples,)
    """
    opened = [subject.open() for subject in as_subjects(samples)]
    counts = [each.expect(n_voxels=opened[0].n_voxels).n_volumes for each in opened]
    truth = _checked_labels(counts, labels)
    owners = np.repeat(np.arange(len(truth)), counts)
    kernel = np.zeros((len(owners),) * 2)
    for at in chunks(opened[0].n_voxels, MIN_BLOCK_WIDTH):
        block = np.concatenate([zscore(each.read(at)[0]) for each in opened])
        kernel += block @ block.T / opened[0].n_voxels
    predict = partial(_predict_subject, kernel, np.concatenate(truth), owners)
    return list(mapper(predict, range(len(truth))))


def predict_semi_supervised(
    model: SemiSupervisedSharedResponseModel,
    series: Sequence[Any],
    labelled: Sequence[Labelled],
    *,
    mapper: Mapper = map,
) -> list[np.ndarray]:
    """The labels of each subject who has some, from the model refitted without theirs."""
    predictions = []
    for number, own in enumerate(labelled):
        if own is not None:
            others = [*labelled[:number], None, *labelled[number + 1 :]]
            fitted = clone(model).fit(series, labelled=others, mapper=mapper)
            predictions += fitted.predict([own[0]], [number])
    return predictions


def score_predictions(
    labels: Sequence[ArrayLike],
    predictions: Sequence[np.ndarray],
    runs: Sequence[ArrayLike] | None = None,
    n_permutations: int = 999,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Each subject's ``balanced_accuracy``, ``chance`` and ``p_value``.

    No subject's labels shaped their own predictions, so the test needs no refit: it shifts the
    labels circularly within each run, which keeps the dependence of successive trials, and
    shuffles them where no ``runs`` are given.
    """
    rng, rows = np.random.default_rng(random_state), []
    for number, (own, predicted) in enumerate(zip(labels, predictions, strict=True)):
        truth = np.asarray(own)
        orders = np.tile(np.arange(len(truth)), (n_permutations + 1, 1))
        if runs is None:
            orders[1:] = rng.permuted(orders[1:], axis=1)
        own_runs = np.asarray([] if runs is None else runs[number])
        for run in np.unique(own_runs):
            at = np.flatnonzero(own_runs == run)
            shifts = rng.integers(len(at), size=(n_permutations, 1))
            orders[1:, at] = at[(np.arange(len(at)) + shifts) % len(at)]
        scores = balanced_accuracies(truth[orders], predicted)
        rows.append((scores[0], 1 / len(np.unique(truth)), np.mean(scores >= scores[0] - 1e-12)))
    return pd.DataFrame(rows, columns=["balanced_accuracy", "chance", "p_value"])


def balanced_accuracies(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The mean recall over classes, for each row of labels."""
    members = truth[None] == np.unique(truth[0])[:, None, None]
    return np.mean(np.sum(members & (truth == predicted), axis=2) / members.sum(axis=2), axis=0)


def _predict_subject(
    kernel: np.ndarray, labels: np.ndarray, owners: np.ndarray, subject: int
) -> np.ndarray:
    train, test = np.flatnonzero(owners != subject), np.flatnonzero(owners == subject)
    if len(np.unique(labels[train])) < 2:
        raise ValueError("Classification needs two conditions or more in the training subjects.")
    # Sample weights balance the classes, and keep every ν feasible.
    data = kernel[np.ix_(train, train)], labels[train]
    weights = compute_sample_weight("balanced", labels[train])
    for nu in NU_STEPS:
        classifier = NuSVC(nu=nu, kernel="precomputed").fit(*data, sample_weight=weights)
        # Classes that overlap by more than ν leave no margin, and the direction is then rounding.
        if (
            np.max(abs(classifier.dual_coef_) / weights[classifier.support_])
            < LARGEST_DUAL_COEFFICIENT
        ):
            break
    return classifier.predict(kernel[np.ix_(test, train)])
