"""Subjects' effect maps on one grid, inside the group mask."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

import numpy as np

from bidsapp.errors import BadData, Unsuited
from bidsapp.io.coverage import group_mask
from bidsapp.io.images import open_image, read_mask, sampler_from
from bidsapp.io.inputs import Input
from bidsapp.io.journal import Journal, listing
from bidsapp.io.meshes import with_geometry
from bidsapp.io.settings import Settings
from bidsapp.io.templates import require_same_space
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.geometry import Grid


@dataclass(frozen=True, eq=False)
class GroupMaps:
    domain: Domain
    subjects: list[str]
    values: dict[str, np.ndarray]
    """Subjects × columns for each contrast. Where ``covered`` is false, the others' mean."""
    covered: np.ndarray
    """Subjects × columns; all true unless ``--group-coverage`` is below 1."""
    units: str


def gather_maps(
    inputs: Sequence[Input],
    contrasts: Sequence[str],
    settings: Settings,
    journal: Journal,
    mapper: Mapper,
) -> GroupMaps:
    by_subject = _complete_subjects(inputs, contrasts, journal)
    sources = [item for maps in by_subject.values() for items in maps for item in items]
    units = {item.metadata["Units"] for item in sources if "Units" in item.metadata}
    if len(units) > 1:
        raise BadData(f"The maps are in different units ({listing(sorted(units))}).")
    grid = _commonest_grid(sources)
    if region := settings.locations.mask:
        require_same_space(region[0], sources[0].entities)
        grid = grid.restrict(read_mask(region, grid))
    read = list(mapper(partial(_read_subject, grid=grid), list(by_subject.values())))

    coverage = {subject: own for subject, (own, _) in zip(by_subject, read, strict=True)}
    inside = group_mask(grid, coverage, sources[0].entities, settings, journal)
    covered = np.stack([own[inside] for own, _ in read])
    values = np.zeros((len(contrasts), *covered.shape), np.float32)
    for number, (own, maps) in enumerate(read):
        values[:, number, covered[number]] = maps[:, inside[own]]
    if not covered.all():
        values += ~covered * (values.sum(axis=1, keepdims=True) / covered.sum(axis=0))
    domain = with_geometry(
        grid.restrict(inside), sources[0].entities, sources[0].root, settings.locations.mesh
    )
    by_contrast = dict(zip(contrasts, values, strict=True))
    for contrast, rows in by_contrast.items():
        _note_copies(rows, list(by_subject), contrast, journal)
    return GroupMaps(
        domain, list(by_subject), by_contrast, covered, units.pop() if units else "a.u."
    )


def _complete_subjects(
    inputs: Sequence[Input], contrasts: Sequence[str], journal: Journal
) -> dict[str, list[list[Input]]]:
    """For each subject who has every contrast, the inputs of each."""
    found: dict[str, dict[str, list[Input]]] = {}
    for item in inputs:
        found.setdefault(item.subject, {}).setdefault(item.entities["contrast"], []).append(item)
    complete = {}
    for subject, maps in found.items():
        if lacking := [name for name in contrasts if name not in maps]:
            journal.exclude(f"sub-{subject}", f"no map of {listing(lacking)}")
        else:
            complete[subject] = [maps[name] for name in contrasts]
            if any(len(items) > 1 for items in complete[subject]):
                journal.note("A subject's maps from several sessions or runs were averaged.")
    if not complete:
        raise Unsuited(
            f"no subject has a map of each of {listing(contrasts)}: choose fewer with --contrast"
        )
    return complete


def _commonest_grid(sources: Sequence[Input]) -> Domain:
    """The grid that most maps are on, so that the fewest are interpolated."""
    if sources[0].paths[0].name.endswith((".gii", ".dscalar.nii")):
        return open_image(sources[0].paths).domain
    grids: dict[tuple, Domain] = {}
    counts: Counter[tuple] = Counter()
    for source in sources:
        domain = open_image(source.paths).domain
        key = tuple(
            (p.mask.shape, *p.affine.round(3).flat) for p in domain.parts if isinstance(p, Grid)
        )
        grids.setdefault(key, domain)
        counts[key] += 1
    return grids[counts.most_common(1)[0][0]]


def _read_subject(maps: list[list[Input]], grid: Domain) -> tuple[np.ndarray, np.ndarray]:
    """Which columns all of a subject's maps cover, and each contrast's mean there."""
    means = np.stack([np.mean([_read_map(item, grid) for item in items], axis=0) for items in maps])
    covered = np.isfinite(means).all(axis=0)
    return covered, means[:, covered]


def _read_map(source: Input, grid: Domain) -> np.ndarray:
    image = open_image(source.paths)
    if image.n_volumes != 1:
        raise BadData(f"{source.paths[0]} holds {image.n_volumes} maps, but an effect map is one.")
    (values,) = image.read()
    inside = np.isfinite(values)
    if inside.all() or _zero_padded(values, image.domain):
        inside &= values != 0
    if not inside.any():
        raise BadData(f"{source.paths[0]} is empty: every value is 0 or NaN.")
    sample = sampler_from(source.paths[0], image.domain.restrict(inside), grid)
    on_grid = np.full(grid.size, np.nan, np.float32)
    on_grid[sample.covered] = sample(values[inside])
    return on_grid


def _zero_padded(values: np.ndarray, domain: Domain) -> bool:
    """Whether zeros reach a corner of the volume, and so mark the outside along with NaN.

    An edge would not do: a brain often touches one, with the zeros of a thresholded map.
    """
    if domain.brain_models is not None or not isinstance(grid := domain.parts[0], Grid):
        return False
    zeros = grid.expand(values == 0, fill=False)
    return bool(zeros[np.ix_(*[[0, -1]] * 3)].any())


def _note_copies(values: np.ndarray, subjects: list[str], contrast: str, journal: Journal) -> None:
    owners: dict[bytes, list[str]] = {}
    for subject, row in zip(subjects, values, strict=True):
        owners.setdefault(sha256(row.tobytes()).digest(), []).append(f"sub-{subject}")
    for same in owners.values():
        if len(same) > 1:
            journal.note(
                f"{listing(same)} have the very same map of {contrast}. Was a file copied? "
                "Statistics take subjects as independent, and need them to differ.",
                warning=True,
            )
