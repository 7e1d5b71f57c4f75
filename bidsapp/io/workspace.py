"""Scratch space that stages and workers share, and the memory that a job may use."""

import math
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.errors import BadData, CannotWrite

_PROGRAM_BYTES = 300 * 2**20


def memory_needed(data_bytes: float) -> float:
    """The methods need room for the masked data twice."""
    return _PROGRAM_BYTES + 2 * data_bytes


@dataclass
class Workspace:
    folder: Path = Path()
    memory: float = math.inf
    """In bytes."""
    cache: dict[Any, Any] = field(default_factory=dict)
    """What is already in the folder, so that it is made once."""

    def require_memory(self, data_bytes: float, what: str) -> None:
        if (needed := memory_needed(data_bytes)) > self.memory:
            raise BadData(
                f"{what} needs about {math.ceil(needed / 2**20)} MB of memory, and "
                f"{self.memory / 2**20:.0f} MB are available. Raise --mem-mb and the job's own "
                "limit, or use fewer runs or a coarser resolution."
            )

    def at_once(self, data_bytes: float) -> int:
        """How many pieces of data of this size there is room to work on together."""
        return int(max(1, min((self.memory - _PROGRAM_BYTES) / (2 * data_bytes), 2**31)))

    def require_disk(self, data_bytes: float) -> None:
        if data_bytes > (free := shutil.disk_usage(self.folder).free):
            raise CannotWrite(
                f"The masked runs need {data_bytes / 2**20:.0f} MB in {self.folder.parent}, which "
                f"has {free / 2**20:.0f} MB free. Give a larger folder with --work-dir."
            )

    def clear(self) -> None:
        self.cache.clear()
        for path in self.folder.glob("*.npy"):
            path.unlink()


def stash(folder: Path, values: np.ndarray) -> Path:
    """Save an array under a new name."""
    path = folder / f"{uuid.uuid4().hex}.npy"
    np.save(path, values)
    return path


def mapped(path: Path) -> np.ndarray:
    """A stashed array, read-only, which takes memory only while it is referred to."""
    return np.asarray(np.load(path, mmap_mode="r"))
