"""Where work runs: in this process, on threads, or on a dask cluster. Only this uses dask."""

import io
import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from bidsapp.engine.request import Request
from bidsapp.errors import AppError, UsageError
from bidsapp.io.workspace import stash

_LARGEST_SENT = 2**20
_QUEUES = {"slurm": "SLURMCluster", "pbs": "PBSCluster"}
_LOCAL_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # A compiled loop or a long import may hold the GIL; that is no dead worker.
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.allowed-failures": 2,
    "logging.distributed": "critical",
}


def available_cores() -> int:
    from dask.system import cpu_count

    return cpu_count()


def on_threads(function: Callable, items: Iterable, n_threads: int) -> Iterator:
    """``map`` on dask's threads, a few rounds at a time so that results do not pile up."""
    if n_threads == 1:
        yield from map(function, items)
        return
    import dask.threaded

    waiting = iter(items)
    while batch := list(islice(waiting, 8 * n_threads)):
        graph = {("piece", number): (partial(function, item),) for number, item in enumerate(batch)}
        yield from dask.threaded.get(graph, list(graph), num_workers=n_threads)


@contextmanager
def cluster_client(request: Request, n_local: int, local_folder: Path) -> Iterator[Any]:
    """A client of ``--scheduler``, of the configured queue, or of new local processes."""
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if request.execution.scheduler:
            cluster = request.execution.scheduler
        elif request.cluster:
            cluster = stack.enter_context(queue_cluster(dict(request.cluster), local_folder))
        else:
            stack.enter_context(dask.config.set(_LOCAL_CONFIG))
            logging.getLogger("distributed").setLevel(logging.CRITICAL)
            # Without TLS, any user of a shared node could run code through the loopback port.
            local = LocalCluster(
                n_workers=n_local,
                threads_per_worker=1,
                memory_limit=0,
                host="127.0.0.1",
                protocol="tls://",
                security=True,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                local_directory=str(local_folder),
                silence_logs=logging.CRITICAL,
            )
            cluster = stack.enter_context(local)
        try:
            client = Client(cluster, set_as_default=False, timeout=15)
        except (OSError, ValueError) as error:
            raise AppError(f"Cannot reach the dask scheduler at {cluster}: {error}.") from None
        yield stack.enter_context(client)


def queue_cluster(config: dict[str, Any], shared_folder: Path) -> Any:
    """Workers that dask-jobqueue starts; other keys than ``type`` and ``jobs`` are its own."""
    kind, jobs = str(config.pop("type", "")).lower(), config.pop("jobs", 1)
    if kind not in _QUEUES:
        raise UsageError(f"[cluster] needs a type, one of {', '.join(_QUEUES)}.")
    try:
        import dask_jobqueue

        defaults = {"processes": config.get("cores"), "security": True}
        # The workers read their TLS keys from there.
        defaults["shared_temp_directory"] = str(shared_folder)
        cluster = getattr(dask_jobqueue, _QUEUES[kind])(**defaults | config)
    except ModuleNotFoundError:
        raise UsageError(
            "[cluster] needs dask-jobqueue, which the `cluster` extra installs."
        ) from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"[cluster]: {error.__cause__ or error}") from None
    cluster.scale(jobs=jobs)
    return cluster


def as_finished(client: Any, function: Callable, items: list) -> Iterator[tuple[Any, Any]]:
    """Each item with its result, or with the exception if it kept killing its worker."""
    from distributed import as_completed

    futures = {
        client.submit(_call, _dumps(function), _dumps(item), pure=False): item for item in items
    }
    for future in as_completed(futures, loop=client.loop):
        yield futures[future], future.exception() or future.result()


def on_cluster(function: Callable, items: Iterable, client: Any, folder: Path) -> Iterator:
    """``map`` on remote workers, who read large arrays from the shared folder."""
    stashed: dict[int, tuple[np.ndarray, Path]] = {}
    sent = _dumps(function, folder, stashed)
    window = max(8, 4 * sum(client.nthreads().values()))
    futures: deque = deque()
    for item in items:
        futures.append(client.submit(_call, sent, _dumps(item, folder, stashed), pure=False))
        if len(futures) >= window:
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()
    for _, path in stashed.values():
        path.unlink()


def _call(function: bytes, item: bytes) -> Any:
    with threadpool_limits(1):
        return pickle.loads(function)(pickle.loads(item))


def _dumps(value: Any, folder: Path | None = None, stashed: Any = None) -> bytes:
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
