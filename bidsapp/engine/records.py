"""The record of each job, kept beside its outputs: what it wrote, from what, and how it ended."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from bidsapp import __version__
from bidsapp.errors import BadData, CannotWrite
from bidsapp.io.names import natural_key
from bidsapp.io.sidecars import read_json
from bidsapp.io.writing import replace_text, to_json

FORMAT_VERSION = 1
LOG = "log"

Status = Literal["done", "skipped", "excluded", "failed", "interrupted"]


@dataclass(frozen=True)
class Record:
    name: str
    stage: str
    entities: dict[str, str]
    status: Status
    reason: str = ""
    key: str = ""
    """A digest of all that the outputs depend on; empty unless they are complete."""
    events_key: str = ""
    """A digest of the events alone, by which a job that is now skipped knows stale outputs."""
    outputs: list[list[str]] = field(default_factory=list)
    """The data files of each output, relative to the output folder."""
    sources: list[str] = field(default_factory=list)
    notes: list[tuple[str, bool]] = field(default_factory=list)
    methods: str = ""
    format_version: int = FORMAT_VERSION
    app_version: str = __version__


def folder_of(output_dir: Path, subject: str | None) -> Path:
    return output_dir / ("group" if subject is None else f"sub-{subject}")


def save_record(record: Record, folder: Path) -> None:
    replace_text(folder / LOG / f"{record.name}.json", to_json(asdict(record)))


def load_records(folder: Path) -> dict[str, Record]:
    """The records in a subject's folder, or the group's, by name."""
    records = {}
    for path in sorted((folder / LOG).glob("[!.]*.json"), key=lambda path: natural_key(path.name)):
        try:
            content = read_json(path)
            if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
                raise CannotWrite(
                    f"{path} was written by a later bidsapp. Upgrade, or use another folder."
                )
            records[path.stem] = Record(**content)
        except (BadData, TypeError):
            continue  # The job counts as not done, and its next run replaces the record.
    return records
