"""The data of the slice viewer, which ``assets/viewer.js`` draws."""

import zlib
from base64 import b64encode
from typing import Any

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

from bidsapp.numerics.geometry import Grid
from bidsapp.report.blocks import Viewer
from bidsapp.report.brains import checked_map
from bidsapp.report.colours import Scale
from bidsapp.report.panels import PLAIN_GREY, template_grey, upright_columns

# Clearing the low bits of a float32 keeps over three digits, and lets it compress.
KEPT_BITS = np.uint32(0xFFFFF800)


def viewer_data(viewer: Viewer, grid: Grid) -> dict[str, Any]:
    """The box around the mask, along right, front and up, with its colours and its affine."""
    values = checked_map(viewer.values, viewer.domain)
    scale = Scale.fit(values, viewer.threshold, viewer.cmap, viewer.limits)
    columns, affine = upright_columns(grid)
    volume = np.append(values, np.nan).astype("<f4")[columns]
    grey = np.where(columns >= 0, PLAIN_GREY, 1.0)
    if viewer.template:
        grey = template_grey(apply_affine(affine, np.moveaxis(np.indices(columns.shape), 0, -1)))
    start = np.unravel_index(np.nan_to_num(abs(volume), nan=-1).argmax(), volume.shape)
    return {
        "shape": volume.shape,
        "affine": affine[:3].tolist(),
        "voxelSize": voxel_sizes(affine).tolist(),
        "start": [int(index) for index in start],
        "low": scale.low,
        "high": scale.high,
        "threshold": float(scale.threshold or 0),
        "unit": viewer.unit,
        "palette": _packed(scale.cmap(np.linspace(0, 1, 256), bytes=True)),
        "values": _packed(volume.view("<u4") & KEPT_BITS),
        "grey": _packed((grey * 63).astype(np.uint8) * 4 + 3),
    }


def _packed(array: np.ndarray) -> str:
    return b64encode(zlib.compress(array.tobytes(), 1)).decode()
