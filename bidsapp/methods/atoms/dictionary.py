"""Sparse spatial atoms, learned from any number of runs."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_is_fitted

from bidsapp.methods.atoms.online import OnlineFactorisation, sparse_atom
from bidsapp.methods.atoms.start import principal_maps, quartimax
from bidsapp.methods.base import Estimator
from bidsapp.numerics.fanout import RandomState, chunks
from bidsapp.numerics.loadings import Loadings
from bidsapp.numerics.ranges import Interval

UPDATES = 60
"""By default each voxel is updated at least this often."""
LARGEST_REDUCTION = 12
VOLUMES_TO_START = 2000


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
        Passes over the runs. By default enough to update each voxel 60 times, and at least one.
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

    def fit(self, runs: Sequence[ArrayLike]) -> Self:
        """Learn from a sequence of runs (volumes, voxels) on the same voxels."""
        self.check_parameters()
        if getattr(runs, "ndim", 3) != 3 or not len(runs):
            raise ValueError("runs is a list of arrays (volumes, voxels), even for one run.")
        rng, shapes = np.random.default_rng(self.random_state), []
        atoms = self._start(runs, rng, shapes)
        n_voxels = atoms.shape[1]
        n_batches = len(runs) * np.mean([max(1, n // self.batch_size) for n, _ in shapes])
        self.reduction_ = self.reduction or int(np.clip(n_batches / UPDATES, 1, LARGEST_REDUCTION))
        self.n_epochs_ = self.n_epochs or math.ceil(UPDATES * self.reduction_ / n_batches)
        alpha = self.sparsity * self.n_components / n_voxels
        learner = OnlineFactorisation(atoms, alpha, self.positive, rng)
        subsets = _subsets(n_voxels, min(self.reduction_, n_voxels), rng)
        for _ in range(self.n_epochs_):
            for number in rng.permutation(len(runs)):
                run = _standardised(runs, int(number), n_voxels)
                order = rng.permutation(len(run))
                for rows in np.array_split(order, max(1, len(run) // self.batch_size)):
                    learner.step(run[rows], next(subsets))
                del run
        variances = learner.code_products.diagonal() * learner.gram.diagonal()
        atoms = learner.atoms[np.argsort(-variances)]
        peaks = np.take_along_axis(atoms, abs(atoms).argmax(axis=1)[:, None], axis=1)
        self.components_ = atoms / np.where(peaks != 0, peaks, 1)
        return self

    def _start(
        self, runs: Sequence[ArrayLike], rng: np.random.Generator, shapes: list[tuple[int, ...]]
    ) -> np.ndarray:
        def blocks() -> Iterator[np.ndarray]:
            for number in rng.permutation(len(runs)):
                run = _standardised(runs, int(number), shapes[0][1] if shapes else None)
                shapes.append(run.shape)
                yield from (run[rows] for rows in chunks(len(run), max(100, self.n_components)))
                if sum(n for n, _ in shapes) >= max(VOLUMES_TO_START, 10 * self.n_components):
                    return

        maps = principal_maps(blocks(), self.n_components)
        if len(maps) < self.n_components:
            raise ValueError(
                f"The runs span only {len(maps)} dimensions, too few for {self.n_components} "
                "atoms. Ask for fewer atoms, or give more volumes."
            )
        share = min(1, 2 / self.n_components)
        return np.stack([sparse_atom(values, share, self.positive) for values in quartimax(maps)])

    def transform(self, runs: Sequence[ArrayLike]) -> list[np.ndarray]:
        """The least-squares loadings (volumes, atoms) of each standardised run."""
        check_is_fitted(self)
        loadings, n_voxels = Loadings([self.components_]), self.components_.shape[1]
        return [loadings.of(_standardised(runs, n, n_voxels)) for n in range(len(runs))]

    def score(self, runs: Sequence[ArrayLike]) -> float:
        """The share of the standardised runs' variance that the atoms explain."""
        check_is_fitted(self)
        loadings, explained, total = Loadings([self.components_]), 0.0, 0.0
        for number in range(len(runs)):
            run = _standardised(runs, number, self.components_.shape[1])
            products = run @ self.components_.T
            explained += np.sum((products @ loadings.inverse) * products)
            total += np.einsum("ij,ij->j", run, run).sum(dtype=float)
        return float(explained / total)


def _standardised(runs: Sequence[ArrayLike], number: int, n_voxels: int | None) -> np.ndarray:
    run = check_array(runs[number], ensure_min_samples=2, input_name=f"run {number + 1}")
    if n_voxels not in (None, run.shape[1]):
        raise ValueError(f"Run {number + 1} has {run.shape[1]} voxels, and others {n_voxels}.")
    # Subtracting a volume first leaves a constant voxel at exactly zero.
    centred = np.empty(run.shape, np.float32)
    np.subtract(run, run[0], out=centred, dtype=np.result_type(run, np.float32))
    centred -= centred.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(run))
    centred /= np.where(spread > 0, spread, 1)
    return centred


def _subsets(n_voxels: int, reduction: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Random shares of the voxels, which take each once before any comes again."""
    while True:
        yield from map(np.sort, np.array_split(rng.permutation(n_voxels), reduction))
