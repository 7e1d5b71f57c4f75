"""What is known of an input before it is opened."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from bidsapp.errors import AppError
from bidsapp.io.names import Entities, format_entities

NATIVE_SPACES = {"native", "T1w", "T2w", "anat", "func", "run", "boldref", "sbref", "fsnative"}
NATIVE_SPACES |= {"individual", "orig", "scanner", "ACPC"}


class Kind(Enum):
    BOLD = "preprocessed BOLD runs"
    SERIES = "region time series"
    MAPS = "effect maps"


@dataclass(frozen=True)
class Input:
    """One run, table of region series or effect map, with the files that belong to it."""

    kind: Kind
    paths: tuple[Path, ...]
    """One file, or a GIFTI for each hemisphere."""
    entities: Entities
    """Those that carry into outputs: without ``hemi``, ``desc`` and ``stat``."""
    root: Path
    """The dataset that holds the file."""
    raw_root: Path | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    denoised: bool = False
    t_r: float | None = None
    start_time: float = 0.0
    events: Path | None = None
    confounds: Path | None = None
    mask: Path | None = None
    notes: tuple[str, ...] = ()
    problem: AppError | None = None
    """Why it cannot be used, which fails the jobs that need it and no others."""

    @property
    def subject(self) -> str:
        return self.entities["sub"]

    @property
    def name(self) -> str:
        return format_entities(self.entities)

    @property
    def files(self) -> list[Path]:
        return [*self.paths, *filter(None, [self.events, self.confounds, self.mask])]


def grouped(inputs: Iterable[Input], key: Callable[[Input], Any]) -> dict[Any, list[Input]]:
    groups: dict[Any, list[Input]] = {}
    for item in inputs:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_subject(inputs: Iterable[Input]) -> dict[str, list[Input]]:
    return grouped(inputs, lambda item: item.subject)


def space_of(entities: Entities) -> str:
    return entities.get("space", "native")


def in_template(entities: Entities) -> bool:
    """Whether a location means the same in every subject."""
    return space_of(entities) not in NATIVE_SPACES
