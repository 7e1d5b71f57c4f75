"""Block coordinate descent on sparse atoms, at a cost that follows their non-zero entries."""

import numpy as np

from bidsapp.numerics.jit import kernel


@kernel
def update_atoms(
    atoms: np.ndarray,
    gram: np.ndarray,
    norms: np.ndarray,
    code_products: np.ndarray,
    data_products: np.ndarray,
    voxels: np.ndarray,
    positive: bool,
) -> None:
    """Update each atom in turn at ``voxels``, with its ℓ1 norm and the Gram matrix, in place."""
    n_atoms, n_voxels = len(atoms), len(voxels)
    # The non-zero entries, atom after atom. New ones are appended to the old, so those of the
    # atoms in force are always one stretch.
    owners, places, values = _entries(atoms, voxels)
    first, end = 0, len(values)
    _add_products(gram, owners, places, values, n_voxels, -1.0)
    target, found = np.empty(n_voxels, np.float32), np.empty(n_voxels + 1, np.uint32)
    n_old = end
    for k in range(n_atoms):
        last, inside = first, 0.0
        while last < n_old and owners[last] == k:
            inside += abs(values[last])
            atoms[k, voxels[places[last]]] = 0
            last += 1
        target[:] = 0
        if code_products[k, k] > 0:
            for v in range(n_voxels):
                target[v] = data_products[k, voxels[v]]
            _subtract(target, code_products[k], owners[last:end], places[last:], values[last:])
            target *= np.float32(1) / code_products[k, k]
        else:
            target[places[first:last]] = values[first:last]
        norms[k] -= inside
        count, level = _shrink(target, places[first:last], max(1 - norms[k], 0.0), positive, found)
        if end + count > len(values):
            owners, places, values = (
                _grow(owners, count),
                _grow(places, count),
                _grow(values, count),
            )
        for v in found[:count]:
            size = abs(target[v]) - level
            owners[end], places[end], values[end] = k, v, np.copysign(size, target[v])
            atoms[k, voxels[v]] = values[end]
            norms[k] += abs(values[end])
            end += 1
        first = last
    _add_products(gram, owners[first:end], places[first:end], values[first:end], n_voxels, 1.0)


@kernel
def _entries(atoms: np.ndarray, voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = 2 * len(voxels)
    owners, places = np.empty(room, np.uint32), np.empty(room, np.uint32)
    values, end = np.empty(room, np.float32), 0
    for k in range(len(atoms)):
        if end + len(voxels) > len(values):
            owners, places, values = _grow(owners, 0), _grow(places, 0), _grow(values, 0)
        for v in range(len(voxels)):
            value = atoms[k, voxels[v]]
            owners[end], places[end], values[end] = k, v, value
            end += value != 0
    return owners[:end], places[:end], values[:end]


@kernel
def _grow(entries: np.ndarray, more: int) -> np.ndarray:
    longer = np.empty(2 * len(entries) + more, entries.dtype)
    for entry in range(len(entries)):
        longer[entry] = entries[entry]
    return longer


@kernel
def _subtract(
    target: np.ndarray,
    weights: np.ndarray,
    owners: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
) -> None:
    for entry in range(len(owners)):
        target[places[entry]] -= weights[owners[entry]] * values[entry]


@kernel
def _add_products(
    gram: np.ndarray,
    owners: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    n_voxels: int,
    sign: float,
) -> None:
    """Add ``sign`` times the entries' Gram matrix, by chaining those that share a voxel."""
    latest, previous = np.full(n_voxels, -1, np.int32), np.empty(len(values), np.int32)
    for entry in range(len(values)):
        k, value, other = owners[entry], sign * values[entry], latest[places[entry]]
        previous[entry], latest[places[entry]] = other, entry
        gram[k, k] += value * values[entry]
        while other >= 0:
            gram[k, owners[other]] += value * values[other]
            gram[owners[other], k] += value * values[other]
            other = previous[other]


@kernel
def _shrink(
    target: np.ndarray, guess: np.ndarray, radius: float, positive: bool, found: np.ndarray
) -> tuple[int, float]:
    """Project on an ℓ1 ball (Michelot, 1986): how many places stay, and what each loses.

    The places are left at the start of ``found``. Any set of places bounds the loss from below,
    so a good ``guess`` of them leaves few to look at twice.
    """
    total = 0.0
    for v in guess:
        total += target[v] if positive else abs(target[v])
    level, count = max((total - radius) / max(len(guess), 1), 0.0), 0
    for v in range(len(target)):
        found[count] = v
        count += (target[v] if positive else abs(target[v])) > level
    while True:
        kept, total = 0, 0.0
        for position in range(count):
            size = abs(target[found[position]])
            found[kept] = found[position]
            kept += size > level
            total += size * (size > level)
        if kept == 0 or (total - radius) / kept <= level:
            return kept, level
        count, level = kept, (total - radius) / kept
