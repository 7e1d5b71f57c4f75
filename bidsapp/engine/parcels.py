"""How a piece of work travels to a worker."""

import io
import pickle
import socket
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from bidsapp import __version__
from bidsapp.errors import UsageError
from bidsapp.io.workspace import stash

_LARGEST_SENT = 2**20


def call(function: bytes, item: bytes, version: str, shared: Path) -> Any:
    """On a worker, which must have the sender's version and see the shared path."""
    if version != __version__:
        raise UsageError(
            f"The worker on {socket.gethostname()} has bidsapp {__version__}. Install {version}."
        )
    if not shared.exists():
        raise UsageError(
            f"The worker on {socket.gethostname()} cannot see {shared}. Put OUTPUT_DIR and "
            "--work-dir where the workers have them under the same paths."
        )
    with threadpool_limits(1):
        return pickle.loads(function)(pickle.loads(item))


def pack(value: Any, folder: Path | None = None, stashed: Any = None) -> bytes:
    """Serialise for a worker. Given a folder, large arrays go by reference to a file."""

    class ByReference(cloudpickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if (
                folder is None
                or not isinstance(obj, np.ndarray)
                or obj.nbytes < _LARGEST_SENT
                or obj.dtype.hasobject
            ):
                return super().reducer_override(obj)
            base = obj
            while isinstance(base.base, np.ndarray):
                base = base.base
            if isinstance(base, np.memmap) and base.mode == "r":
                offset = base.offset + obj.ctypes.data - base.ctypes.data
                return _view, (base.filename, offset, obj.shape, obj.dtype, obj.strides)
            if id(obj) not in stashed:
                stashed[id(obj)] = obj, stash(folder, obj)
            return _load, (stashed[id(obj)][1],)

    stream = io.BytesIO()
    ByReference(stream).dump(value)
    return stream.getvalue()


def _view(path: Path, offset: int, shape: tuple, dtype: np.dtype, strides: tuple) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _load(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="c"))
