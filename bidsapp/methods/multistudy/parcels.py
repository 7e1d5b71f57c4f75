"""A stand-in for functional atoms where there are no runs to learn them from."""

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from bidsapp.numerics.fanout import RandomState

SAMPLED_PER_PARCEL = 40


def even_parcels(
    coordinates: np.ndarray, count: int, random_state: RandomState = 0
) -> sparse.csr_array:
    """Compact parcels (parcels, locations) of like size, by k-means on the coordinates alone."""
    rng = np.random.default_rng(random_state)
    sample = rng.permutation(coordinates)[: SAMPLED_PER_PARCEL * count]
    means = KMeans(count, init=sample[:count], n_init=1, max_iter=30).fit(sample)
    places = means.predict(coordinates), np.arange(len(coordinates))
    return sparse.csr_array((np.ones(len(coordinates)), places), (count, len(coordinates)))
