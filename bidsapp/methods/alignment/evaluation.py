"""Segment matching on held-out time and held-out subjects, beside anatomy and chance."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from bidsapp.methods.alignment.forms import Form, Reduced, check_form, checked_forms
from bidsapp.methods.alignment.halves import Fold, Halves, checked_halves, halve_series
from bidsapp.methods.alignment.kernel import KernelSharedResponseModel
from bidsapp.methods.alignment.matching import Products, match_against
from bidsapp.methods.alignment.model import SharedResponseModel
from bidsapp.methods.alignment.selection import Recipe, Space, fit_forms, project, split_forms
from bidsapp.methods.alignment.series import Stretch, Subject, as_subjects, zscore
from bidsapp.methods.alignment.space import Aligner
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.splits import group_folds

SUBJECT_FOLDS = 8


class Matched(NamedTuple):
    """A subject's accuracy in one half at each circular shift, and its chance level."""

    by_shift: np.ndarray
    chance: float

    @classmethod
    def of(cls, own: np.ndarray, reference: np.ndarray, window: int) -> "Matched":
        products = Products.of(own, reference)
        return cls(products.accuracy_by_shift(window), products.chance(window))


def score_alignment(
    model: Aligner,
    series: Sequence[Any],
    *,
    run_lengths: Sequence[int] | None = None,
    window: int = 6,
    mapper: Mapper = map,
    **per_subject: Sequence[Any],
) -> pd.DataFrame:
    """Fit on each half of the time, and match the segments of the other (Chen et al. 2015).

    Halves and runs are z-scored apart, and the model makes its choices inside the training half.

    Parameters
    ----------
    model : estimator of this package
        It is not changed.
    series : sequence of array-like of shape (n_volumes, n_voxels)
        Each subject's runs, end to end.
    run_lengths : sequence of int, optional
    window : int
        The length of a segment, in volumes.
    **per_subject
        Further arguments of ``fit`` with an item for each subject, such as ``labelled``.

    Returns
    -------
    DataFrame
        A row for each subject: ``matching_accuracy``; its ``p_value`` against circular shifts
        of the others' response; ``new_subject_accuracy``, where the subject is added to a space
        fitted without them (NaN with two subjects); and ``chance``, the accuracy against the
        others' response, shifted in time and flipped in sign.
    """
    halves = halve_series(series, run_lengths, window)
    subjects = as_subjects(series, halves.segments)
    prepare: Callable[[Fold], Projections]
    if isinstance(model, SharedResponseModel | KernelSharedResponseModel):
        recipe = model.recipe()
        forms = checked_forms(list(mapper(model.reducer(), subjects)))
        prepare = partial(_from_forms, forms, recipe, mapper)
    else:
        prepare = partial(_from_refits, model, subjects, per_subject, mapper)
    matched, as_new = [], []
    for fold in halves.folds:
        together, apart = prepare(fold)
        matched.append(_match_shifts(together, window, mapper))
        as_new.append(_match_new(apart, len(subjects), window))
    scores = _score_table(zip(*matched, strict=True))
    return scores.assign(new_subject_accuracy=np.mean(as_new, axis=0))


def score_anatomy(
    series: Sequence[Any],
    *,
    run_lengths: Sequence[int] | None = None,
    window: int = 6,
    mapper: Mapper = map,
) -> np.ndarray:
    """Each subject's accuracy on the same halves with no alignment, for the same voxels in all."""
    halves = halve_series(series, run_lengths, window)
    subjects = as_subjects(series, halves.segments)
    total = np.zeros(subjects[0].open().series.shape, np.float32)
    for subject in subjects:
        _add_to(total, subject)
    return np.array(list(mapper(partial(_match_voxels, total, halves.folds, window), subjects)))


def score_added(
    model: SharedResponseModel,
    series: Sequence[Any],
    *,
    run_lengths: Sequence[int] | None = None,
    window: int = 6,
    mapper: Mapper = map,
) -> pd.DataFrame:
    """How well subjects join a fitted space: align on each half, and match the other against it.

    This is valid only for subjects who took no part in the fit, whose noise the space would
    hold. The columns are ``matching_accuracy``, ``p_value`` and ``chance``.
    """
    space = model.space_
    halves = checked_halves([len(space.response)] if run_lengths is None else run_lengths, window)
    join = partial(_join, model.reducer(), space, halves, window)
    return _score_table(mapper(join, as_subjects(series, halves.segments)))


def _join(
    reduce: Callable[[Subject], Reduced],
    space: Space,
    halves: Halves,
    window: int,
    subject: Subject,
) -> list[Matched]:
    reduced, matched = reduce(subject), []
    check_form(reduced, subject.number, len(space.response))
    for train, test in halves.folds:
        form, held = reduced.form.split(train, test)
        response, reference = (x[train] - x[train].mean(axis=0) for x in space[:2])
        own = held @ space._replace(response=response, reference=reference).weights(form)
        others = space.reference[test] @ space.balance
        matched.append(Matched.of(zscore(own), zscore(others), window))
    return matched


def _score_table(subjects: Iterable[Sequence[Matched]]) -> pd.DataFrame:
    """A row for each subject, from their two halves."""
    rows = []
    for halves in subjects:
        shifts = min(len(half.by_shift) for half in halves)
        accuracy = np.mean([half.by_shift[:shifts] for half in halves], axis=0)
        p_value = np.mean(accuracy >= accuracy[0] - 1e-12)
        rows.append((accuracy[0], p_value, np.mean([half.chance for half in halves])))
    return pd.DataFrame(rows, columns=["matching_accuracy", "p_value", "chance"])


class Projections(NamedTuple):
    """Held-out volumes in the space of all subjects, and in spaces fitted without some.

    Each item of ``apart`` has those who were left out, and the projections of all.
    """

    together: np.ndarray
    apart: list[tuple[np.ndarray, np.ndarray]]


def _subject_folds(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return group_folds(np.arange(count), SUBJECT_FOLDS) if count > 2 else []


def _from_forms(forms: Sequence[Form], recipe: Recipe, mapper: Mapper, fold: Fold) -> Projections:
    inner, held = split_forms(forms, *fold)
    fit = fit_forms(inner, recipe, mapper)
    apart = mapper(partial(_forms_without, inner, held, fit.recipe), _subject_folds(len(forms)))
    return Projections(project(held, fit.weights), list(apart))


def _forms_without(
    forms: Sequence[Form],
    held: Sequence[np.ndarray],
    recipe: Recipe,
    fold: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    known, new = fold
    fit = fit_forms([forms[number] for number in known], recipe)
    weights = fit.weights + [fit.space.weights(forms[number]) for number in new]
    return new, project(held, [weights[at] for at in np.argsort([*known, *new])])


def _from_refits(
    model: Aligner,
    subjects: list[Subject],
    per_subject: dict[str, Sequence[Any]],
    mapper: Mapper,
    fold: Fold,
) -> Projections:
    def stretch(numbers: Iterable[int], rows: slice) -> Stretch:
        return Stretch([subjects[number] for number in numbers], rows)

    def refit(known: Sequence[int] | np.ndarray, new: Sequence[int] | np.ndarray) -> np.ndarray:
        data = {name: [items[n] for n in known] for name, items in per_subject.items()}
        fitted = clone(model).fit(stretch(known, fold.train), mapper=mapper, **data)
        if len(new):
            fitted.add_subjects(stretch(new, fold.train), mapper=mapper)
        order = [*known, *new]
        return np.array(fitted.transform(stretch(order, fold.test), mapper=mapper))[
            np.argsort(order)
        ]

    apart = [(new, refit(known, new)) for known, new in _subject_folds(len(subjects))]
    return Projections(refit(range(len(subjects)), ()), apart)


def _match_shifts(projected: np.ndarray, window: int, mapper: Mapper) -> list[Matched]:
    scores = zscore(projected)
    return list(mapper(partial(_match_others, scores.sum(axis=0), window), scores))


def _match_others(total: np.ndarray, window: int, own: np.ndarray) -> Matched:
    return Matched.of(own, total - own, window)


def _match_new(apart: list[tuple[np.ndarray, np.ndarray]], count: int, window: int) -> np.ndarray:
    accuracy = np.full(count, np.nan)
    for new, projected in apart:
        scores = zscore(projected)
        reference = np.delete(scores, new, axis=0).sum(axis=0)
        accuracy[new] = match_against(scores[new], np.array([reference] * len(new)), window)
    return accuracy


def _add_to(total: np.ndarray, subject: Subject) -> None:
    for at, block, _ in subject.open().expect(*total.shape).blocks():
        total[:, at] += block


def _match_voxels(total: np.ndarray, folds: Sequence[Fold], window: int, subject: Subject) -> float:
    sums: list[Products] = []
    for at, block, _ in subject.open().blocks():
        new = [Products.of(block[test], total[test, at] - block[test]) for _, test in folds]
        sums = list(map(Products.__add__, sums, new)) if sums else new
    return float(np.mean([each.accuracy_by_shift(window)[0] for each in sums]))
