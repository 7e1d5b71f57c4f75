"""The user's table of the cognitive terms that each contrast involves."""

import re
from pathlib import Path

from bidsapp.errors import BadData
from bidsapp.io.journal import Journal, listing
from bidsapp.io.names import to_label
from bidsapp.io.tables import MISSING, find_column, read_table, require_column
from bidsapp.stages.multistudy.sources import Study

Terms = dict[tuple[str, str], set[str]]
"""The terms of each study's contrasts."""
_LAYOUT = "It needs the columns contrast and terms, and may have study."


def read_terms(path: Path, studies: list[Study], journal: Journal) -> Terms:
    table = read_table(path)
    contrasts = table[require_column(table, "contrast", path, _LAYOUT)]
    lists = table[find_column(table, "term", path) or require_column(table, "terms", path, _LAYOUT)]
    owner = find_column(table, "study", path) or find_column(table, "task", path)
    found: Terms = {}
    spellings: dict[str, str] = {}
    unmatched = []
    for line, contrast in contrasts.items():
        name = table[owner][line] if owner else ""
        if contrast is None or name is None:
            raise BadData(f"{path}, line {line}: each row must name its contrast and its study.")
        terms = _split(lists[line] or "")
        for term in terms:
            if (other := spellings.setdefault(_key(term), term)) != term:
                raise BadData(
                    f"{path}, line {line}: {term!r} and {other!r} differ only in letter case or "
                    "typing. Spell each term in one way."
                )
        matches = [
            (study.name, own)
            for study in studies
            for own in study.contrasts
            if _key(own) == _key(contrast.removeprefix("contrast-"))
            and (
                not name or _key(name.removeprefix("task-")) in map(_key, (study.name, study.task))
            )
        ]
        unmatched += [] if matches else [f"{line} ({contrast})"]
        if not owner and len(matches) > 1:
            journal.note(f"{path.name} has no column study, so a row holds for every study.")
        for match in matches:
            found.setdefault(match, set()).update(terms)
    known = [(study.name, contrast) for study in studies for contrast in study.contrasts]
    if len({study for study, _ in found}) < 2 or not any(found.values()):
        raise BadData(
            f"{path} must give terms to the contrasts of at least two studies. There are: "
            f"{listing(map(' '.join, known))}."
        )
    if unmatched:
        journal.note(f"{path.name}: no maps match the lines {listing(unmatched)}.", warning=True)
    if unlisted := [" ".join(pair) for pair in known if pair not in found]:
        journal.exclude(f"{listing(unlisted)} from the terms", f"{path.name} has no row for them")
    return found


def _split(cell: str) -> list[str]:
    terms = (" ".join(term.split()) for term in re.split("[,;|\n]", cell))
    return [re.sub(" ?/ ?", "/", term) for term in terms if term not in MISSING]


def _key(name: str) -> str:
    return to_label(name).lower()
