"""Decoding across subjects in the shared space, and aligning without a common clock."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.svm import NuSVC

from bidsapp.methods.alignment.semisupervised import SemiSupervisedSharedResponseModel
from bidsapp.methods.alignment.series import as_subjects, zscore
from bidsapp.numerics.fanout import Mapper, RandomState

NU = 0.5


def match_conditions(labels: Sequence[ArrayLike]) -> list[np.ndarray]:
    """For each subject, the samples to take so that all have the same conditions in one order.

    Each condition keeps its first samples, as many as the subject with the fewest has. This
    uses up the labels: a model fitted on these rows must be tested on other runs.
    """
    arrays = [np.asarray(each) for each in labels]
    rows: list[list[np.ndarray]] = [[] for _ in arrays]
    for condition in np.unique(np.concatenate(arrays)):
        found = [np.flatnonzero(each == condition) for each in arrays]
        count = min(map(len, found))
        for own, positions in zip(rows, found, strict=True):
            own.append(positions[:count])
    matched = [np.concatenate(own) for own in rows]
    if len(matched[0]) < 2:
        raise ValueError("The subjects have fewer than two samples' conditions in common.")
    return matched


def predict_between_subjects(
    samples: Sequence[Any], labels: Sequence[ArrayLike], *, mapper: Mapper = map
) -> list[np.ndarray]:
    """Each subject's labels, as a linear ν-SVM trained on all the others predicts them.

    Parameters
    ----------
    samples : sequence of array-like of shape (n_samples, n_features)
        The same features in every subject: components, or voxels as a baseline. Each is
        z-scored within the subject.
    labels : sequence of array-like of shape (n_samples,)
    """
    if len(samples) != len(labels) or len(samples) < 2:
        raise ValueError("Give samples and labels for each of two subjects or more.")
    truth = [np.asarray(each) for each in labels]
    opened = [subject.open() for subject in as_subjects(samples)]
    for number, (each, own) in enumerate(zip(opened, truth, strict=True)):
        if own.shape != (each.expect(n_voxels=opened[0].n_voxels).n_volumes,):
            raise ValueError(f"Subject {number} needs one label for each sample.")
    owners = np.repeat(np.arange(len(truth)), [len(own) for own in truth])
    kernel = np.zeros((len(owners),) * 2)
    for at, _, _ in opened[0].blocks():
        block = np.concatenate([zscore(each.read(at)[0]) for each in opened])
        kernel += block @ block.T / opened[0].n_voxels
    predict = partial(_predict_subject, kernel, np.concatenate(truth), owners)
    return list(mapper(predict, range(len(truth))))


def predict_semi_supervised(
    model: SemiSupervisedSharedResponseModel,
    series: Sequence[Any],
    samples: Sequence[Any],
    labels: Sequence[ArrayLike],
    *,
    mapper: Mapper = map,
) -> list[np.ndarray]:
    """Each subject's labels, as predicted by the model refitted without that subject's labels."""
    pairs, predictions = list(zip(samples, labels, strict=True)), []
    for number in range(len(pairs)):
        labelled = [None if other == number else pair for other, pair in enumerate(pairs)]
        fitted = clone(model).fit(series, labelled=labelled, mapper=mapper)
        predictions += fitted.predict([samples[number]], [number])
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
        for run in () if runs is None else np.unique(runs[number]):
            at = np.flatnonzero(np.asarray(runs[number]) == run)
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
    counts = np.unique(labels[train], return_counts=True)[1]
    if len(counts) < 2:
        raise ValueError("Classification needs two conditions or more in the training subjects.")
    # Unequal classes make a large ν infeasible.
    nu = NU * 2 * counts.min() / (counts.min() + counts.max())
    classifier = NuSVC(nu=nu, kernel="precomputed", class_weight="balanced")
    classifier.fit(kernel[np.ix_(train, train)], labels[train])
    return classifier.predict(kernel[np.ix_(test, train)])
