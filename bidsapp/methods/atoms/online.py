"""Online matrix factorisation in which each step updates a random share of the voxels."""

import numpy as np
from scipy import linalg

from bidsapp.methods.atoms.descent import update_atoms

FORGETTING = 0.92
"""Step ``t`` has the weight ``t ** -FORGETTING`` in the running means."""


class OnlineFactorisation:
    """Minimises the mean of ``½‖x − aD‖² + ½α‖a‖²`` over atoms ``D`` in the unit ℓ1 ball.

    Codes use all voxels: that costs no more than the running mean of ``aᵀx`` does, and a
    subsample would miss small atoms. ``atoms`` are changed in place.
    """

    def __init__(
        self, atoms: np.ndarray, alpha: float, positive: bool, rng: np.random.Generator
    ) -> None:
        self.alpha, self.positive, self.rng = alpha, bool(positive), rng
        self.atoms = atoms
        self.gram = (self.atoms @ self.atoms.T).astype(float)
        self.norms = np.array([abs(atom).sum(dtype=float) for atom in self.atoms])
        self.code_products = np.zeros(self.gram.shape, np.float32)
        self.data_products = np.zeros_like(self.atoms)
        self.n_steps = 0

    def step(self, batch: np.ndarray, voxels: np.ndarray) -> None:
        """Learn from a batch (volumes, all voxels), and change the atoms at ``voxels`` only."""
        ridge = linalg.cho_factor(self.gram + self.alpha * np.eye(len(self.gram)))
        codes = linalg.cho_solve(ridge, self.atoms @ batch.T).astype(np.float32)
        self.n_steps += 1
        weight = self.n_steps**-FORGETTING
        self.code_products *= 1 - weight
        self.code_products += weight / len(batch) * codes @ codes.T
        # In place, which NumPy's product cannot do.
        linalg.blas.sgemm(
            weight / len(batch), batch.T, codes.T, 1 - weight, self.data_products.T, overwrite_c=1
        )
        products = self.code_products, self.data_products
        update_atoms(self.atoms, self.gram, self.norms, *products, voxels, self.positive)
        usage = self.code_products.diagonal()
        dead = np.flatnonzero((self.norms < 1e-3) | (usage <= 1e-8 * usage.max()))
        for index, volume in zip(dead, self.rng.permutation(len(batch)), strict=False):
            self._restart(int(index), batch[volume] - codes[:, volume] @ self.atoms)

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
