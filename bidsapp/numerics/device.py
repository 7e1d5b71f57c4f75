"""Moving arrays between the host and a GPU. No other module imports CuPy.

Solvers read their namespace and device from their inputs, with array-api-compat, so an
estimator only has to call ``to_device`` before the solver and ``to_host`` after it.
"""

import math
from typing import Any

import numpy as np

DEVICES = ("auto", "cpu", "cuda")

Array = Any
"""An array of any library that follows the array API standard."""


class Cuda:
    """The current CUDA device, through CuPy."""

    def obstacle(self) -> str | None:
        """Why the GPU cannot be used, or ``None`` if it can."""
        try:
            import cupy

            # CuPy imports without a driver, and loads its compiler and cuBLAS on first use.
            float(cupy.exp(cupy.ones((2, 2)) @ cupy.ones((2, 2))).sum())
        except Exception as error:  # CuPy's driver, runtime and compiler errors share no base.
            if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
                return "CuPy is not installed (the `cuda` extra adds it)"
            return f"CuPy cannot use a GPU ({error})"
        return None

    def name(self) -> str:
        import cupy

        card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        return f"{card}, CuPy {cupy.__version__}"

    def upload(self, array: np.ndarray) -> Array:
        import cupy

        return cupy.asarray(array)

    def download(self, array: Array) -> np.ndarray:
        return array.get()

    def free_bytes(self) -> int:
        import cupy

        pool = cupy.get_default_memory_pool()
        # Blocks that the pool keeps for reuse count as taken with the driver.
        free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
        return min(free, limit - pool.used_bytes()) if (limit := pool.get_limit()) else free


GPU = Cuda()


def resolve_device(name: str) -> str:
    """``"cpu"`` or ``"cuda"``, for one of ``DEVICES``; ``"auto"`` takes a GPU that works."""
    if name not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}; got {name!r}.")
    if name == "cpu":
        return name
    obstacle = GPU.obstacle()
    if obstacle and name == "cuda":
        raise ValueError(f"The device 'cuda' was asked for, but {obstacle}. Use 'cpu' or 'auto'.")
    return "cpu" if obstacle else "cuda"


def to_device(array: np.ndarray, device: str) -> Array:
    """A host array on a resolved device. On the CPU it is not copied."""
    return GPU.upload(np.asarray(array)) if device == "cuda" else np.asarray(array)


def to_host(array: Array) -> np.ndarray:
    """A NumPy array from any device. For a GPU this waits for the work queued there."""
    return np.asarray(array) if isinstance(array, np.ndarray | np.generic) else GPU.download(array)


def free_bytes(device: str) -> float:
    """Memory that a resolved device can still give. The host's is not limited here."""
    return GPU.free_bytes() if device == "cuda" else math.inf
