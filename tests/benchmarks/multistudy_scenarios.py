"""Studies whose classes differ along a few latent factors, shared or not."""

import numpy as np

from bidsapp.methods.multistudy import compare_decoders


class PlantedStudies:
    """Loadings with correlated noise. Related studies share their factors and their noise's."""

    def __init__(self, seed=0, n_features=200, n_factors=6, signal=3.0):
        self.rng = rng = np.random.default_rng(seed)
        axes = np.linalg.qr(rng.normal(size=(n_features, 2 * n_factors)))[0].T
        self.factors = signal * np.array(np.split(axes, 2)) / n_factors**0.5
        self.nuisance = 0.7 * rng.normal(size=(2, 20, n_features)) / 20**0.5

    def classes(self, count, family=0):
        return self.rng.normal(size=(count, self.factors.shape[1])) @ self.factors[family]

    def draw(self, classes, n_subjects, family=0):
        """Samples, labels and subjects, with a map of each class from each subject."""
        y = np.tile(np.arange(len(classes)), n_subjects)
        noise = self.rng.normal(size=(len(y), classes.shape[1]))
        noise += self.rng.normal(size=(len(y), self.nuisance.shape[1])) @ self.nuisance[family]
        return classes[y] + noise, y, np.arange(len(y)) // len(classes)

    def pair(self, related, n_small=8, n_large=100):
        """What ``fit`` takes for a small and a large study, and test samples of the small one."""
        small, family = self.classes(4), 0 if related else 1
        tested, first = self.draw(small, 200)[:2], self.draw(small, n_small)
        second = self.draw(self.classes(12, family), n_large, family)
        X, y, groups = map(np.concatenate, zip(first, second, strict=True))
        studies = np.repeat(["small", "large"], [len(first[1]), len(second[1])])
        return (X, y, studies, groups), tested


def small_accuracy(decoder, pairs):
    """The small study's accuracy on new subjects, in each pair."""
    return np.array(
        [
            np.mean(decoder.fit(*known).predict(X, ["small"] * len(y)) == y)
            for known, (X, y) in pairs
        ]
    )


def noise_p_values(decoder, n_repeats):
    """Those of five studies of ten subjects at a time, whose maps say nothing of their labels."""
    rng, number = np.random.default_rng(0), np.arange(200)
    layout = number % 4, number // 40, number // 4
    draws = (
        rng.normal(size=(200, 30)) + rng.normal(size=(50, 30))[layout[2]] for _ in range(n_repeats)
    )
    results = (compare_decoders({"": decoder}, X, *layout, random_state=rng) for X in draws)
    return np.concatenate([result.scores["p_value"] for result in results])
