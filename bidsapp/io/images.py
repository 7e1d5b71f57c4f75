"""Reading NIfTI, GIFTI and CIFTI. Only this module and the domain know the formats apart."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from xml.etree import ElementTree
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling

from bidsapp.errors import BadData
from bidsapp.io.names import parse_name
from bidsapp.io.tables import require_file
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Mesh
from bidsapp.numerics.resampling import Sampler, sampler

_DEFLATE_LIMIT = 1032  # No stream expands by more.
_DAMAGE: tuple[type[Exception], ...] = (
    EOFError,
    OSError,
    ValueError,
    ExpatError,
    ElementTree.ParseError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),  # Its stub declares an instance.
    ImageFileError,
    HeaderDataError,
)


@dataclass(frozen=True)
class Image:
    """An open image, whose data have yet to be read."""

    domain: Domain
    """Every location in the file."""
    n_volumes: int
    volumes: Callable[[np.ndarray], Iterator[np.ndarray]]
    """Yields each volume's values in the chosen columns of ``domain``."""

    def read(self, keep: np.ndarray | None = None) -> np.ndarray:
        """Volumes × columns as float32, masked as they stream in."""
        columns = np.arange(self.domain.size) if keep is None else np.flatnonzero(keep)
        data = np.empty((self.n_volumes, len(columns)), np.float32)
        for row, volume in zip(data, self.volumes(columns), strict=True):
            row[:] = volume
        return data


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises into one message."""
    require_file(path)
    try:
        yield
    except PermissionError:
        raise
    except _DAMAGE as error:
        cause = str(error).splitlines()[0] if path.stat().st_size else "the file is empty"
        raise BadData(
            f"{path} is truncated or damaged ({cause}). Copy or preprocess it again."
        ) from None


def image_shape(paths: Sequence[Path]) -> tuple[int, int]:
    """Volumes and locations, from the headers alone."""
    if paths[0].suffix != ".gii":
        image = open_image(paths)
        return image.n_volumes, image.domain.size
    shapes = [_gifti_shape(path) for path in paths]
    return shapes[0][0], sum(n_vertices for _, n_vertices in shapes)


def open_image(paths: Sequence[Path]) -> Image:
    """One NIfTI or CIFTI file, or a GIFTI file for each hemisphere."""
    if all(path.suffix == ".gii" for path in paths):
        return _open_gifti(paths)
    if len(paths) > 1:
        raise BadData(f"{paths[0]} and {paths[1]}: give one image, or a GIFTI per hemisphere.")
    with reading(path := paths[0]):
        image = nib.load(path)
        if not isinstance(image, nib.Nifti1Image | nib.Cifti2Image):
            raise BadData(f"{path} is not a NIfTI, GIFTI or CIFTI file. Convert it to one.")
        proxy = image.dataobj
        if proxy.dtype.kind not in "iuf" or min(proxy.shape) < 1:
            raise BadData(f"{path} holds no real numbers ({proxy.dtype}, shape {proxy.shape}).")
        claimed = proxy.offset + math.prod(map(int, proxy.shape)) * proxy.dtype.itemsize
        _check_claim(path, claimed, compressed=path.suffix == ".gz")
        return (
            _open_cifti(path, image)
            if isinstance(image, nib.Cifti2Image)
            else _open_nifti(path, image)
        )


def _check_claim(path: Path, claimed: int, compressed: bool) -> None:
    size = path.stat().st_size
    if claimed > size * (_DEFLATE_LIMIT if compressed else 1):
        raise BadData(
            f"{path} is truncated or damaged: its header claims {claimed / 2**20:.1f} MB, more "
            f"than a file of {size / 2**20:.2f} MB can hold. Copy or preprocess it again."
        )


def _open_nifti(path: Path, image: Any) -> Image:
    proxy, shape = image.dataobj, (*image.shape, 1, 1)[:3]
    if not np.isfinite(image.affine).all() or np.linalg.matrix_rank(image.affine) < 4:
        raise ValueError("its affine cannot be inverted")

    def volumes(columns: np.ndarray) -> Iterator[np.ndarray]:
        # Files are in Fortran order, and columns in C order.
        positions = np.ravel_multi_index(np.unravel_index(columns, shape), shape, order="F")
        buffer = np.empty(math.prod(shape), proxy.dtype)
        opener: Any = igzip.open if path.suffix == ".gz" else open
        with reading(path), opener(path, "rb") as stream:
            stream.read(proxy.offset)
            for number in range(n_volumes):
                if stream.readinto(buffer.view(np.uint8)) < buffer.nbytes:
                    raise EOFError(f"it ends in volume {number + 1} of {n_volumes}")
                yield apply_read_scaling(buffer.take(positions), proxy.slope, proxy.inter)
            stream.read(1)  # Reaching the end makes gzip verify its checksum.

    n_volumes = math.prod(image.shape[3:])
    return Image(Domain.from_mask(np.ones(shape, bool), image.affine), n_volumes, volumes)


def _open_cifti(path: Path, image: Any) -> Image:
    axis = image.header.get_axis(1)
    if not isinstance(axis, nib.cifti2.BrainModelAxis):
        raise BadData(f"{path} is not a dense CIFTI file (dtseries, dscalar or dlabel).")
    domain = Domain.from_brain_models(axis)

    def volumes(columns: np.ndarray) -> Iterator[np.ndarray]:
        positions = domain.file_positions()[columns]
        with reading(path):
            data = np.asanyarray(image.dataobj)
        # Time runs fastest in the file, so a block of volumes costs as much as one.
        for start in range(0, len(data), 32):
            yield from data[start : start + 32, positions]

    return Image(domain, image.shape[0], volumes)


def _gifti_shape(path: Path) -> tuple[int, int]:
    with reading(path), path.open("rb") as stream:
        found: dict[str, str] = {}
        for _, element in ElementTree.iterparse(stream, events=["start"]):
            found |= element.attrib
            if element.tag == "DataArray":
                break
        n_volumes = int(found.get("NumberOfDataArrays", 1)) * int(found.get("Dim1", 1))
        n_vertices = int(found.get("Dim0", ""))
    _check_claim(path, n_volumes * n_vertices, compressed=True)
    return n_volumes, n_vertices


def hemisphere_of(path: Path, image: Any) -> str:
    """``"L"`` or ``"R"``, from a GIFTI file's name or else its contents."""
    structure = {**image.darrays[0].meta, **image.meta}.get("AnatomicalStructurePrimary", "")
    side = parse_name(path.name).entities.get("hemi") or structure.removeprefix("Cortex")[:1]
    if side not in ("L", "R"):
        raise BadData(
            f"{path} does not say which hemisphere it is: put hemi-L_ or hemi-R_ in its name."
        )
    return side


def _open_gifti(paths: Sequence[Path]) -> Image:
    sides = {}
    for path in paths:
        n_volumes, n_vertices = _gifti_shape(path)
        with reading(path):
            image = nib.load(path)
            rows = [row for array in image.darrays for row in np.atleast_2d(array.data.T)]
            if len(rows) != n_volumes or any(len(row) != n_vertices for row in rows):
                raise ValueError("its arrays differ from its header")
        sides[hemisphere_of(path, image)] = rows
    if len(sides) < len(paths) or len({len(rows) for rows in sides.values()}) > 1:
        raise BadData(f"{paths[0]} and {paths[-1]} are not two hemispheres of one length.")
    sides = dict(sorted(sides.items()))
    domain = Domain(tuple(Mesh(np.ones(len(rows[0]), bool), side) for side, rows in sides.items()))

    def volumes(columns: np.ndarray) -> Iterator[np.ndarray]:
        return (np.concatenate(halves)[columns] for halves in zip(*sides.values(), strict=True))

    return Image(domain, n_volumes, volumes)


def read_maps(paths: Sequence[Path]) -> tuple[np.ndarray, Domain]:
    """Every map of an image, in rows, on all its locations."""
    image = open_image(paths)
    return image.read(), image.domain


def sampler_from(path: Path, source: Domain, target: Domain, nearest: bool = False) -> Sampler:
    """How to bring the image in ``path`` to the data's locations."""
    try:
        return sampler(source, target, nearest)
    except ValueError as error:
        raise BadData(f"{path} does not fit the other images: {error}.") from None


def read_on(paths: Sequence[Path], domain: Domain, nearest: bool = False) -> np.ndarray:
    """An image's maps, in rows, at the columns of a domain; NaN where it has no value."""
    values, source = read_maps(paths)
    inside = np.isfinite(values).all(axis=0)
    sample = sampler_from(paths[0], source.restrict(inside), domain, nearest)
    result = np.full((len(values), domain.size), np.nan, np.float32)
    result[:, sample.covered] = sample(values[:, inside])
    return result


def read_mask(paths: Sequence[Path], domain: Domain) -> np.ndarray:
    """Which columns of a domain lie in a mask image."""
    if image_shape(paths)[0] != 1:
        raise BadData(f"{paths[0]} holds several volumes, but a mask is one.")
    inside = np.nan_to_num(read_on(paths, domain, nearest=True)[0]) != 0
    if not inside.any():
        raise BadData(f"The mask {paths[0]} holds none of the data. Is it in the same space?")
    return inside
