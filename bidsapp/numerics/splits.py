"""Folds that keep dependent samples together: whole groups, or blocks of time with a gap."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

Fold = tuple[np.ndarray, np.ndarray]
"""The indices of the training samples and of the test samples, each in increasing order."""


class TooFewSamples(ValueError):
    """The samples cannot be split so that every fold has enough to learn from."""


def _fold(held_out: np.ndarray) -> Fold:
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def group_averaging(codes: np.ndarray, dtype: DTypeLike = float) -> sparse.csr_array:
    """The matrix that takes samples to the means of their groups, which are numbered from 0."""
    shares = (1 / np.bincount(codes)).astype(dtype)[codes]
    return sparse.csr_array((shares, (codes, np.arange(len(codes)))))


def group_folds(groups: ArrayLike, max_folds: int | None = None) -> list[Fold]:
    """Leave out each group in turn, in sorted order.

    With more groups than ``max_folds``, they are dealt out in turn to that many folds.
    """
    names, codes = np.unique(np.asarray(groups), return_inverse=True)
    if len(names) < 2:
        raise TooFewSamples(f"Leaving groups out needs at least two of them; got {len(names)}.")
    n_folds = min(len(names), max_folds or len(names))
    return [_fold(codes % n_folds == fold) for fold in range(n_folds)]


def block_folds(times: ArrayLike, n_folds: int, gap: float = 0) -> list[Fold]:
    """Leave out each of ``n_folds`` contiguous blocks with equally many samples.

    ``times`` has one entry for each sample, such as an onset or a volume number. Samples no
    further than ``gap`` from the test block, in the same unit, are left out of training too.
    """
    when = np.asarray(times, float)
    if not 2 <= n_folds <= len(when):
        raise TooFewSamples(f"{len(when)} samples cannot be cut into {n_folds} blocks.")
    folds = []
    for block in np.array_split(np.argsort(when, kind="stable"), n_folds):
        train = np.flatnonzero((when < when[block[0]] - gap) | (when > when[block[-1]] + gap))
        if not len(train):
            raise TooFewSamples(f"A gap of {gap:g} around a test block leaves nothing to train on.")
        folds.append((train, np.sort(block)))
    return folds


def balanced_folds(
    groups: ArrayLike, strata: ArrayLike, n_folds: int, rng: np.random.Generator | None = None
) -> list[Fold]:
    """Leave out whole groups, so that each fold has a like share of every stratum.

    A group's stratum is the mean of its samples' ``strata``: class numbers, or a continuous
    target. Groups are sorted by it and dealt out in turn; ``rng`` deals each round at random.
    """
    _, codes = np.unique(np.asarray(groups), return_inverse=True)
    n_groups = codes.max() + 1
    if n_groups < 2:
        raise TooFewSamples("Leaving groups out needs at least two of them; got 1.")
    n_folds = min(n_folds, n_groups)
    level = np.bincount(codes, np.asarray(strata, float)) / np.bincount(codes)
    order = np.arange(n_groups) if rng is None else rng.permutation(n_groups)
    order = order[np.argsort(level[order], kind="stable")]
    rounds = np.tile(np.arange(n_folds), (-(-n_groups // n_folds), 1))
    if rng is not None:
        rounds = rng.permuted(rounds, axis=1)
    fold_of = np.empty(n_groups, int)
    fold_of[order] = rounds.ravel()[:n_groups]
    return [_fold(fold_of[codes] == fold) for fold in range(n_folds)]
