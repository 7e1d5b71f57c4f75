"""Progress bars on a terminal, and plain log lines elsewhere. Errors go to standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 15


class Console:
    def __init__(self) -> None:
        self._bars: Any = None

    def say(self, level: int, text: str) -> None:
        prefix = f"{logging.getLevelName(level).lower()}: " if level > logging.INFO else ""
        print(prefix + text, file=sys.stderr if prefix else sys.stdout, flush=True)

    @contextmanager
    def live(self) -> Iterator[None]:
        if not sys.stdout.isatty():
            yield
            return
        from rich import progress

        columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
        counts = progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
        with progress.Progress(
            *columns, *counts, transient=True, redirect_stderr=sys.stderr.isatty()
        ) as self._bars:
            yield
        self._bars = None

    def track(self, results: Iterable, label: str, total: int | None) -> Iterator:
        bars, spoke = self._bars, time.monotonic()
        bar = bars.add_task(label, total=total) if bars else None
        try:
            for count, result in enumerate(results, start=1):
                if bars:
                    bars.advance(bar)
                elif time.monotonic() - spoke > _QUIET_SECONDS:
                    self.say(logging.INFO, f"{label}: {count}" + (f" of {total}" if total else ""))
                    spoke = time.monotonic()
                yield result
        finally:
            if bars:
                bars.remove_task(bar)
