"""A small shared response model around every location, scored by segment matching."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from bidsapp.methods.alignment.halves import Fold, halve_series
from bidsapp.methods.alignment.matching import Products, match_against
from bidsapp.methods.alignment.series import Subject, as_subjects, zscore
from bidsapp.methods.alignment.solver import balance
from bidsapp.methods.alignment.waves import PatchFit, Schedule
from bidsapp.methods.base import Estimator
from bidsapp.numerics.domain import Domain, as_domain
from bidsapp.numerics.fanout import Mapper, RandomState, chunks, spawn_seeds
from bidsapp.numerics.geodesic import Geodesics
from bidsapp.numerics.geometry import Grid, Mesh
from bidsapp.numerics.ranges import Interval

CUBE_REACH = 2
EDGES_PER_RADIUS = 6
RADII_PER_PATCH = 4
BALANCE_FLOOR = 1.0
SCORED_VALUES = 2**17
"""So few values stay in the cache from z-scoring to matching."""


class Patch(NamedTuple):
    """Nearby centres, and the columns around each."""

    centres: np.ndarray
    neighbourhoods: list[np.ndarray]


class SearchlightSharedResponse(Estimator):
    """Map where subjects share a response (Zhang et al. 2016).

    Around each location, a probabilistic model with orthonormal maps is fitted on one half of
    the time and matches the segments of the other, both ways. Neighbouring searchlights hold
    mostly the same voxels, so they are fitted in waves, and each starts from the training
    response of a neighbour. One that finds a much stronger response than that iterates on.

    Parameters
    ----------
    mask : image or Domain
        The locations, which are the same in all subjects.
    n_components : int
        Lowered for a searchlight with fewer locations.
    radius : float, optional
        In mm, geodesic on surfaces. By default a searchlight is a cube of 5 × 5 × 5 voxels, or
        a disc of about as many vertices.
    n_iter : int
        Iterations of a searchlight that starts afresh.
    n_warm_iter : int
        Iterations of one that starts from a close neighbour; 0 starts all afresh.
    window : int
        The length of a segment, in volumes.
    random_state : int, Generator or None

    Attributes
    ----------
    accuracy_ : ndarray of shape (n_locations,)
        The mean over subjects and halves.
    subject_accuracy_ : ndarray of shape (n_subjects, n_locations)
    chance_ : float
        The chance level, as in `score_alignment`, of a sample of the searchlights.
    """

    parameter_ranges: ClassVar = {
        "n_components": Interval(1, integer=True),
        "radius": Interval(0, strict=True, optional=True),
        "n_iter": Interval(1, integer=True),
        "n_warm_iter": Interval(0, integer=True),
        "window": Interval(1, integer=True),
    }

    def __init__(
        self,
        mask: Any,
        n_components: int = 10,
        *,
        radius: float | None = None,
        n_iter: int = 10,
        n_warm_iter: int = 2,
        window: int = 6,
        random_state: RandomState = 0,
    ) -> None:
        self.mask = mask
        self.n_components = n_components
        self.radius = radius
        self.n_iter = n_iter
        self.n_warm_iter = n_warm_iter
        self.window = window
        self.random_state = random_state

    def fit(
        self,
        series: Sequence[Any],
        y: None = None,
        *,
        run_lengths: Sequence[int] | None = None,
        mapper: Mapper = map,
    ) -> Self:
        """Fit on one matrix of volumes by locations for each subject.

        Every patch of the brain reads its columns from all subjects, so what does not fit in
        memory should be a memory map.
        """
        self.check_parameters()
        halves, domain = halve_series(series, run_lengths, self.window), as_domain(self.mask)
        schedule = Schedule(self.n_components, self.n_iter, self.n_warm_iter, self.window)
        subjects = as_subjects(series, halves.segments)
        patches = list(cut_patches(domain, self.radius))
        tasks = zip(patches, spawn_seeds(self.random_state, len(patches)), strict=True)
        scores = mapper(partial(_score_patch, subjects, domain.size, halves.folds, schedule), tasks)
        self.subject_accuracy_ = np.zeros((len(subjects), domain.size), np.float32)
        self.chance_ = 0.0
        for patch, (accuracy, chance) in zip(patches, scores, strict=True):
            self.subject_accuracy_[:, patch.centres] = accuracy.T
            self.chance_ += chance * len(patch.centres) / domain.size
        self.accuracy_ = self.subject_accuracy_.mean(axis=0)
        return self


def cut_patches(domain: Domain, radius: float | None) -> Iterator[Patch]:
    """Every searchlight of a domain. None reaches from one of its parts into another."""
    for part, columns in zip(domain.parts, domain.slices, strict=True):
        if not part.size:
            continue
        patches = (
            _grid_patches(part, radius) if isinstance(part, Grid) else _mesh_patches(part, radius)
        )
        for centres, neighbourhoods in patches:
            yield Patch(centres + columns.start, [each + columns.start for each in neighbourhoods])


def _grid_patches(grid: Grid, radius: float | None) -> Iterator[Patch]:
    points, norm = (grid.coordinates, 2) if radius else (np.argwhere(grid.mask), np.inf)
    reach, tree = radius or CUBE_REACH, KDTree(points)
    for centres in _cubes(points, RADII_PER_PATCH * reach):
        found = tree.query_ball_point(points[centres], reach + 1e-6, p=norm, return_sorted=True)
        yield Patch(centres, [np.array(each) for each in found])


def _mesh_patches(mesh: Mesh, radius: float | None) -> Iterator[Patch]:
    vertices, faces = mesh.surface()
    edge = np.median(np.linalg.norm(vertices[faces[:, 0]] - vertices[faces[:, 1]], axis=1))
    reach, geodesics = radius or EDGES_PER_RADIUS * float(edge), Geodesics(vertices, faces)
    inside, numbers = np.flatnonzero(mesh.mask), mesh.column_numbers()
    for centres in _cubes(mesh.coordinates, RADII_PER_PATCH * reach):
        nearby, distances = geodesics.around(inside[centres], reach)
        columns = numbers[nearby]
        yield Patch(centres, [columns[np.isfinite(row) & (columns >= 0)] for row in distances])


def _cubes(points: np.ndarray, side: float) -> list[np.ndarray]:
    """The points of each cube of about this side. No sliver is left over at the far end."""
    offsets = points - points.min(axis=0)
    extent = offsets.max(axis=0) + 1e-6
    cells = np.floor(offsets / extent * np.maximum(np.round(extent / side), 1))
    cubes = np.unique(cells, axis=0, return_inverse=True)[1]
    return np.split(np.argsort(cubes, kind="stable"), np.cumsum(np.bincount(cubes))[:-1])


def _score_patch(
    subjects: list[Subject],
    n_columns: int,
    folds: Sequence[Fold],
    schedule: Schedule,
    task: tuple[Patch, int],
) -> tuple[np.ndarray, float]:
    """The accuracy at each centre for each subject, and the chance level at one of them."""
    patch, seed = task
    columns = np.unique(np.concatenate(patch.neighbourhoods))
    rows = [np.searchsorted(columns, each) for each in patch.neighbourhoods]
    data = [each.open().expect(n_voxels=n_columns).read(columns)[0].T for each in subjects]
    accuracy, chance = np.zeros((len(folds), len(rows), len(subjects))), 0.0
    for fold, found in zip(folds, accuracy, strict=True):
        train, test = (np.array([x[:, at] for x in data], order="C") for at in fold)
        train -= train.mean(axis=2, keepdims=True)
        for members, batch, response in PatchFit(train, rows, schedule, seed).run():
            projected = batch.transform(response, balance(response, BALANCE_FLOOR), test)
            for at in chunks(len(members), max(1, SCORED_VALUES // projected[0].size)):
                scores = zscore(projected[at])
                others = scores.sum(axis=1, keepdims=True) - scores
                found[members[at]] = match_against(scores, others, schedule.window)
        chance += Products.of(scores[-1, 0], others[-1, 0]).chance(schedule.window)
        del train, test, batch
    return accuracy.mean(axis=0), chance / len(folds)
