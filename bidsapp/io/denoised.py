"""What another tool's denoising did to a run, as far as the run itself shows."""

import numpy as np

COLUMNS_PER_VOLUME = 4
FEWEST_COLUMNS = 1000
# As shares of the mean power. Unfiltered runs keep a floor of thermal noise far above both.
STOP_BAND = 5e-3
REMOVED = 1e-4


def _sample(data: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """At least ``count`` evenly spread columns where there are as many, standardised."""
    series = np.array(data[:, :: max(data.shape[1] // count, 1)][rows], float)
    series -= series.mean(axis=0)
    return series / np.maximum(series.std(axis=0), np.finfo(float).tiny)


def is_low_passed(data: np.ndarray, keep: np.ndarray) -> bool:
    """Whether the highest frequencies are all but gone."""
    from scipy.fft import dct

    power = dct(_sample(data, keep, FEWEST_COLUMNS), axis=0, norm="ortho") ** 2
    return bool(np.median(power[-max(len(power) // 8, 1) :].mean(axis=0)) < STOP_BAND)


def removed_signals(data: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Orthonormal signals, besides the mean, of which no column holds any.

    They span the confounds and drifts that were regressed out. There are none if the columns
    are too few to tell. A low-pass filter hides them, so rule that out first.
    """
    count = int(keep.sum())
    none = np.zeros((len(keep), 0))
    if data.shape[1] < COLUMNS_PER_VOLUME * count:
        return none
    series = _sample(data, keep, max(COLUMNS_PER_VOLUME * count, FEWEST_COLUMNS))
    gram = series @ series.T
    level = gram.trace() / count
    powers, vectors = np.linalg.eigh(gram + level / count)
    if (found := np.count_nonzero(powers < REMOVED * level)) > count / 2:
        return none
    signals = np.zeros((len(keep), found))
    signals[keep] = vectors[:, :found]
    return signals
