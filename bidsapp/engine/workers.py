"""Work in this process, on its cores."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice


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
