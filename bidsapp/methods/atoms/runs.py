"""A lazy sequence of runs, served as standardised batches with no copy of a whole run."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from bidsapp.numerics.jit import kernel

Runs = Sequence[ArrayLike] | np.ndarray


class TooFewDimensions(ValueError):
    """The runs vary in fewer ways than there are atoms to learn."""


class Stream:
    """Checks each run as it is first needed. A single array (volumes, voxels) is one run."""

    def __init__(self, runs: Any, n_voxels: int | None = None) -> None:
        if isinstance(runs, Iterator) or not hasattr(runs, "__len__") or not len(runs):
            raise ValueError("runs is a sequence of arrays (volumes, voxels), with at least one.")
        nested = isinstance(runs, list | tuple) and np.ndim(runs[0]) == 1
        self.runs = [runs] if nested or getattr(runs, "ndim", 3) == 2 else runs
        self.n_voxels = n_voxels

    def __len__(self) -> int:
        return len(self.runs)

    def batches(
        self, numbers: Iterable[int], size: int, rng: np.random.Generator | None = None
    ) -> Iterator[np.ndarray]:
        """From ``size`` to twice as many volumes at a time, shuffled within a run by ``rng``."""
        for number in numbers:
            run = self._read(int(number))
            means, squares = _moments(run)
            if not np.isfinite(squares).all():
                raise ValueError(f"Run {number + 1} contains NaN or infinity.")
            scales = (1 / np.sqrt(np.where(squares > 0, squares, np.inf))).astype(np.float32)
            order = np.arange(len(run)) if rng is None else rng.permutation(len(run))
            for rows in np.array_split(order, max(1, len(run) // size)):
                yield _standardised(run, rows, means, scales)
            del run

    def _read(self, number: int) -> np.ndarray:
        run = check_array(self.runs[number], ensure_all_finite=False, ensure_min_samples=2)
        if self.n_voxels not in (None, run.shape[1]):
            raise ValueError(f"Run {number + 1} has {run.shape[1]} voxels, not {self.n_voxels}.")
        self.n_voxels = run.shape[1]
        if run.dtype != np.float32:
            # A large baseline would take up the digits of float32.
            single = np.empty(run.shape, np.float32)
            with np.errstate(invalid="ignore"):
                run = np.subtract(run, run[0], out=single, dtype=np.result_type(run, single))
        run = np.ascontiguousarray(run).view()
        run.flags.writeable = False  # One type of array, so one compiled kernel.
        return run


@kernel
def _moments(run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's mean and variance; that of a constant voxel is exactly zero."""
    n_volumes, n_voxels = run.shape
    sums, squares, means = np.zeros(n_voxels), np.zeros(n_voxels), np.empty(n_voxels, np.float32)
    for t in range(n_volumes):
        for v in range(n_voxels):
            change = np.float64(run[t, v] - run[0, v])
            sums[v] += change
            squares[v] += change * change
    for v in range(n_voxels):
        means[v] = run[0, v] + sums[v] / n_volumes
        squares[v] = squares[v] / n_volumes - (sums[v] / n_volumes) ** 2
    return means, squares


@kernel
def _standardised(
    run: np.ndarray, rows: np.ndarray, means: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    batch = np.empty((len(rows), run.shape[1]), np.float32)
    for position in range(len(rows)):
        volume = run[rows[position]]
        for v in range(len(volume)):
            batch[position, v] = (volume[v] - means[v]) * scales[v]
    return batch
