"""Region series: checking, standardising, pooling and splitting them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.numerics.splits import block_folds

MIN_VOLUMES = 8
MAX_LAG = 20


class LazyMap(Sequence[np.ndarray]):
    """``function`` of each of ``items``, computed whenever it is asked for."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function = function
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyMap(self.function, self.items[index])
        return self.function(self.items[index])


def check_series(series: ArrayLike, name: str = "series") -> np.ndarray:
    """A centred float64 copy of a volumes-by-regions array, or a ``ValueError``."""
    array = np.array(series, dtype=np.float64, order="C")
    if array.ndim != 2 or array.shape[0] < MIN_VOLUMES or array.shape[1] < 2:
        raise ValueError(
            f"{name} must have volumes in rows (at least {MIN_VOLUMES}) and regions in columns "
            f"(at least 2); got shape {array.shape}."
        )
    if not np.isfinite(array).all():
        columns = np.flatnonzero(~np.isfinite(array).all(axis=0)).tolist()
        raise ValueError(f"{name} has NaN or infinity in columns {columns}; leave them out.")
    if constant := np.flatnonzero(np.ptp(array, axis=0) == 0).tolist():
        raise ValueError(f"{name} is constant in columns {constant}; leave them out.")
    array -= array.mean(axis=0)
    return array


def each_subject(
    subjects: Sequence[ArrayLike], n_regions: int | None = None, minimum: int = 1
) -> Iterator[np.ndarray]:
    """Each subject's checked series, read one at a time; all must have the same regions."""
    if len(subjects) < minimum:
        raise ValueError(f"At least {minimum} subjects are needed; got {len(subjects)}.")
    for index in range(len(subjects)):
        series = check_series(subjects[index], f"The series of subject {index}")
        n_regions = n_regions or series.shape[1]
        if series.shape[1] != n_regions:
            raise ValueError(f"Subject {index} has {series.shape[1]} regions, not {n_regions}.")
        yield series


def standardize(series: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and variance 1."""
    return (series - series.mean(axis=0)) / series.std(axis=0)


def second_moment(series: np.ndarray) -> np.ndarray:
    """The covariance of centred series, dividing by the number of volumes."""
    return series.T @ series / len(series)


def pearson(series: np.ndarray) -> np.ndarray:
    """The sample correlation matrix."""
    return second_moment(standardize(series))


def pool_runs(runs: Sequence[np.ndarray]) -> np.ndarray:
    """Runs end to end, each centred and brought to the runs' common variance in every region."""
    variances = [run.var(axis=0, dtype=np.float64) for run in runs]
    scale = np.sqrt(np.average(variances, axis=0, weights=[len(run) for run in runs]))
    return np.concatenate([standardize(run.astype(np.float64)) for run in runs]) * scale


def effective_volumes(series: np.ndarray) -> float:
    """How many independent volumes would estimate a correlation as well (Bartlett's formula)."""
    signals = standardize(series)
    lags = range(1, min(MAX_LAG, len(series) // 4) + 1)
    autocorrelation = np.array([np.vdot(signals[lag:], signals[:-lag]) for lag in lags])
    return float(len(series) / (1 + 2 * np.sum((autocorrelation / signals.size) ** 2)))


def ends(series: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last ``share`` of the volumes, each centred.

    Filtering spreads each volume over its neighbours, so the ends are kept apart.
    """
    length = int(share * len(series))
    first, last = series[:length], series[-length:]
    return first - first.mean(axis=0), last - last.mean(axis=0)


class Fold(NamedTuple):
    """Covariances, subjects first, of training and test volumes on the training scale."""

    train: np.ndarray
    test: np.ndarray
    train_share: float


def time_folds(subjects: Sequence[np.ndarray], n_folds: int) -> list[Fold]:
    """Folds that each hold out one stretch of every subject's volumes, with a margin around it."""
    splits = []
    for series in subjects:
        margin = min(round(len(series) / effective_volumes(series)) - 1, len(series) // 8)
        splits.append(block_folds(np.arange(len(series)), n_folds, margin))
    folds = []
    for fold in zip(*splits, strict=True):
        parts = [_hold_out(series, *rows) for series, rows in zip(subjects, fold, strict=True)]
        train, test, shares = map(np.array, zip(*parts, strict=True))
        folds.append(Fold(train, test, float(shares.mean())))
    return folds


def _hold_out(
    series: np.ndarray, train_rows: np.ndarray, test_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    train = series[train_rows]
    mean = train.mean(axis=0)
    # A region that is flat in the training volumes counts as unconnected there.
    scale = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), series.std(axis=0))
    covariance = second_moment((train - mean) / scale)
    np.fill_diagonal(covariance, 1)
    return covariance, second_moment((series[test_rows] - mean) / scale), len(train) / len(series)
