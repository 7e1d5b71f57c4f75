"""BIDS file names: reading their entities, writing them, and turning text into labels."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bidsapp.errors import BadData

Entities = Mapping[str, str]

# Entities that are not listed go between these two runs, in their own order.
_LEADING = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part", "chunk")
_TRAILING = ("hemi", "space", "cohort", "res", "den", "atlas", "contrast", "meas", "stat", "desc")
_NUMBERED = {"run", "echo", "res", "chunk"}
_LONGEST_LABEL = 80
# Signs that tell conditions apart, as in CS+ and CS-, -1 and 1, or 1.5 and 15.
_SPELLED = {
    r"\+": "plus",
    r"^[-\u2013\u2212]|[-\u2013\u2212]$": "minus",
    r"(?<=\d)\.(?=\d)": "p",
    "<": "lt",
    ">": "gt",
}


class Name(NamedTuple):
    entities: dict[str, str]
    suffix: str
    extension: str


def parse_name(name: str) -> Name:
    """Split a file name, keeping the entities that BIDS does not know."""
    *pairs, last = name.split("_")
    suffix, dot, extension = last.partition(".")
    entities = {key: value for key, dash, value in (p.partition("-") for p in pairs) if dash}
    return Name(entities, suffix, dot + extension)


def format_entities(entities: Entities) -> str:
    unknown = [key for key in entities if key not in _LEADING + _TRAILING]
    order = (*_LEADING, *unknown, *_TRAILING)
    return "_".join(f"{key}-{entities[key]}" for key in order if key in entities)


def comparable(entities: Entities, without: Iterable[str] = ()) -> dict[str, str]:
    """The entities with their numbers unpadded, so that ``run-01`` equals ``run-1``."""
    return {
        key: str(int(value)) if key in _NUMBERED and value.isdecimal() else value
        for key, value in entities.items()
        if key not in without
    }


def shared_entities(all_entities: Iterable[Entities]) -> dict[str, str]:
    """The entities that have one value throughout."""
    first, *others = all_entities
    return {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}


def natural_key(text: str) -> list[int | str]:
    """A sort key under which run 10 follows run 2."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def to_label(text: str) -> str:
    """The one mapping from a user's name to a BIDS label: ``left hand`` is ``leftHand``."""
    spelled = text
    for pattern, word in _SPELLED.items():
        spelled = re.sub(pattern, word, spelled)
    letters = (c for c in unicodedata.normalize("NFKD", spelled) if not unicodedata.combining(c))
    plain = "".join(f"u{ord(c):x}" if c.isalnum() and not c.isascii() else c for c in letters)
    first, *rest = re.findall(r"[A-Za-z0-9]+", plain) or [f"u{ord(c):x}" for c in text] or ["none"]
    return (first + "".join(word[0].upper() + word[1:] for word in rest))[:_LONGEST_LABEL]


def to_labels(names: Iterable[str]) -> dict[str, str]:
    """The label of each name. Two names may not share one, even in another letter case."""
    labels = {name: to_label(name) for name in names}
    owners: dict[str, str] = {}
    for name, label in labels.items():
        if (other := owners.setdefault(label.lower(), name)) != name:
            raise BadData(
                f"The names {other!r} and {name!r} collide: both are {label!r} in a file name. "
                "Rename one of them; for conditions, --merge-conditions NEW=OLD does that."
            )
    return labels
