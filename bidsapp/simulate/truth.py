"""What is planted: foci and their HRFs, a graph of regions, and responses to a film."""

from dataclasses import dataclass

import numpy as np

from bidsapp.simulate.anatomy import Brain, seitzman_regions
from bidsapp.simulate.noise import autoregressive
from bidsapp.simulate.study import Study

# One focus in each hemisphere, in MNI mm.
FOCI = {
    "face": ((-42, -74, -12), (42, -74, -12)),
    "house": ((-26, -44, -10), (26, -44, -10)),
    "tone": ((-54, -20, 8), (54, -20, 8)),
}
FOCUS_SIGMA, FOCUS_JITTER = 8.0, 4.0
# The peak of one trial's response, in percent of the baseline. The noise has an SD of 1.
FOCUS_AMPLITUDE = 4.0
N_SHARED_COMPONENTS = 10
# How much of a film topography is the same in every subject.
ANATOMICAL_SHARE = 0.15
PATIENT_NETWORKS, N_PATIENT_EDGES = ("DefaultMode", "FrontoParietal"), 12


@dataclass(frozen=True, eq=False)
class Population:
    """What all subjects share. The last axis of a map is the location."""

    coordinates: np.ndarray  # (locations, 3), in mm
    conditions: np.ndarray  # (3,) names
    foci: np.ndarray  # (conditions, hemispheres, 3), before each subject's jitter
    time_to_peak: np.ndarray  # of the HRF, in seconds
    regions: np.ndarray  # the nearest region, as a row of the next four
    region_coordinates: np.ndarray  # (300, 3)
    networks: np.ndarray  # (300,) names
    edges: np.ndarray  # (300, 300), true for a direct link, always within a network
    patient_edges: np.ndarray  # (300, 300), the links between networks that only patients have
    shared_response: np.ndarray  # (film runs, volumes, components)
    common_topography: np.ndarray  # (components, locations), zero where the film does nothing


@dataclass(frozen=True, eq=False)
class Individual:
    """What one subject has."""

    foci: np.ndarray  # (conditions, hemispheres, 3)
    effects: np.ndarray  # (conditions, locations), in percent
    precision: np.ndarray  # (300, 300), of the regions' signals, which have unit variance
    topography: np.ndarray  # (components, locations)


def draw_population(study: Study, brain: Brain, rng: np.random.Generator) -> Population:
    coordinates, table = brain.domain.coordinates, seitzman_regions()
    x, y, _ = coordinates.T
    networks = table["network"].to_numpy(str)
    edges, patient_edges = _network_edges(networks, rng), _patient_edges(networks, rng)
    shared = [autoregressive((study.n_volumes, N_SHARED_COMPONENTS), 0.6, rng) for _ in range(2)]
    topography = rng.standard_normal((N_SHARED_COMPONENTS, len(x)), np.float32) * (y < -40)
    return Population(
        coordinates=coordinates,
        conditions=np.array(list(FOCI)),
        foci=np.array(list(FOCI.values()), float),
        time_to_peak=np.round(5.25 + 1.25 * np.sin(x / 60 + (y + 46) / 50), 1),
        regions=brain.regions,
        region_coordinates=table[["x", "y", "z"]].to_numpy(),
        networks=networks,
        edges=edges,
        patient_edges=patient_edges,
        shared_response=np.stack(shared),
        common_topography=topography,
    )


def draw_individual(
    population: Population, brain: Brain, patient: bool, score: float, rng: np.random.Generator
) -> Individual:
    """A subject whose face foci grow with ``score``, a standard normal number."""
    foci = population.foci + FOCUS_JITTER * rng.standard_normal(population.foci.shape)
    amplitudes = FOCUS_AMPLITUDE * np.exp([0.25 * score, 0, 0])
    effects = np.zeros((len(foci), brain.domain.size), np.float32)
    for condition, side in np.ndindex(foci.shape[:2]):
        # Centred on a location, a focus keeps its full height on any grid or surface.
        centre = population.coordinates[brain.distances(foci[condition, side]).argmin()]
        sigmas = brain.distances(centre) / FOCUS_SIGMA
        effects[condition] += amplitudes[condition] * np.exp(-0.5 * sigmas**2) * (sigmas < 3)
        foci[condition, side] = centre
    precision = _precision(population, patient, rng)
    common = population.common_topography
    own = rng.standard_normal(common.shape, np.float32) * (common != 0)
    topography = (ANATOMICAL_SHARE * common + own) / np.float32(np.sqrt(N_SHARED_COMPONENTS))
    return Individual(foci, effects, precision, topography)


def _network_edges(networks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two random rings through each network, which is thus both connected and sparse."""
    edges = np.zeros((len(networks),) * 2, bool)
    for name in np.unique(networks):
        for _ in range(2):
            ring = rng.permutation(np.flatnonzero(networks == name))
            edges[ring, np.roll(ring, 1)] = True
    return edges | edges.T


def _patient_edges(networks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    first, second = (
        rng.choice(np.flatnonzero(networks == name), N_PATIENT_EDGES, replace=False)
        for name in PATIENT_NETWORKS
    )
    edges = np.zeros((len(networks),) * 2, bool)
    edges[first, second] = True
    return edges | edges.T


def _precision(population: Population, patient: bool, rng: np.random.Generator) -> np.ndarray:
    """A graph Laplacian with the subject's own weights, scaled to unit variances."""
    strength = population.edges + 2.0 * patient * population.patient_edges
    weights = np.triu(strength * rng.lognormal(0, 0.3, strength.shape))
    weights += weights.T
    # A leak that falls with a network's size gives each the same inner correlation, near 0.4.
    sizes = (population.networks[:, None] == population.networks).sum(axis=1)
    precision = np.diag(weights.sum(axis=1) + 4 / sizes) - weights
    deviations = np.sqrt(np.diag(np.linalg.inv(precision)))
    return precision * np.outer(deviations, deviations)
