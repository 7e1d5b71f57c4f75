"""Task runs with a known truth, built without the code under test."""

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, signal, stats

FINE = 0.05
LAGS = np.arange(0, 32, FINE)


def double_gamma(peak=5.0):
    """SPM's HRF, stretched in time so that it peaks at 1 after ``peak`` seconds."""
    times = LAGS * 5 / peak
    curve = stats.gamma.pdf(times, 6) - stats.gamma.pdf(times, 16) / 6
    return curve / curve.max()


def random_events(rng, seconds, conditions="ab", spacing=6.0, duration=1.0):
    count = int((seconds - 10) / spacing)
    onsets = np.round((np.arange(count) + rng.random(count)) * spacing / FINE) * FINE
    names = rng.permutation(np.resize(list(conditions), count))
    return pd.DataFrame({"onset": onsets, "duration": duration, "trial_type": names})


def task_signal(events, n_volumes, t_r, amplitudes, peaks):
    """The response of each voxel, given its amplitude by condition and its time to peak."""
    length = round(n_volumes * t_r / FINE)
    total = np.zeros((n_volumes, len(peaks)))
    for name, amplitude in amplitudes.items():
        boxcar = np.zeros(length + 2000)
        for event in events[events.trial_type == name].itertuples():
            start, stop = round(event.onset / FINE), round((event.onset + event.duration) / FINE)
            boxcar[start:stop] += 0.5
            boxcar[start + 1 : stop + 1] += 0.5
        for peak in np.unique(peaks):
            response = signal.fftconvolve(boxcar, double_gamma(peak)) / double_gamma().sum()
            sampled = response[np.rint(np.arange(n_volumes) * t_r / FINE).astype(int)]
            total[:, peaks == peak] += np.outer(sampled, (amplitude * (peaks > 0))[peaks == peak])
    return total


def noise(rng, n_volumes, shape, rho=0.3, smoothing=0.0):
    """AR(1) noise of unit variance, of shape (volumes, voxels); ``smoothing`` is σ in voxels."""
    white = rng.standard_normal((n_volumes + 20, *np.atleast_1d(shape)))
    if smoothing:
        white = ndimage.gaussian_filter(white, (0, *[smoothing] * 3), mode="wrap")
        white /= white.std()
    series = white.reshape(len(white), -1)
    for t in range(1, len(series)):
        series[t] = rho * series[t - 1] + np.sqrt(1 - np.square(rho)) * series[t]
    return series[20:]


def study(rng, amplitudes, peaks, n_runs=1, n_volumes=160, t_r=2.0, shape=None, **noise_options):
    """Runs and their events."""
    events = [random_events(rng, n_volumes * t_r, list(amplitudes)) for _ in range(n_runs)]
    runs = [
        task_signal(table, n_volumes, t_r, amplitudes, peaks)
        + noise(rng, n_volumes, shape or len(peaks), **noise_options)
        + 100
        for table in events
    ]
    return runs, events


def box_mask(shape, size=3.0):
    return nib.Nifti1Image(np.ones(shape, np.uint8), np.diag([size, size, size, 1]))
