"""Online matrix factorisation in which each step updates a random share of the voxels."""

import numpy as np
from scipy.linalg import blas

from bidsapp.numerics.jit import kernel

FORGETTING = 0.92
"""Step ``t`` has the weight ``t ** -FORGETTING`` in the running means."""


class OnlineFactorisation:
    """Minimises the mean of ``½‖x − aD‖² + ½α‖a‖²`` over atoms ``D`` in the unit ℓ1 ball.

    Codes use all voxels: that costs no more than the running mean of ``aᵀx`` does, and a
    subsample would miss small atoms. Everything is float32, and the size of the atoms.
    """

    def __init__(
        self, atoms: np.ndarray, alpha: float, positive: bool, rng: np.random.Generator
    ) -> None:
        self.alpha, self.positive, self.rng = alpha, positive, rng
        self.atoms = np.array(atoms, np.float32, order="C")
        self.gram = (self.atoms @ self.atoms.T).astype(float)
        self.norms = abs(self.atoms).sum(axis=1, dtype=float)
        self.code_products = np.zeros(self.gram.shape, np.float32)
        self.data_products = np.zeros_like(self.atoms)
        self.n_steps = 0

    def step(self, batch: np.ndarray, voxels: np.ndarray) -> None:
        """Learn from a batch (volumes, all voxels), and change the atoms at ``voxels`` only."""
        ridge = self.gram + self.alpha * np.eye(len(self.gram))
        codes = np.linalg.solve(ridge, self.atoms @ batch.T).astype(np.float32)
        self.n_steps += 1
        weight = self.n_steps**-FORGETTING
        self.code_products *= 1 - weight
        self.code_products += weight / len(batch) * codes @ codes.T
        blas.sgemm(
            weight / len(batch), batch.T, codes.T, 1 - weight, self.data_products.T, overwrite_c=True
        )
        part = self.atoms.take(voxels, axis=1)
        self.gram -= part @ part.T
        self.norms -= abs(part).sum(axis=1)
        residuals = self.data_products.take(voxels, axis=1) - self.code_products @ part
        _update_atoms(part, residuals, self.code_products, 1 - self.norms, self.positive)
        self.gram += part @ part.T
        self.norms += abs(part).sum(axis=1)
        self.atoms[:, voxels] = part
        usage = self.code_products.diagonal()
        for dead in np.flatnonzero((self.norms < 1e-3) | (usage <= 1e-8 * usage.max())):
            volume = self.rng.integers(len(batch))
            self._restart(dead, batch[volume] - codes[:, volume] @ self.atoms)

    def _restart(self, index: int, unexplained: np.ndarray) -> None:
        self.atoms[index] = sparse_atom(unexplained, 1 / len(self.atoms), self.positive)
        self.gram[index] = self.gram[:, index] = self.atoms @ self.atoms[index]
        self.norms[index] = abs(self.atoms[index]).sum()
        self.code_products[index] = self.code_products[:, index] = self.data_products[index] = 0


def sparse_atom(values: np.ndarray, share: float, positive: bool) -> np.ndarray:
    """A map soft-thresholded to about a ``share`` of its voxels, with an ℓ1 norm of one."""
    values = values if np.sum(values * values * values) >= 0 else -values
    sizes = values.clip(0) if positive else abs(values)
    kept = (sizes - (np.quantile(sizes, 1 - share) if share < 1 else 0)).clip(0)
    kept = kept if kept.any() else sizes
    return np.copysign(kept, 1 if positive else values) / (kept.sum() or 1)


@kernel
def _update_atoms(
    atoms: np.ndarray,
    residuals: np.ndarray,
    code_products: np.ndarray,
    radii: np.ndarray,
    positive: bool,
) -> None:
    """One pass of block coordinate descent, in place; ``residuals`` is the negative gradient."""
    n_atoms, n_voxels = atoms.shape
    target, sizes = np.empty(n_voxels, np.float32), np.empty(n_voxels, np.float32)
    for k in range(n_atoms):
        if code_products[k, k] <= 0:
            continue
        rate = np.float32(1) / code_products[k, k]
        for v in range(n_voxels):
            value = atoms[k, v] + rate * residuals[k, v]
            target[v] = max(value, np.float32(0)) if positive else value
            sizes[v] = abs(target[v])
        level = np.float32(_threshold(sizes, max(radii[k], 0.0)))
        for v in range(n_voxels):
            size = abs(target[v]) - level
            new = np.copysign(size, target[v]) if size > 0 else np.float32(0)
            # Atoms are sparse, so most voxels leave the later atoms' gradients as they are.
            if new != atoms[k, v]:
                change, atoms[k, v] = new - atoms[k, v], new
                for later in range(k + 1, n_atoms):
                    residuals[later, v] -= code_products[k, later] * change


@kernel
def _threshold(sizes: np.ndarray, radius: float) -> float:
    """What to subtract from ``sizes``, which are overwritten, to leave ``radius`` (Michelot)."""
    count, level = len(sizes), 0.0
    while True:
        kept, total = 0, 0.0
        for v in range(count):
            size = sizes[v]
            sizes[kept] = size
            kept += size > level
            total += size * (size > level)
        if kept == 0 or (total - radius) / kept <= level:
            return level
        count, level = kept, (total - radius) / kept
