"""Maps as loadings on one or several sets of atoms, and weights on loadings as maps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse


class Loadings:
    """Least-squares loadings on each dictionary (atoms, voxels) by itself, side by side.

    An atom that is zero on all voxels has a loading of zero.
    """

    def __init__(self, dictionaries: Sequence[ArrayLike]) -> None:
        blocks = [sparse.csr_array(atoms, dtype=float) for atoms in dictionaries]
        inverses = [np.linalg.pinv((b @ b.T).toarray(), 1e-6, hermitian=True) for b in blocks]
        self.atoms = sparse.vstack(blocks, format="csr", dtype=np.float32)
        self.inverse = sparse.block_diag(inverses).toarray()

    def of(self, maps: np.ndarray) -> np.ndarray:
        """The loadings (maps, all atoms) of maps (maps, voxels)."""
        return (maps @ self.atoms.T) @ self.inverse

    def voxel_weights(self, weights: np.ndarray) -> np.ndarray:
        """The rows over voxels that give the same decisions as these rows over loadings."""
        return (weights @ self.inverse) @ self.atoms
