"""The regions of a label or probabilistic image: their table, and their weights on its grid."""

from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import sparse

from bidsapp.errors import BadData
from bidsapp.io.images import Image, open_image
from bidsapp.io.journal import listing
from bidsapp.io.names import parse_name
from bidsapp.io.sidecars import sidecar_of
from bidsapp.io.tables import find_column, groups, numbers, read_table, require_column
from bidsapp.numerics.domain import Domain

MOST_REGIONS = 5000
_NETWORK_IN_NAME = r"^\d+Networks_[LR]H_([^_]+)"


def table_beside(image: Path) -> Path | None:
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
        regions["network"] = groups(table, network, path).to_numpy()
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


def read_labels(image: Image, paths: Sequence[Path]) -> tuple[pd.DataFrame, sparse.csr_array]:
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
    if table := table_beside(paths[0]):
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
    table = table_beside(paths[0])
    if table and _read_regions(table)["index"].max() <= labels.max():
        return {}  # The table says that a number is one region in both hemispheres.
    offset = int(left.max())
    right[right > 0] += offset
    names = {key: f"L_{name}" for key, name in left_names.items() if key <= offset}
    return names | {key + offset: f"R_{name}" for key, name in right_names.items() if key > 0}


def read_soft_maps(image: Image, paths: Sequence[Path]) -> tuple[pd.DataFrame, sparse.csr_array]:
    regions = pd.DataFrame({"index": np.arange(1, image.n_volumes + 1), "name": None})
    if table := table_beside(paths[0]):
        regions = _read_regions(table)
        if len(regions) == image.n_volumes + 1 and regions["index"][0] == 0:
            regions = regions[1:].copy()
        if len(regions) != image.n_volumes:
            raise BadData(f"{table} has {len(regions)} rows, but the atlas {image.n_volumes} maps.")
    regions = _named(regions, paths[0])
    volumes = image.volumes(np.arange(image.domain.size))
    rows = [sparse.csr_array(np.nan_to_num(volume.astype(np.float32))[None]) for volume in volumes]
    return regions, sparse.vstack(rows, format="csr")
