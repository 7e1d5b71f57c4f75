"""Studies whose classes differ along a few latent factors, shared or not."""

import numpy as np


class PlantedStudies:
    """Loadings with correlated noise. Studies of one ``family`` share their factors."""

    def __init__(self, seed=0, n_features=200, n_factors=6, signal=2.0):
        self.rng = rng = np.random.default_rng(seed)
        axes = np.linalg.qr(rng.normal(size=(n_features, 2 * n_factors)))[0].T
        self.factors = signal * np.array(np.split(axes, 2)) / n_factors**0.5
        self.nuisance = rng.normal(size=(20, n_features)) / 20**0.5

    def classes(self, count, family=0):
        return self.rng.normal(size=(count, self.factors.shape[1])) @ self.factors[family]

    def draw(self, classes, n_subjects):
        """Samples, labels and subjects, with a map of each class from each subject."""
        y = np.tile(np.arange(len(classes)), n_subjects)
        noise = self.rng.normal(size=(len(y), classes.shape[1]))
        noise += 0.7 * self.rng.normal(size=(len(y), len(self.nuisance))) @ self.nuisance
        return classes[y] + noise, y, np.arange(len(y)) // len(classes)

    def pair(self, related, n_small=8, n_large=100):
        """What ``fit`` takes for a small and a large study, and test samples of the small one."""
        small = self.classes(4)
        tested, first = self.draw(small, 200)[:2], self.draw(small, n_small)
        second = self.draw(self.classes(12, 0 if related else 1), n_large)
        X, y, groups = map(np.concatenate, zip(first, second, strict=True))
        studies = np.repeat(["small", "large"], [len(first[1]), len(second[1])])
        return (X, y, studies, groups), tested
