"""All that a task model needs of the data: XᵀX, Xᵀy and yᵀy, whitened and free of nuisance."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bidsapp.methods.hrf.basis import Basis
from bidsapp.methods.hrf.noise import NOTHING_VARIES, Noise, whiten
from bidsapp.methods.hrf.runs import Run, voxel_chunks
from bidsapp.numerics.fanout import Mapper, chunks

BLOCK_VOXELS = 8192
BLOCK_VALUES = 2**19

RIDGE = 1e-11
"""A share of XᵀX's diagonal that is added to it, so that a redundant column does no harm."""


class Block(NamedTuple):
    """Voxels that share a noise model, and so a Gram matrix."""

    gram: np.ndarray
    """XᵀX, of shape (conditions, curves, conditions, curves)."""
    products: np.ndarray
    """Xᵀy, of shape (conditions, curves, voxels)."""
    energy: np.ndarray
    """yᵀy for each voxel."""
    dof: int
    """The volumes less the nuisance signals."""
    voxels: np.ndarray
    """The columns of the data that these are."""

    def select(self, which: np.ndarray | slice) -> "Block":
        products = np.ascontiguousarray(self.products[..., which], float)
        return Block(self.gram, products, self.energy[which], self.dof, self.voxels[which])

    def residual(self, explained: np.ndarray) -> np.ndarray:
        """The residual sum of squares, no smaller than single precision can tell from zero."""
        return np.maximum(self.energy - explained, 0) + 1e-7 * self.energy + 1e-100


@dataclass(frozen=True)
class Moments:
    """The blocks of all voxels, and the least-squares Gram matrix of the canonical design."""

    blocks: list[Block]
    canonical_gram: np.ndarray

    @property
    def dof(self) -> int:
        return self.blocks[0].dof

    def gather(self, parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
        """Put the arrays that were computed for each block in the order of the data's columns."""
        count = sum(len(block.voxels) for block in self.blocks)
        wholes: list[np.ndarray] = []
        for block, arrays in zip(self.blocks, parts, strict=True):
            wholes = wholes or [np.empty((*a.shape[:-1], count), a.dtype) for a in arrays]
            for whole, array in zip(wholes, arrays, strict=True):
                whole[..., block.voxels] = array
        return wholes


def compute_moments(
    runs: Sequence[Run], conditions: Sequence[str], basis: Basis, noise: Noise, mapper: Mapper
) -> Moments:
    """Sum the moments over the runs, with one pass over the data."""
    shape = (len(conditions), basis.size)
    width, count = shape[0] * shape[1], len(noise.groups)
    order = np.argsort(noise.groups, kind="stable")
    position = np.empty(count, int)
    position[order] = np.arange(count)
    grams = np.zeros((len(noise.autocorrelation), width, width))
    products, energy = np.zeros((count, width), np.float32), np.zeros(count)
    canonical_gram = np.zeros((shape[0], shape[0]))
    pieces = voxel_chunks(runs)
    for run, filters in zip(runs, noise.filters, strict=True):
        design = run.clean(run.regressors(conditions, basis))
        canonical = design @ basis.canonical
        canonical_gram += canonical.T @ canonical
        projectors = [_projector(run, design.reshape(-1, width), taps) for taps in filters]
        for gram, projector in zip(grams, projectors, strict=True):
            gram += projector[:, :width].T @ projector[:, :width]
        project = partial(_project, filters=filters, projectors=projectors, width=width)
        items = ((run.columns(voxels), noise.groups[voxels]) for voxels in pieces)
        for voxels, (part, squares) in zip(pieces, mapper(project, items), strict=True):
            products[position[voxels]] += part
            energy[position[voxels]] += squares
    if not energy.any():
        raise ValueError(NOTHING_VARIES)
    for gram in grams:
        diagonal = gram.diagonal()
        gram[np.diag_indices(width)] += RIDGE * (diagonal + 1e-6 * diagonal.max())
    dof = sum(run.dof for run in runs)
    blocks = [
        Block(
            grams[group].reshape(shape + shape),
            products[rows].T.reshape(*shape, -1),
            energy[rows],
            dof,
            order[rows],
        )
        for group, rows in _block_rows(np.bincount(noise.groups), width)
    ]
    return Moments(blocks, canonical_gram)


def _block_rows(group_sizes: np.ndarray, width: int) -> Iterator[tuple[int, slice]]:
    starts = np.cumsum(group_sizes) - group_sizes
    for group, (start, size) in enumerate(zip(starts, group_sizes, strict=True)):
        for rows in chunks(size, min(BLOCK_VOXELS, BLOCK_VALUES // width + 1)):
            yield group, slice(start + rows.start, start + rows.stop)


def _projector(run: Run, design: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """The whitened design without the nuisance, then an orthonormal basis of the nuisance."""
    signals = np.ascontiguousarray(np.column_stack([design, run.nuisance]))
    white = whiten(signals, np.arange(signals.shape[1]), taps)
    task, nuisance = white[:, : design.shape[1]], white[:, design.shape[1] :]
    nuisance[:] = nuisance @ np.linalg.inv(np.linalg.cholesky(nuisance.T @ nuisance)).T
    task -= nuisance @ (nuisance.T @ task)
    return white


def _project(
    item: tuple[Run, np.ndarray], filters: np.ndarray, projectors: list[np.ndarray], width: int
) -> tuple[np.ndarray, np.ndarray]:
    run, groups = item
    data = run.centred()
    products, energy = np.empty((len(groups), width), np.float32), np.empty(len(groups))
    for group in np.flatnonzero(np.bincount(groups)):
        columns = np.flatnonzero(groups == group)
        white = whiten(data, columns, filters[group])
        projected = white.T @ projectors[group]
        products[columns], nuisance = projected[:, :width], projected[:, width:]
        total = np.einsum("tv,tv->v", white, white)
        energy[columns] = np.maximum(total - np.einsum("vq,vq->v", nuisance, nuisance), 0)
    return products, energy
