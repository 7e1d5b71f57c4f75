"""What the reading layer has to say about a job: notes, exclusions and quality figures."""

from dataclasses import dataclass, field
from typing import Any

from bidsapp.io.outputs import Map, Note

EXCLUDED = "Excluded "


@dataclass
class Journal:
    notes: list[Note] = field(default_factory=list)
    quality: dict[str, dict[str, Any]] = field(default_factory=dict)
    """A row of the QC table for each run, by its name."""
    subject_count: Map | None = None
    """How many subjects cover each location."""
    methods: dict[str, None] = field(default_factory=dict)
    """Sentences on how the data were cleaned, each once."""

    def note(self, text: str, warning: bool = False) -> None:
        if Note(text, warning) not in self.notes:
            self.notes.append(Note(text, warning))

    def exclude(self, what: str, reason: str) -> None:
        self.note(f"{EXCLUDED}{what}: {reason}.", warning=True)


def listing(names: Any, most: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    names = [str(name) for name in names]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
