"""Maps that predict a target through known weights, and the errors that a test makes on them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bidsapp.numerics.domain import Domain

SIDE = 40
GRID = Domain.from_mask(np.ones((SIDE, SIDE, 1)), np.eye(4))
_corner = (np.arange(SIDE) < 4) | (np.arange(SIDE) >= SIDE - 4)
WEIGHTS = np.outer(_corner, _corner).ravel().astype(float)


class Simulation(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None = None
    support: np.ndarray = WEIGHTS > 0


def smooth_maps(rng, count, shape=(SIDE, SIDE), sigma=1.0):
    noise = rng.standard_normal((count, *shape), np.float32)
    maps = ndimage.gaussian_filter(noise, (0, *[sigma] * len(shape))).reshape(count, -1)
    return maps / maps.std()


def noisy(rng, signal, ratio=10):
    """The signal plus noise with ``1/ratio`` of its variance."""
    return signal + rng.normal(size=len(signal)) * signal.std() / np.sqrt(ratio)


def continuous(rng):
    X = smooth_maps(rng, 100)
    return Simulation(X, noisy(rng, X @ WEIGHTS))


def binary(rng):
    X, y, *_ = continuous(rng)
    return Simulation(X, y > 0)


def repeated_trait(rng):
    """100 subjects with one score and three similar maps each."""
    X, y, *_ = continuous(rng)
    groups = np.repeat(np.arange(100), 3)
    return Simulation(X[groups] + 0.3 * smooth_maps(rng, 300), y[groups], groups)


def repeated_trials(rng):
    """30 subjects with five trials each, and weights of their own around the common ones."""
    groups = np.repeat(np.arange(30), 5)
    X = smooth_maps(rng, 150) + smooth_maps(rng, 30)[groups]
    weights = WEIGHTS + 0.05 * smooth_maps(rng, 30)[groups]
    return Simulation(X, noisy(rng, np.sum(X * weights, axis=1)), groups)


def wide(rng):
    """Enough clusters with a weight for knockoffs to select any."""
    X, support = smooth_maps(rng, 150), np.arange(GRID.size) < 4 * SIDE
    return Simulation(X, noisy(rng, X @ support), None, support)


def paired(rng):
    """20 subjects with two conditions, which differ in two of the corners."""
    support = (WEIGHTS > 0) & (np.arange(GRID.size) < GRID.size // 2)
    groups, y = np.tile(np.arange(20), 2), np.repeat([1, 0], 20)
    X = smooth_maps(rng, 40) + 2 * smooth_maps(rng, 20)[groups] + 3 * y[:, None] * support
    return Simulation(X, y, groups, support)


def null_small(rng):
    return Simulation(smooth_maps(rng, 30), rng.normal(size=30), None, WEIGHTS < 0)


def null_repeated(rng):
    """20 subjects whose conditions differ strongly, in patterns that they do not share."""
    groups, y = np.repeat(np.arange(20), 6), np.tile([-1, 1], 60)
    X = y[:, None] * smooth_maps(rng, 20)[groups] + 0.5 * smooth_maps(rng, 120)
    return Simulation(X, y, groups, WEIGHTS < 0)


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        continuous,
        binary,
        paired,
        repeated_trait,
        repeated_trials,
        wide,
        null_small,
        null_repeated,
    )
}


def distances_to(support):
    """How far each pixel lies from the support."""
    if not support.any():
        return np.full(len(support), np.inf)
    return ndimage.distance_transform_edt(~support.reshape(SIDE, SIDE)).ravel()


class Rates(NamedTuple):
    """Means over simulations, with an entry for each level."""

    familywise: np.ndarray
    false_discovery: np.ndarray
    recall: np.ndarray
    delta: float


def error_rates(model, scenario, n_simulations, levels=0.1):
    """A detection is false if it lies farther from the support than the model's own δ."""
    outcomes = []
    for seed in range(n_simulations):
        X, y, groups, support = scenario(np.random.default_rng(seed))
        found = model.fit(X, y, groups).corrected_pvalues_ <= np.asarray(levels)[..., None]
        false = np.sum(found & (distances_to(support) > model.delta_), axis=-1)
        share = false / np.maximum(found.sum(axis=-1), 1)
        recall = np.sum(found & support, axis=-1) / max(support.sum(), 1)
        outcomes.append((false > 0, share, recall, model.delta_))
    return Rates(*(np.mean(column, axis=0) for column in zip(*outcomes, strict=True)))
