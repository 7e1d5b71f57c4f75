"""Work on other processes: a local dask cluster, ``--scheduler``, or workers from a queue."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.engine.parcels import pack
from bidsapp.engine.queues import Queue
from bidsapp.engine.request import Request
from bidsapp.errors import AppError, UsageError

_PATIENCE = 30.0  # Seconds without a result, after which the workers are looked for.
_ONE_SUBJECT = threading.Lock()
_OWN_SCHEDULER: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.allowed-failures": 2,
    "logging.distributed": "critical",
}


@dataclass
class Cluster:
    client: Any
    say: Callable[[int, str], None]
    queue: Queue | None = None
    _said_waiting: bool = False

    def as_finished(self, function: Callable, items: list, shared: Path) -> Iterator[tuple]:
        """Each item with its result, or with ``None`` if it kept killing its worker."""
        from distributed import KilledWorker

        sent = pack(function)
        futures = {self._submit(sent, pack(item), shared): item for item in items}
        while futures:
            for future in self._done(futures):
                killed = isinstance(future.exception(), KilledWorker)
                yield futures.pop(future), None if killed else future.result()

    def map(self, function: Callable, items: Iterable, shared: Path) -> Iterator:
        """Large arrays reach the workers as files in the shared folder."""
        stashed: dict[int, tuple[Any, Path]] = {}
        sent = pack(function, shared, stashed)
        futures: deque[Future] = deque()
        for item in items:
            futures.append(self._submit(sent, pack(item, shared, stashed), shared))
            # Workers from a queue join while the work is under way.
            if len(futures) >= 8 and len(futures) >= 4 * self._n_workers():
                yield self._result(futures.popleft())
        while futures:
            yield self._result(futures.popleft())
        for _, path in stashed.values():
            path.unlink()

    def _submit(self, function: bytes, item: bytes, shared: Path) -> Future:
        # A local function is sent whole. Of a name that they cannot import, dask's processes die.
        def run(*parcel: Any) -> Any:
            from bidsapp.engine.parcels import call

            return call(*parcel)

        self._check_connection()
        executor = self.client.get_executor(pure=False)
        return executor.submit(run, function, item, __version__, shared)

    def _result(self, future: Future) -> Any:
        from distributed import KilledWorker

        self._done([future])
        if isinstance(future.exception(), KilledWorker):
            raise AppError("A piece of the work killed each worker that took it. Out of memory?")
        return future.result()

    def _done(self, futures: Collection[Future]) -> set[Future]:
        while not (done := wait(futures, _PATIENCE, FIRST_COMPLETED).done):
            if self._n_workers():
                continue
            if self.queue:
                self.queue.check_jobs()
            if not self._said_waiting:
                self.say(logging.WARNING, "No dask worker is connected. Waiting for one.")
                self._said_waiting = True
        self._check_connection(any(future.cancelled() for future in done))
        for future in done:
            if isinstance(error := future.exception(), ModuleNotFoundError):
                raise UsageError(
                    f"A dask worker lacks {error.name}. Install bidsapp {__version__}, with the "
                    "same extras, on every worker."
                )
        return done

    def _n_workers(self) -> int:
        self._check_connection()
        return len(self.client.nthreads())

    def _check_connection(self, cancelled: bool = False) -> None:
        if cancelled or self.client.status != "running":
            raise AppError(
                "The dask scheduler was lost, or has cancelled the work. Finished work is kept; "
                "run the command again to go on."
            )


@contextmanager
def connect(
    request: Request, n_local: int, folder: Path, say: Callable[[int, str], None]
) -> Iterator[Cluster]:
    """To ``--scheduler``, to the configured queue, or to new local processes."""
    import dask
    from distributed import Client

    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        queue, target = None, request.execution.scheduler
        if not target:
            stack.enter_context(
                dask.config.set(_OWN_SCHEDULER | {"temporary-directory": str(folder)})
            )
            queue = Queue(dict(request.cluster), folder) if request.cluster else None
            target = stack.enter_context(queue.cluster if queue else _local(n_local, folder))
        if queue:
            queue.submit()
        try:
            client = Client(target, set_as_default=False, timeout=15)
        except (OSError, ValueError) as error:
            raise AppError(f"Cannot reach the dask scheduler at {target}: {error}.") from None
        yield Cluster(stack.enter_context(client), say, queue)


@contextmanager
def whole_worker() -> Iterator[int]:
    """This worker's threads, for one subject at a time: a process has one set of warnings."""
    from distributed import get_worker

    with _ONE_SUBJECT:
        yield get_worker().state.nthreads


@contextmanager
def _local(n_workers: int, folder: Path) -> Iterator[Any]:
    import dask
    from distributed import LocalCluster

    with (
        # A compiled loop or a long import may hold the GIL; that is no dead worker.
        dask.config.set({"distributed.scheduler.worker-ttl": None}),
        # Without TLS, any user of a shared node could run code through the loopback port.
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            protocol="tls://",
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=str(folder),
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
