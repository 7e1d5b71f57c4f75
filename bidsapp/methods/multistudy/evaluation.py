"""Each study's accuracy on subjects who were left out of every study."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from bidsapp.methods.multistudy.base import StudyDecoder, per_sample
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.significance import permutation_p


@dataclass(frozen=True, eq=False)
class StudyComparison:
    scores: pd.DataFrame
    """A row for each study and decoder. ``gain`` is over the first decoder."""
    predictions: dict[str, np.ndarray]
    """Each decoder's held-out prediction of each sample."""
    folds: np.ndarray
    """The fold in which each sample was tested."""
    decoders: dict[str, StudyDecoder]
    """Fitted to all samples."""


def compare_decoders(
    decoders: Mapping[str, StudyDecoder],
    X: ArrayLike,
    y: ArrayLike,
    studies: ArrayLike,
    subjects: ArrayLike,
    *,
    unlabelled: Mapping[object, np.ndarray] | None = None,
    n_folds: int = 5,
    n_permutations: int = 999,
    random_state: RandomState = 0,
    mapper: Mapper = map,
) -> StudyComparison:
    """Score the decoders on the same folds, then fit each to everything.

    A subject is one person in all studies. ``unlabelled`` holds further samples by subject,
    which are left out along with that subject's labelled ones.
    """
    rng, features = np.random.default_rng(random_state), np.asarray(X, float)
    labels, owners, people = (
        per_sample(values, name, np.empty(len(features)))
        for name, values in {"y": y, "studies": studies, "subjects": subjects}.items()
    )
    folds = subject_folds(labels, owners, people, n_folds, rng)
    # No sample is in fold -1, so that one trains on all.
    pieces = [(name, fold) for name in decoders for fold in [*np.unique(folds), -1]]
    fit = partial(_fit, (features, labels, owners, people), unlabelled or {})
    fitted = mapper(fit, [(decoders[name], folds != fold) for name, fold in pieces])
    predictions, final = {name: np.empty_like(labels) for name in decoders}, {}
    for (name, fold), decoder in zip(pieces, fitted, strict=True):
        if (test := folds == fold).any():
            predictions[name][test] = decoder.predict(features[test], owners[test])
        else:
            final[name] = decoder
    rows = []
    for study in np.unique(owners).tolist():
        own = owners == study
        guesses = {name: predicted[own] for name, predicted in predictions.items()}
        scores = _scores(labels[own], guesses, people[own], n_permutations, rng)
        rows += [{"study": study} | row for row in scores]
    return StudyComparison(pd.DataFrame(rows), predictions, folds, final)


def subject_folds(
    y: np.ndarray, studies: np.ndarray, subjects: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """A fold for each sample, the same for all of a subject's, and even within each study."""
    names, people = np.unique(subjects, return_inverse=True)
    fold_of, luck = np.full(len(names), -1), rng.random(len(names))
    members = {study: np.flatnonzero(studies == study) for study in np.unique(studies).tolist()}
    # The smallest studies choose first, since they can least afford uneven folds.
    for rows in sorted(members.values(), key=lambda rows: len(set(people[rows]))):
        own = pd.unique(people[rows[np.lexsort((luck[people[rows]], y[rows]))]])
        for person in own[fold_of[own] < 0]:
            fold_of[person] = np.bincount(fold_of[own] + 1, minlength=n_folds + 1)[1:].argmin()
    folds = fold_of[people]
    for study, rows in members.items():
        if any(len(set(y[rows][folds[rows] != fold])) < 2 for fold in range(n_folds)):
            raise ValueError(f"The study {study!r} has too few subjects to leave any out.")
    return folds


def _fit(
    data: tuple[np.ndarray, ...],
    unlabelled: Mapping[object, np.ndarray],
    piece: tuple[StudyDecoder, np.ndarray],
) -> StudyDecoder:
    decoder, train = piece
    tested = set(data[-1][~train].tolist())
    extra = [samples for subject, samples in unlabelled.items() if subject not in tested]
    given = (values[train] for values in data)
    return clone(decoder).fit(*given, unlabelled=np.concatenate(extra) if extra else None)


def _scores(
    y: np.ndarray,
    predictions: dict[str, np.ndarray],
    subjects: np.ndarray,
    n_permutations: int,
    rng: np.random.Generator,
) -> list[dict[str, object]]:
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    _, people, n_maps = np.unique(subjects, return_inverse=True, return_counts=True)
    shares = 1 / (len(classes) * counts[codes])
    # Labels are exchanged within a subject, or among the subjects who have only one.
    strata = np.where(n_maps[people] > 1, people, -1)
    shuffles = np.empty((n_permutations, len(y)), np.int32)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        shuffles[:, rows] = rng.permuted(np.tile(rows, (n_permutations, 1)), axis=1)
    scores, first = [], 1.0 * (next(iter(predictions.values())) == y)
    for name, predicted in predictions.items():
        guesses, hits = np.searchsorted(classes, predicted), predicted == y
        null = (guesses[shuffles] == codes) @ shares
        # Each fold's labels also train the other folds' decoders. With refitting, that makes
        # the null distribution up to twice as variable as these shuffles are.
        null = null.mean() + np.sqrt(2) * (null - null.mean())
        gain = shares @ (hits - first)
        deviations = np.bincount(people, shares * (hits - first - gain))
        scores.append(
            {
                "decoder": name,
                "subjects": len(n_maps),
                "classes": len(classes),
                "balanced_accuracy": shares @ hits,
                "chance": 1 / len(classes),
                "p_value": permutation_p(np.sum(null >= shares @ hits - 1e-12), n_permutations),
                "gain": gain,
                "gain_standard_error": np.sqrt(len(n_maps) * deviations.var(ddof=1)),
            }
        )
    return scores
