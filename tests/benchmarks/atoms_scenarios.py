"""Runs made of planted, overlapping blobs, drawn only when they are asked for."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment


class PlantedRuns(Sequence):
    """Each atom is two blobs, of a size of its own; their signals correlate a little."""

    def __init__(self, n_runs, n_volumes, shape, n_atoms, signal=1.0, seed=0):
        self.n_runs, self.n_volumes, self.signal, self.seed = n_runs, n_volumes, signal, seed
        rng, voxels = np.random.default_rng(seed), np.indices(shape).reshape(len(shape), -1).T
        radius = 0.5 * (len(voxels) / n_atoms) ** (1 / len(shape))
        self.atoms = np.zeros((n_atoms, len(voxels)), np.float32)
        for atom in self.atoms:
            size = radius * rng.uniform(0.7, 1.3)
            for centre in rng.random((2, len(shape))) * shape:
                atom += (1 - np.sum((voxels - centre) ** 2, axis=1) / size**2).clip(0)
        self.mixing = np.eye(n_atoms) + 0.4 * rng.normal(size=(n_atoms, n_atoms)) / n_atoms**0.5

    def __len__(self):
        return self.n_runs

    def __getitem__(self, number):
        rng = np.random.default_rng([self.seed, range(self.n_runs)[number]])
        codes = self.signal * rng.normal(size=(self.n_volumes, len(self.atoms))) @ self.mixing
        run = rng.standard_normal((self.n_volumes, self.atoms.shape[1]), np.float32)
        run += codes.astype(np.float32) @ self.atoms
        return run

    def recovery(self, found):
        """The correlation of each planted atom with its match, up to order and sign."""
        similarity = abs(np.corrcoef(self.atoms, found)[: len(self.atoms), len(self.atoms) :])
        similarity = np.nan_to_num(similarity)
        return similarity[linear_sum_assignment(similarity, maximize=True)]
