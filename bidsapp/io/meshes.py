"""The geometry of surface data, whose own files hold only values."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from bidsapp.errors import BadData
from bidsapp.io.images import hemisphere_of, reading
from bidsapp.io.inputs import space_of
from bidsapp.io.names import Entities
from bidsapp.io.templates import cached, nilearn_file
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Grid, Mesh

_FSAVERAGE5_VERTICES = 10_242


def with_geometry(domain: Domain, entities: Entities, root: Path, given: Sequence[Path]) -> Domain:
    """The domain with the meshes that can be found for it. Nothing is downloaded."""
    return replace(
        domain, parts=tuple(_complete(part, entities, root, given) for part in domain.parts)
    )


def _complete(
    part: Grid | Mesh, entities: Entities, root: Path, given: Sequence[Path]
) -> Grid | Mesh:
    if isinstance(part, Grid):
        return part
    if given:
        path = _given_for(part.hemisphere, given)
        vertices, faces = _read_surface([path])
        if len(vertices) != part.mask.size:
            raise BadData(f"--mesh {path} has {len(vertices)} vertices, the data {part.mask.size}.")
    elif paths := _known(part, entities, root):
        vertices, faces = _read_surface(paths)
        if len(vertices) != part.mask.size:
            return part
    else:
        return part
    return replace(part, vertices=vertices, faces=faces)


def _given_for(hemisphere: str, given: Sequence[Path]) -> Path:
    for position, path in enumerate(given):
        with reading(path):
            image = nib.GiftiImage.from_filename(path)
        try:
            side = hemisphere_of(path, image)
        except BadData:
            side = "LR"[position % 2]
        if side == hemisphere:
            return path
    raise BadData(
        f"--mesh gives no surface for hemisphere {hemisphere}: give the left, then the right."
    )


def _known(part: Mesh, entities: Entities, root: Path) -> list[Path]:
    """The mid-thickness surface, or the white and pial surfaces between which it lies."""
    space, side = space_of(entities), part.hemisphere
    folder = root / f"sub-{entities.get('sub')}"
    if space == "fsnative":
        own = sorted(folder.glob(f"**/anat/*hemi-{side}_midthickness.surf.gii"))
        session = [path for path in own if f"_ses-{entities.get('ses')}_" in path.name]
        return [path for path in session + own if path.exists() and path.stat().st_size][:1]
    if part.mask.size == _FSAVERAGE5_VERTICES:
        name = "left" if side == "L" else "right"
        return [nilearn_file(f"fsaverage5/{layer}_{name}.gii.gz") for layer in ("white", "pial")]
    template = "fsaverage" if space.startswith("fsaverage") else space
    density = f"den-{round(part.mask.size / 1000)}k"

    def layer(name: str) -> Path | None:
        orders = (f"{density}_hemi-{side}", f"hemi-{side}_{density}")
        return cached(template, *(f"*_{order}_{name}.surf.gii" for order in orders))

    middle, white, pial = map(layer, ("midthickness", "white", "pial"))
    return [middle] if middle else [white, pial] if white and pial else []


def _read_surface(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
    layers = []
    for path in paths:
        with reading(path):
            vertices, faces = nib.GiftiImage.from_filename(path).agg_data(("pointset", "triangle"))
        if (
            not len(vertices)
            or not len(faces)
            or not 0 <= faces.min() <= faces.max() < len(vertices)
        ):
            raise BadData(f"{path} is not a surface: it needs vertices and triangles (.surf.gii).")
        layers.append(vertices)
    return np.mean(layers, axis=0, dtype=float), faces.astype(np.intp)
