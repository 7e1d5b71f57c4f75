"""Atlases, as weights over the columns of a domain: spheres, labels or probabilistic maps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from bidsapp.errors import BadData, MissingInput, UsageError
from bidsapp.io import templates
from bidsapp.io.images import open_image, sampler_from
from bidsapp.io.inputs import Input, space_of
from bidsapp.io.names import parse_name, to_label
from bidsapp.io.parcels import read_labels, read_soft_maps, table_beside
from bidsapp.io.spheres import SEITZMAN, seitzman_regions
from bidsapp.numerics.domain import Domain

_SCHAEFER = re.compile(r"schaefer(?:2018)?[-_]?(?:([1-9]00|1000)(?:x(7|17))?)?", re.IGNORECASE)
_SCHAEFER_TEMPLATES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")


@dataclass(frozen=True, eq=False)
class Atlas:
    label: str
    regions: pd.DataFrame
    """``index``, ``name`` and ``coverage``, and where known ``network``, ``x``, ``y``, ``z``."""
    weights: sparse.csr_array
    """Regions × columns."""
    overlapping: bool = False
    """Whether the regions are maps to be fitted jointly, and not sets to be averaged."""


def _is_seitzman(given: Sequence[str]) -> bool:
    return not given or given[0].lower() in ("seitzman", SEITZMAN.lower())


def atlas_files(given: Sequence[str]) -> list[Path]:
    """The user's own files that ``--atlas`` stands for."""
    if _is_seitzman(given) or _SCHAEFER.fullmatch(given[0]):
        return []
    paths = [Path(name) for name in given]
    for path in paths:
        if not path.is_file():
            raise MissingInput(
                f"--atlas {path} is neither a file nor one of the names {SEITZMAN}, "
                "Schaefer100 to Schaefer1000, or Schaefer100x17 to Schaefer1000x17."
            )
    return [*paths, *filter(None, [table_beside(paths[0])])]


def unsuited(given: Sequence[str], source: Input) -> str | None:
    """Why the default atlas does not fit the data. One that the user chose is checked on use."""
    space = space_of(source.entities)
    if given or space.startswith(("MNI152", "fsaverage", "fsLR")):
        return None
    return f"the default atlas is in MNI152 space and the data are in {space} space; give --atlas"


def load_atlas(given: Sequence[str], source: Input, domain: Domain) -> Atlas:
    if _is_seitzman(given):
        if unsuited((), source):
            raise BadData(f"{SEITZMAN} is in MNI152 space, but {source.paths[0]} is not.")
        return Atlas(SEITZMAN, *seitzman_regions(domain))
    if match := _SCHAEFER.fullmatch(given[0]):
        n_regions, n_networks = match[1] or "400", match[2] or "7"
        label = f"Schaefer{n_regions}" + "x17" * (n_networks == "17")
        paths = _schaefer(source, f"{n_regions}Parcels{n_networks}Networks", label)
    else:
        paths = atlas_files(given)[: len(given)]
        templates.require_same_space(paths[0], source.entities)
        named = parse_name(paths[0].name).entities
        label = to_label(named.get("atlas") or named.get("seg") or paths[0].name.split(".")[0])
    image = open_image(paths)
    overlapping = image.n_volumes > 1
    regions, full = (read_soft_maps if overlapping else read_labels)(image, paths)

    sample = sampler_from(paths[0], image.domain, domain, nearest=True)
    # Coverage is counted on the atlas's own grid, which may reach past the field of view.
    seen = sampler_from(paths[0], domain, image.domain, nearest=True).covered
    regions["coverage"] = abs(full) @ seen / np.maximum(abs(full).sum(axis=1), 1e-30)
    rows = np.flatnonzero(sample.covered)
    picking = sparse.csr_array(
        (np.ones(len(rows)), (sample.columns, rows)), (image.domain.size, domain.size)
    )
    weights = (full @ picking).tocsr()
    if domain.has_geometry:
        with np.errstate(invalid="ignore"):
            regions[["x", "y", "z"]] = (
                abs(weights) @ domain.coordinates / abs(weights).sum(axis=1)[:, None]
            )
    return Atlas(label, regions, weights, overlapping)


def _schaefer(source: Input, description: str, label: str) -> list[Path]:
    template = space_of(source.entities)
    if template not in _SCHAEFER_TEMPLATES:
        raise UsageError(
            f"{label} is known by name in {' and '.join(_SCHAEFER_TEMPLATES)} only, and the data "
            f"are in {template} space. Give --atlas the path of a label file in that space."
        )
    stem = f"*atlas-Schaefer2018_desc-{description}_dseg"
    images = (f"*_res-02_{stem[1:]}.nii.gz", f"{stem}.nii.gz")
    if not templates.cached(template, *images):
        for query in ({"extension": ".tsv"}, {"resolution": 2}):
            templates.download(template, label, atlas="Schaefer2018", desc=description, **query)
    if not (path := templates.cached(template, *images)):
        raise MissingInput(
            f"TemplateFlow ({templates.templateflow_home()}) has no {label} in {template}."
        )
    return [path]
