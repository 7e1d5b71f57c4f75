"""Dictionaries at several scales, each with the evidence of whether it would be found again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from bidsapp.methods.atoms.dictionary import OnlineDictionary
from bidsapp.methods.atoms.runs import TooFewDimensions
from bidsapp.numerics.fanout import Mapper, spawn_seeds


@dataclass(frozen=True, eq=False)
class Scale:
    """One dictionary. The last two fields are NaN without halves that can be fitted."""

    atoms: sparse.csr_array
    reduction: int
    n_epochs: int
    reproducibility: np.ndarray
    """For each atom, the correlation of the most similar matched pair from the two halves."""
    held_out_variance: float
    """The share of one half's variance that the other half's atoms explain."""

    @property
    def labels(self) -> np.ndarray:
        """The strongest atom at each voxel, counted from 1; 0 where there is none."""
        sizes = abs(self.atoms).tocsc()
        return np.where(sizes.sum(axis=0) > 0, sizes.argmax(axis=0) + 1, 0)


@dataclass(frozen=True, eq=False)
class _Chosen(Sequence):
    runs: Sequence[ArrayLike]
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, position: Any) -> Any:
        return self.runs[int(self.numbers[position])]


def learn_scales(
    model: OnlineDictionary,
    runs: Sequence[ArrayLike],
    sizes: Sequence[int],
    groups: ArrayLike | None = None,
    mapper: Mapper = map,
) -> Iterator[Scale]:
    """Fit ``model`` with each number of atoms.

    With ``groups``, one for each run, it is also fitted to two random halves of the groups.
    """
    halves = [] if groups is None else _halves(groups, len(runs), model)
    parts = [(np.arange(len(runs)), None), *zip(halves, halves[::-1], strict=True)]
    # Halves that shared a seed would agree more than their data do.
    seeds = spawn_seeds(model.random_state, 3)
    pieces = [
        (clone(model).set_params(n_components=size, random_state=seed), *part)
        for size in sizes
        for part, seed in zip(parts, seeds, strict=False)
    ]
    fits = iter(mapper(partial(_fit, runs), pieces))
    for size in sizes:
        (atoms, reduction, n_epochs, _), *others = (next(fits) for _ in parts)
        agreement, explained = np.full(size, np.nan), np.nan
        if others and all(others):
            first, second = (half for half, *_ in others)
            partners, agreement = match_atoms(first, second)
            agreement = agreement[match_atoms(atoms, first + second[partners])[0]]
            explained = np.mean([score for *_, score in others])
        yield Scale(atoms, reduction, n_epochs, agreement, float(explained))


def _halves(groups: ArrayLike, n_runs: int, model: OnlineDictionary) -> list[np.ndarray]:
    if np.shape(groups) != (n_runs,):
        raise ValueError(f"groups has shape {np.shape(groups)}, for {n_runs} runs.")
    names, codes = np.unique(np.asarray(groups), return_inverse=True)
    side = np.random.default_rng(model.random_state).permutation(len(names))[codes] % 2
    return [np.flatnonzero(side == half) for half in (0, 1)] if len(names) > 1 else []


def _fit(runs: Sequence[ArrayLike], piece: tuple) -> Any:
    model, train, test = piece
    try:
        model = clone(model).fit(_Chosen(runs, train))
    except TooFewDimensions:
        if test is None:
            raise
        return None
    score = np.nan if test is None else model.score(_Chosen(runs, test))
    return sparse.csr_array(model.components_), model.reduction_, model.n_epochs_, score


def match_atoms(reference: Any, others: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each reference atom, its own one of as many or more others, and their correlation.

    Order and sign do not count. Both are dense or sparse arrays (atoms, voxels).
    """
    similarity = _correlations(reference, others)
    rows, columns = linear_sum_assignment(similarity, maximize=True)
    return columns, similarity[rows, columns]


def _correlations(first: Any, second: Any) -> np.ndarray:
    both = sparse.vstack([sparse.csr_array(atoms, dtype=float) for atoms in (first, second)])
    sums, count = both.sum(axis=1), first.shape[0]
    covariance = (both @ both.T).toarray() - np.outer(sums, sums) / both.shape[1]
    norms = np.sqrt(covariance.diagonal().clip(1e-30))
    return abs(covariance / np.outer(norms, norms))[:count, count:]
