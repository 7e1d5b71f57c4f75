"""How close held-out predictions and reconstructions come."""

import numpy as np

from bidsapp.numerics.fanout import chunks


class Tally:
    """Each voxel's scores over all folds, from sums, so that no fold's predictions are kept."""

    def __init__(self, n_voxels: int) -> None:
        self.count = 0
        self.errors = np.zeros(n_voxels)
        # These have a row for the responses and one for the predictions.
        self.sums, self.squares, self.steps = np.zeros((3, 2, n_voxels))

    def add(self, responses: np.ndarray, predicted: np.ndarray) -> None:
        """Count a fold, whose rows are in the order of time."""
        self.count += len(responses)
        for voxels in chunks(len(self.errors), 1024):
            both = np.array([responses[:, voxels], predicted[:, voxels]], float)
            self.errors[voxels] += _squares(both[0] - both[1])
            self.sums[:, voxels] += both.sum(axis=1)
            self.squares[:, voxels] += _squares(both)
            self.steps[:, voxels] += _squares(np.diff(both, axis=1))

    def _variation(self) -> np.ndarray:
        """Sums of squares about the mean; infinite, to divide by, where nothing varies."""
        totals = self.squares - self.sums**2 / self.count
        return np.where(totals > 1e-13 * self.squares, totals, np.inf)

    def r2(self) -> np.ndarray:
        """The share of variance that is predicted; 0 for a constant voxel."""
        total = self._variation()[0]
        return np.where(np.isfinite(total), 1 - self.errors / total, 0)

    def z(self) -> np.ndarray:
        """An approximate z of the correlation of responses and predictions."""
        totals = self._variation()
        products = (self.squares.sum(axis=0) - self.errors) / 2
        products -= self.sums.prod(axis=0) / self.count
        correlation = (products / np.sqrt(totals.prod(axis=0))).clip(-0.999999, 0.999999)
        shared = (1 - self.steps / (2 * totals)).prod(axis=0).clip(0, 0.95)
        # Bartlett's correction. Two folds train on each other, which doubles the variance again.
        effective = self.count * (1 - shared) / (1 + shared) / 2
        return np.arctanh(correlation) * np.sqrt(effective)


def _squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("...tv,...tv->...v", values, values)


def reconstruction_scores(
    images: np.ndarray, reconstructed: np.ndarray, mean_images: np.ndarray
) -> tuple[float, float]:
    """The mean correlation over pixels, and R², both beyond what the mean image gives."""
    seen, found = (
        (part - mean_images).reshape(len(images), -1).T for part in (images, reconstructed)
    )
    r2 = 1 - np.sum((seen - found) ** 2) / max(np.sum(seen**2), 1e-30)
    seen, found = seen - seen.mean(axis=0), found - found.mean(axis=0)
    norms = np.sqrt(_squares(seen) * _squares(found))
    correlations = np.sum(seen * found, axis=0) / np.where(norms > 0, norms, np.inf)
    return float(correlations.mean()), float(r2)
