"""The separable blur as compiled loops, for boxes that are too large for a CPU's cache.

Dense products cost a box's side for each voxel, and these only the kernel's width. Planes are
flat and padded with zeros, so that a step along any axis is a fixed stride in one long loop.
"""

import numpy as np

from bidsapp.numerics.jit import kernel

UNROLLED = 3
RUN = 1024
"""Outputs summed at a time: they stay in the fastest cache."""


def padded_taps(half: np.ndarray) -> np.ndarray:
    """The centre and one side of a symmetric filter, at a length that the loops take."""
    return np.pad(half, (0, (1 - len(half)) % UNROLLED))


@kernel
def add_blur(
    values: np.ndarray,
    columns: np.ndarray,
    taps: tuple[np.ndarray, np.ndarray, np.ndarray],
    scratch: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add the blurred ``values`` to ``total``.

    ``columns`` is the box, with each voxel's column and ``len(values)`` outside the mask.
    ``scratch`` has a plane for each y, of x by z values between margins of zeros along x.
    """
    nx, ny, nz = columns.shape
    margin_x, margin_y = (scratch.shape[1] - nx * nz) // 2, len(taps[1]) - 1
    width = nz + len(taps[2]) - 1
    plane = np.zeros((ny + 2) * width)
    along_z = np.zeros((ny + 2 * margin_y) * width)
    along_y = np.empty(ny * width)
    for x in range(nx):
        first, last = _fill(plane[width:], width, values, columns[x])
        along_z[:] = 0
        occupied = along_z[(margin_y + first) * width : (margin_y + last) * width]
        _filter(plane, (first + 1) * width, 1, taps[2], occupied)
        _filter(along_z, margin_y * width, width, taps[1], along_y)
        for y in range(ny):
            source = along_y[y * width :]
            target = scratch[y][margin_x + x * nz :]
            for z in range(nz):
                target[z] = source[z]
    along_x = np.empty(nx * nz)
    for y in range(ny):
        _filter(scratch[y], margin_x, nz, taps[0], along_x)
        for x in range(nx):
            source = along_x[x * nz :]
            for z in range(nz):
                column = np.uint32(columns[x, y, z])
                if column < len(total):
                    total[column] += source[z]


@kernel
def _fill(
    plane: np.ndarray, width: int, values: np.ndarray, columns: np.ndarray
) -> tuple[int, int]:
    """Lay values out in rows of ``width``; return the range of the rows that hold any."""
    first, last = len(columns), 0
    for y in range(len(columns)):
        row, occupied = plane[y * width :], False
        for z in range(columns.shape[1]):
            # Unsigned, so that no code is made for indices that count from the end.
            column = np.uint32(columns[y, z])
            row[z] = values[column] if column < len(values) else 0.0
            occupied |= bool(column < len(values))
        if occupied:
            first, last = min(first, y), y + 1
    return first, last


@kernel
def _filter(source: np.ndarray, start: int, stride: int, taps: np.ndarray, out: np.ndarray) -> None:
    """out[i] = Σ taps[|k|] · source[start + i + k · stride]."""
    for offset in range(0, len(out), RUN):
        run, at = out[offset : offset + RUN], start + offset
        centre, weight = source[at:], taps[0]
        for i in range(len(run)):
            run[i] = weight * centre[i]
        for k in range(1, len(taps), UNROLLED):
            a, b = source[at - k * stride :], source[at + k * stride :]
            c, d = source[at - (k + 1) * stride :], source[at + (k + 1) * stride :]
            e, f = source[at - (k + 2) * stride :], source[at + (k + 2) * stride :]
            near, middle, far = taps[k], taps[k + 1], taps[k + 2]
            for i in range(len(run)):
                run[i] += near * (a[i] + b[i]) + middle * (c[i] + d[i]) + far * (e[i] + f[i])
