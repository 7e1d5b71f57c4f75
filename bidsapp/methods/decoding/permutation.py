"""Whether a decoder's score exceeds those on data whose tie to the labels is broken."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bidsapp.methods.decoding.fitting import Fitting
from bidsapp.methods.decoding.quick import QuickDecoder
from bidsapp.methods.decoding.scheme import Scheme, fold_numbers
from bidsapp.methods.decoding.targets import Targets
from bidsapp.numerics.domain import as_domain
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.flipping import FreeRows, flipped_scores
from bidsapp.numerics.significance import permutation_p


class PermutationTest(NamedTuple):
    """The score of the tested decoder on the true labels, and on each shuffle."""

    score: float
    shuffled: np.ndarray
    n_distinct: int
    """How many of the shuffles differ. A design that allows few cannot give a small p."""
    rotated: bool = False
    """Whether the labels were rotated in time, since successive ones are alike."""
    flipped: bool = False
    """Whether the labels stayed with their covariates, and what these leave of the maps changed
    sign. The quick decoders' score is then a partial correlation."""

    @property
    def p_value(self) -> float:
        return permutation_p(int(np.sum(self.shuffled >= self.score - 1e-9)), len(self.shuffled))


class Validation(NamedTuple):
    """One cross-validation, to be repeated."""

    fitting: Fitting
    scheme: Scheme
    labels: np.ndarray
    targets: Targets
    scorer: Callable[[np.ndarray, np.ndarray], np.ndarray]
    refitted_score: float | None
    """The decoder's own score if that is tested, and not the quick decoders'."""


def permutation_test(
    validation: Validation, count: int, seed: int, mapper: Mapper
) -> PermutationTest:
    """Flip the maps where covariates go with one label for each group; else shuffle the labels."""
    covariates = validation.fitting.covariates
    adjusted = covariates is not None and np.ptp(covariates.values, axis=0).any()
    independent = np.array_equal(validation.scheme.units, validation.fitting.groups)
    return (_flip if adjusted and independent else _shuffle)(validation, count, seed, mapper)


def _shuffle(validation: Validation, count: int, seed: int, mapper: Mapper) -> PermutationTest:
    fitting, scheme, labels, targets, scorer, own = validation
    shuffles = scheme.shuffles(count, seed)
    if own is None:
        orders = np.vstack([np.arange(len(labels), dtype=np.int32), shuffles])
        guesses = list(mapper(partial(_quick(fitting).predict, targets, orders), scheme.folds))
        scores = scorer(targets.values[orders], scheme.in_order(guesses)).max(axis=0)
    else:
        guesses = list(mapper(partial(fitting.predict, scheme), labels[shuffles]))
        scores = np.r_[own, scorer(labels[shuffles], np.stack(guesses))]
    n_distinct = len({targets.values[shuffle].tobytes() for shuffle in shuffles})
    return PermutationTest(float(scores[0]), scores[1:], n_distinct, bool(scheme.cycles))


def _flip(validation: Validation, count: int, seed: int, mapper: Mapper) -> PermutationTest:
    fitting, scheme, _, targets, _, own = validation
    assert fitting.covariates is not None
    first = np.unique(fitting.groups, return_index=True)[1]
    quick = _quick(replace(fitting, data=fitting.group_means(fitting.data)))
    rows = FreeRows.find(quick.gram, fitting.group_means(fitting.covariates.values))
    signs = rows.signs(count, seed)
    flipped = rows.targets(targets.coded()[first], signs)
    if own is None:
        folds = rows.folds(fold_numbers(scheme.folds)[first])
        guesses = list(mapper(partial(quick.of_rows(rows).regress, flipped), folds))
        scores = flipped_scores(flipped, folds, guesses).max(axis=0)
    else:
        scores = np.r_[own, list(mapper(partial(_refit_flipped, validation, rows), signs[1:]))]
    n_distinct = len(np.unique(signs[1:], axis=0))
    return PermutationTest(float(scores[0]), scores[1:], n_distinct, flipped=True)


def _refit_flipped(validation: Validation, rows: FreeRows, signs: np.ndarray) -> float:
    fitting, scheme, labels, _, scorer, _ = validation
    change = rows.change(fitting.group_means(fitting.data), signs).astype(fitting.data.dtype)
    flipped = replace(fitting, data=fitting.data + change[fitting.groups])
    return float(scorer(labels, flipped.predict(scheme, labels)))


def _quick(fitting: Fitting) -> QuickDecoder:
    mask = getattr(fitting.decoder, "mask", None)
    domain = None if mask is None else as_domain(mask)
    return QuickDecoder.prepare(fitting.data, domain, fitting.covariates)
