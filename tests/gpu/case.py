"""What a family contributes to the GPU checks: ``cases(small)`` in ``check_<family>.py``."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Case:
    """``run(device)`` fits a method and returns an array; devices agree within ``tolerance``."""

    name: str
    run: Callable[[str], np.ndarray]
    tolerance: float = 1e-3
    target: float | None = None
    """Seconds on an H100, to be shown beside the timing."""

    def difference(self):
        """The largest difference between the devices, as a share of the largest value."""
        expected = self.run("cpu")
        return float(abs(self.run("cuda") - expected).max() / abs(expected).max())


def all_cases(small):
    for path in sorted(Path(__file__).parent.glob("check_*.py")):
        yield from importlib.import_module(f"tests.gpu.{path.stem}").cases(small)
