"""Atlases, as weights over the columns of a domain: spheres, labels or probabilistic maps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import sparse

from bidsapp.errors import BadData, MissingInput, UsageError
from bidsapp.io import templates
from bidsapp.io.images import Image, open_image, sampler_from
from bidsapp.io.inputs import Input, space_of
from bidsapp.io.journal import listing
from bidsapp.io.names import parse_name, to_label
from bidsapp.io.sidecars import sidecar_of
from bidsapp.io.spheres import SEITZMAN, seitzman_regions
from bidsapp.io.tables import find_column, numbers, read_table, require_column
from bidsapp.numerics.domain import Domain

MOST_REGIONS = 5000
_SCHAEFER = re.compile(r"schaefer(?:2018)?[-_]?(?:([1-9]00|1000)(?:x(7|17))?)?", re.IGNORECASE)
_SCHAEFER_TEMPLATES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
_NETWORK_IN_NAME = r"^\d+Networks_[LR]H_([^_]+)"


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
    return [*paths, *filter(None, [_table_beside(paths[0])])]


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
    regions, full = (_maps if overlapping else _labels)(image, paths)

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


def _table_beside(image: Path) -> Path | None:
    """The TSV of the same name, or else one for all resolutions, hemispheres or templates."""
    own = parse_name(image.name)
    candidates = [sidecar_of(image, ".tsv")]
    for path in sorted(image.parent.glob("*.tsv"), key=lambda path: -len(path.name)):
        theirs = parse_name(path.name)
        if (
            theirs.entities
            and theirs.suffix in (own.suffix, "dseg")
            and theirs.entities.items() <= own.entities.items()
        ):
            candidates.append(path)
    return next((path for path in candidates if path.is_file() and path.stat().st_size), None)


def _read_regions(path: Path) -> pd.DataFrame:
    table = read_table(path)
    column = require_column(table, "index", path, "An atlas table needs `index` and `name`.")
    index = numbers(table, column, path)
    if (bad := (index != np.round(index)) | pd.Series(index).duplicated().to_numpy()).any():
        raise BadData(
            f"{path}, line {table.index[bad][0]}: each index must be a whole number, used once."
        )
    name = find_column(table, "label", path) if not find_column(table, "name", path) else None
    names = table[name or require_column(table, "name", path)]
    regions = pd.DataFrame({"index": index.astype(int), "name": names.to_numpy()})
    if network := find_column(table, "network", path):
        regions["network"] = table[network].to_numpy()
    return regions.sort_values("index", ignore_index=True)


def _named(regions: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Give every region a name of its own, and a network where Schaefer's names hold one."""
    if not 0 < len(regions) <= MOST_REGIONS:
        raise BadData(f"{path} has {len(regions)} regions; an atlas has from 1 to {MOST_REGIONS}.")
    number = regions["index"].astype(str)
    names = regions["name"].where(regions["name"].notna(), "region" + number).astype(str)
    regions["name"] = names.where(~names.duplicated(keep=False), names + "_" + number)
    networks = regions.get("network", regions["name"].str.extract(_NETWORK_IN_NAME)[0])
    if networks.notna().any():
        regions["network"] = networks.fillna("other")
    return regions.reset_index(drop=True)


def _labels(image: Image, paths: Sequence[Path]) -> tuple[pd.DataFrame, sparse.csr_array]:
    values = np.nan_to_num(image.read()[0])
    labels = np.round(values).astype(int)
    if not np.allclose(values, labels, atol=1e-3):
        raise BadData(
            f"{paths[0]} holds fractions. A label image holds whole numbers (resample it by "
            "nearest neighbour), and a probabilistic atlas has a volume for each region."
        )
    names = _embedded_names(paths[0])
    if len(paths) == 2:
        names = _separate_hemispheres(labels, image.domain, paths)
    used = np.unique(labels[labels > 0])
    if table := _table_beside(paths[0]):
        regions = _read_regions(table).query("index > 0")
        if len(unnamed := np.setdiff1d(used, regions["index"])):
            raise BadData(
                f"{table} has no row for the labels {listing(unnamed)} of {paths[0].name}."
            )
    else:
        regions = pd.DataFrame({"index": used, "name": [names.get(key) for key in used]})
    regions = _named(regions.copy(), paths[0])
    columns = np.flatnonzero(labels > 0)
    rows = np.searchsorted(regions["index"], labels[columns])
    return regions, sparse.csr_array(
        (np.ones(len(rows)), (rows, columns)), (len(regions), len(labels))
    )


def _embedded_names(path: Path) -> dict[int, str]:
    """Surface label files carry their own names."""
    if path.suffix == ".gii":
        return dict(nib.load(path).labeltable.get_labels_as_dict())
    if path.name.endswith(".dlabel.nii"):
        return {key: name for key, (name, _) in nib.load(path).header.get_axis(0).label[0].items()}
    return {}


def _separate_hemispheres(
    labels: np.ndarray, domain: Domain, paths: Sequence[Path]
) -> dict[int, str]:
    """Where both files use the same numbers, the right one's follow the left one's, in place."""
    ordered = sorted(paths, key=lambda path: open_image([path]).domain.parts[0].hemisphere)  # type: ignore[union-attr]
    left_names, right_names = map(_embedded_names, ordered)
    left, right = (labels[columns] for columns in domain.slices)
    if not np.intersect1d(left[left > 0], right).size:
        return {
            key: name
            for side, names in ((left, left_names), (right, right_names))
            for key, name in names.items()
            if key in side
        }
    table = _table_beside(paths[0])
    if table and _read_regions(table)["index"].max() <= labels.max():
        return {}  # The table says that a number is one region in both hemispheres.
    offset = int(left.max())
    right[right > 0] += offset
    names = {key: f"L_{name}" for key, name in left_names.items() if key <= offset}
    return names | {key + offset: f"R_{name}" for key, name in right_names.items() if key > 0}


def _maps(image: Image, paths: Sequence[Path]) -> tuple[pd.DataFrame, sparse.csr_array]:
    regions = pd.DataFrame({"index": np.arange(1, image.n_volumes + 1), "name": None})
    if table := _table_beside(paths[0]):
        regions = _read_regions(table)
        if len(regions) == image.n_volumes + 1 and regions["index"][0] == 0:
            regions = regions[1:].copy()
        if len(regions) != image.n_volumes:
            raise BadData(f"{table} has {len(regions)} rows, but the atlas {image.n_volumes} maps.")
    regions = _named(regions, paths[0])
    volumes = image.volumes(np.arange(image.domain.size))
    rows = [sparse.csr_array(np.nan_to_num(volume.astype(np.float32))[None]) for volume in volumes]
    return regions, sparse.vstack(rows, format="csr")
