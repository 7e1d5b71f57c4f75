"""What the user asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bidsapp.io.settings import Settings
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages import STAGES
from bidsapp.stages.declaration import Level, Stage

STAGE_NAMES = tuple(dict.fromkeys(stage.name for stage in STAGES))


@dataclass(frozen=True)
class Execution:
    """Running"""

    stages: tuple[str, ...] = option(
        (), "The stages to run. Default: those that suit the data.", STAGE_NAMES, "NAME"
    )
    nprocs: int | None = option(
        None, "Cores to use. Default: all that affinity and cgroups allow.", Interval(1), "N"
    )
    mem_mb: int | None = option(
        None, "Memory to use. Default: all that the machine and cgroups allow.", Interval(1), "MB"
    )
    work_dir: Path | None = option(
        None,
        "Where masked runs are kept while they are in use. Default: a temporary folder. Remote "
        "workers must see it under the same path.",
    )
    scheduler: str | None = option(
        None, "Run on this existing dask.distributed cluster.", metavar="ADDRESS"
    )
    device: str = option(
        "auto", "Where the methods that can use a GPU run.", ("auto", "cpu", "cuda")
    )
    dry_run: bool = option(False, "List the runs with what belongs to them, and stop.")
    no_reports: bool = option(False, "Write no HTML reports.")
    reports_only: bool = option(False, "Only rebuild the reports from what is in `OUTPUT_DIR`.")
    overwrite: bool = option(False, "Redo work that is already finished.")
    debug: bool = option(False, "Show the traceback of an error.")


@dataclass(frozen=True)
class Request:
    level: Level
    settings: Settings
    execution: Execution
    options: Mapping[str, Any]
    """Each stage's options, by its name."""
    cluster: Mapping[str, Any] = field(default_factory=dict)
    """The ``[cluster]`` table of the configuration file, for dask-jobqueue."""

    @property
    def stages(self) -> list[Stage]:
        named = self.execution.stages
        at_level = (stage for stage in STAGES if stage.level == self.level)
        return [stage for stage in at_level if (stage.name in named if named else stage.by_default)]
