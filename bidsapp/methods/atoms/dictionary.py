"""Sparse spatial atoms, learned from any number of runs."""

import math
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.atoms.online import OnlineFactorisation, sparse_atom
from bidsapp.methods.atoms.runs import Runs, Stream, TooFewDimensions
from bidsapp.methods.atoms.start import localised, principal_maps
from bidsapp.methods.base import Estimator
from bidsapp.numerics.fanout import RandomState
from bidsapp.numerics.loadings import Loadings
from bidsapp.numerics.ranges import Interval

FEWEST_UPDATES, MOST_UPDATES = 30, 60
"""By default each voxel is updated at least as often as there are atoms, within these bounds."""
LARGEST_REDUCTION = 12
SHORTEST_BLOCK = 50
FEWEST_TO_START, MOST_TO_START, PER_ATOM_TO_START = 2000, 5000, 6
"""The start takes a third of the runs, within these numbers of volumes."""


class OnlineDictionary(Estimator):
    """Subsampled online dictionary learning (Mensch et al., 2016).

    Volumes are explained as sums of sparse maps. One run is in memory at a time, so ``fit``
    takes a lazy sequence of any length. Each voxel of each run is standardised.

    Parameters
    ----------
    n_components : int
        The number of atoms.
    sparsity : float
        Larger values give smaller atoms. The ridge penalty on the codes is this times
        ``n_components / n_voxels``, so that it means the same at any scale.
    positive : bool
        Whether atoms are non-negative.
    reduction : int, optional
        Each step updates one voxel in this many; 1 is ordinary online learning. By default it
        grows with the number of volumes, up to 12.
    n_epochs : int, optional
        Passes over the runs. By default enough to update each voxel 30 to 60 times.
    batch_size : int
        Volumes in each step.
    random_state : int, Generator or None

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_voxels)
        The atoms, each with a peak of one, those that carry most variance first.
    reduction_, n_epochs_ : int
    """

    parameter_ranges: ClassVar = {
        "n_components": Interval(1, integer=True),
        "sparsity": Interval(0, strict=True),
        "positive": (True, False),
        "reduction": Interval(1, integer=True, optional=True),
        "n_epochs": Interval(1, integer=True, optional=True),
        "batch_size": Interval(1, integer=True),
    }

    def __init__(
        self,
        n_components: int = 20,
        sparsity: float = 0.3,
        positive: bool = True,
        reduction: int | None = None,
        n_epochs: int | None = None,
        batch_size: int = 50,
        random_state: RandomState = 0,
    ) -> None:
        self.n_components = n_components
        self.sparsity = sparsity
        self.positive = positive
        self.reduction = reduction
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.random_state = random_state

    def fit(self, runs: Runs, y: None = None) -> Self:
        """Learn from a sequence of runs (volumes, voxels) on the same voxels."""
        self.check_parameters()
        rng, stream = np.random.default_rng(self.random_state), Stream(runs)
        atoms, mean_length = self._start(stream, rng)
        n_voxels = self.n_features_in_ = atoms.shape[1]
        n_batches = len(stream) * max(1, mean_length // self.batch_size)
        updates = np.clip(self.n_components, FEWEST_UPDATES, MOST_UPDATES)
        self.reduction_ = self.reduction or int(np.clip(n_batches / updates, 1, LARGEST_REDUCTION))
        self.n_epochs_ = self.n_epochs or math.ceil(updates * self.reduction_ / n_batches)
        alpha = self.sparsity * self.n_components / n_voxels
        learner = OnlineFactorisation(atoms, alpha, self.positive, rng)
        subsets = _subsets(n_voxels, min(self.reduction_, n_voxels), rng)
        for _ in range(self.n_epochs_):
            for batch in stream.batches(rng.permutation(len(stream)), self.batch_size, rng):
                learner.step(batch, next(subsets))
        order = np.argsort(-learner.code_products.diagonal() * learner.gram.diagonal())
        del learner
        for atom in atoms:
            atom /= atom[abs(atom).argmax()] or 1
        self.components_ = atoms[order]
        return self

    def _start(self, stream: Stream, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """The first atoms, and the mean length of the runs from which they come."""
        fewest = max(FEWEST_TO_START, PER_ATOM_TO_START * self.n_components)
        lengths: list[int] = []

        def blocks() -> Iterator[np.ndarray]:
            waiting: list[np.ndarray] = []
            for number in rng.permutation(len(stream)):
                lengths.append(0)
                for batch in stream.batches([number], SHORTEST_BLOCK):
                    lengths[-1] += len(batch)
                    waiting.append(batch)
                    if sum(map(len, waiting)) >= self.n_components:
                        yield np.concatenate(waiting) if len(waiting) > 1 else batch
                        waiting = []
                enough = 3 * len(lengths) >= len(stream) or sum(lengths) >= MOST_TO_START
                if enough and sum(lengths) >= fewest:
                    break
            yield from [np.concatenate(waiting)] if waiting else []

        maps = principal_maps(blocks(), self.n_components)
        if len(maps) < self.n_components:
            raise TooFewDimensions(
                f"The runs span only {len(maps)} dimensions, too few for {self.n_components} "
                "atoms. Ask for fewer atoms, or give more volumes."
            )
        maps = localised(maps, rng)
        for values in maps:
            values[:] = sparse_atom(values, min(1, 2 / self.n_components), self.positive)
        return maps, float(np.mean(lengths))

    def transform(self, runs: Runs) -> list[np.ndarray]:
        """The least-squares loadings (volumes, atoms) of each standardised run."""
        check_is_fitted(self)
        loadings, stream = Loadings([self.components_]), Stream(runs, self.n_features_in_)
        return [
            np.concatenate([loadings.of(b) for b in stream.batches([number], self.batch_size)])
            for number in range(len(stream))
        ]

    def score(self, runs: Runs, y: None = None) -> float:
        """The share of the standardised runs' variance that the atoms explain."""
        check_is_fitted(self)
        loadings, stream = Loadings([self.components_]), Stream(runs, self.n_features_in_)
        explained = total = 0.0
        for batch in stream.batches(range(len(stream)), self.batch_size):
            products = batch @ loadings.atoms.T
            explained += np.sum((products @ loadings.inverse) * products)
            total += np.einsum("ij,ij->i", batch, batch).sum(dtype=float)
        return float(explained / (total or 1))


def _subsets(n_voxels: int, reduction: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Random shares of the voxels, which take each once before any comes again."""
    while True:
        shares = rng.permutation(n_voxels) % reduction if reduction > 1 else np.zeros(n_voxels)
        yield from (np.flatnonzero(shares == share).astype(np.uint32) for share in range(reduction))
