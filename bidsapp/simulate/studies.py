"""Several small studies whose contrast maps are sums of the same cognitive networks."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from bidsapp.simulate.anatomy import Brain

# The foci of each term, in MNI mm. The terms of a family exclude each other.
TERMS = {
    "modality/visual": ((-14, -92, 2), (14, -92, 2)),
    "modality/auditory": ((-54, -20, 8), (54, -20, 8)),
    "content/faces": ((-42, -56, -18), (42, -56, -18)),
    "content/words": ((-50, 22, 12), (-56, -48, 14)),
    "content/numbers": ((-36, -54, 46), (36, -54, 46)),
    "response/left": ((38, -22, 58),),
    "response/right": ((-38, -22, 58),),
}
FOCUS_SIGMA = 10.0
# The contrasts of the first study and of the others, and their subjects as multiples.
LARGE, SMALL = (8, 5), (4, 1)
# The SD of each kind of noise; a network has a peak of one.
NETWORK_NOISE, REGION_NOISE, VOXEL_NOISE, CONTRAST_QUIRK = 0.2, 0.6, 0.6, 0.1


def term_networks(brain: Brain) -> np.ndarray:
    """The map (terms, locations) that each term adds to a contrast."""
    networks = np.zeros((len(TERMS), brain.domain.size), np.float32)
    for network, foci in zip(networks, TERMS.values(), strict=True):
        for focus in foci:
            centre = brain.domain.coordinates[brain.distances(focus).argmin()]
            network += np.exp(-0.5 * (brain.distances(centre) / FOCUS_SIGMA) ** 2)
    return networks


def draw_contrasts(rng: np.random.Generator, count: int) -> dict[str, tuple[str, ...]]:
    """The terms of each of a study's contrasts, by its label: one term of each family."""
    families: dict[str, list[str]] = {}
    for term in TERMS:
        families.setdefault(term.split("/")[0], []).append(term)
    every = list(product(*families.values()))
    chosen = [every[number] for number in rng.permutation(len(every))[:count]]
    return {"".join(term.split("/")[1].title() for term in terms): terms for terms in chosen}


def draw_maps(
    contrasts: dict[str, tuple[str, ...]], n_subjects: int, brain: Brain, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The maps (contrasts, locations) of each subject, in the study's own units."""
    networks, count = term_networks(brain), len(contrasts)

    def regional(n_maps: int) -> np.ndarray:
        return rng.standard_normal((n_maps, brain.regions.max() + 1))[:, brain.regions]

    present = np.array([[term in terms for term in TERMS] for terms in contrasts.values()])
    quirks, units = CONTRAST_QUIRK * (regional(1) + regional(count)), rng.lognormal(0, 0.5)
    for _ in range(n_subjects):
        maps = (present + NETWORK_NOISE * rng.standard_normal(present.shape)) @ networks + quirks
        maps += REGION_NOISE * (regional(count) + 0.5 * regional(1))
        yield units * (maps + VOXEL_NOISE * rng.standard_normal(maps.shape))
