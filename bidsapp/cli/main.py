"""The ``bidsapp`` command."""

import atexit
import gc
import os
import signal
import sys
from logging import ERROR
from pathlib import Path
from typing import Any

from bidsapp.cli.groups import OPTIONS, SHARED_GROUPS, STAGE_GROUPS, convert, full_path
from bidsapp.cli.parser import LEVELS, parse_arguments
from bidsapp.engine.console import Console
from bidsapp.engine.failures import explain
from bidsapp.engine.request import Request
from bidsapp.errors import MissingInput, UnknownLevel, UsageError
from bidsapp.io.settings import Settings
from bidsapp.stages import STAGES

INTERRUPTED = 130
_HIGHEST_CUTOFF = 5  # Hz; the Nyquist frequency of a TR of 0.1 s.
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(map(str, arguments))
    console = Console()
    # The workers own the cores. BLAS reads these when it loads, so they come before any import.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    # Searching the libraries' objects for garbage, as they load and at exit, would take a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # A scheduler's SIGTERM clears up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        request = build_request(parse_arguments(arguments))
        from bidsapp.engine.run import run

        return run(request, console)
    except KeyboardInterrupt:
        console.say(ERROR, "Interrupted. Finished work is kept; run the command again to go on.")
        return INTERRUPTED
    except Exception as error:
        explained = explain(error, debug="--debug" in arguments)
        console.say(ERROR, str(explained))
        return explained.exit_code
    finally:
        signal.signal(signal.SIGTERM, previous)


def build_request(given: dict[str, Any]) -> Request:
    if (level := given["level"]) not in LEVELS:
        raise UnknownLevel(f"The level must be participant or group, not {level!r}.")
    values: dict[str, Any] = {}
    cluster: dict[str, Any] = {}
    if "config" in given:
        from bidsapp.cli.config import read_config

        values, cluster = read_config(Path(given["config"]))
    if "--stages" in values:
        # One file serves both levels.
        here = tuple(name for name in values["--stages"] if _runs_at(name, level))
        values["--stages"] = here or values["--stages"]
    values |= {
        flag: convert(OPTIONS[flag], given[flag], flag, Path()) for flag in given if flag in OPTIONS
    }

    selection, locations, cleaning, events, model, execution = (
        g.build(values) for g in SHARED_GROUPS
    )
    folders = (full_path(Path(given[name])) for name in ("bids_dir", "output_dir"))
    settings = Settings(next(folders), next(folders), selection, locations, cleaning, events, model)
    options = {group.stage: group.build(values) for group in STAGE_GROUPS}
    request = Request(level, settings, execution, options, cluster)
    _check(request)
    return request


def _runs_at(name: str, level: str) -> bool:
    return any(stage.name == name and stage.level == level for stage in STAGES)


def _check(request: Request) -> None:
    execution, settings = request.execution, request.settings
    for name in execution.stages:
        if not _runs_at(name, request.level):
            raise UsageError(f"--stages {name} does not run at the {request.level} level.")
    if execution.reports_only and (execution.no_reports or execution.dry_run):
        raise UsageError("--reports-only goes with neither --no-reports nor --dry-run.")
    if request.cluster and not execution.work_dir:
        raise UsageError("[cluster] needs a --work-dir that the workers share.")
    low, high = settings.cleaning.low_pass, settings.cleaning.high_pass
    for flag, hertz in (("--low-pass", low), ("--high-pass", high)):
        if hertz is not None and hertz > _HIGHEST_CUTOFF:
            raise UsageError(f"{flag} is in Hz. For a period of {hertz:g} s, give {1 / hertz:.3g}.")
    if low is not None and high is not None and low <= high:
        raise UsageError(f"--low-pass {low:g} must lie above --high-pass {high:g}.")
    for path in (*settings.locations.mask, *settings.locations.mesh):
        if not path.is_file():
            raise MissingInput(f"There is no file {path}.")
