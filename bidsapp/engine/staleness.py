"""Whether the participant level's results still stand for the input."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from bidsapp.engine.catalogue import Catalogue
from bidsapp.engine.fingerprints import fingerprint
from bidsapp.engine.provenance import is_gone, source_path, source_roots
from bidsapp.engine.records import Record
from bidsapp.engine.request import Request


def orphans(
    earlier: Iterable[Record], current: list[Record], roots: dict[str, Path]
) -> Iterator[tuple[Record, str]]:
    """Results that no job replaces, each with a run that was renamed or removed."""
    names = {record.name for record in current}
    tasks = {(record.stage, record.entities.get("task")) for record in current}
    contents = {record.fingerprints.get(uri) for record in current for uri in record.sources}
    for old in earlier:
        # Another task may come from another dataset, unless its runs are here under new names.
        replaced = (old.stage, old.entities.get("task")) in tasks or any(
            old.fingerprints.get(uri, "") in contents for uri in old.sources
        )
        gone = [uri for uri in old.sources if is_gone(uri, roots)]
        if gone and replaced and old.name not in names:
            yield old, _file_name(gone[0])


def changed_inputs(request: Request, catalogue: Catalogue) -> dict[Path, str]:
    """For each result that the input has outdated, what happened."""
    roots = source_roots(request.settings)
    digest_of = cache(fingerprint)

    def changes(record: Record) -> Iterator[str]:
        # Input that is out of sight is no change: it may be unmounted, or deleted to save space.
        present = catalogue.run_names.get((record.entities["sub"], record.entities.get("task")))
        for uri in record.sources:
            if present and _file_name(uri) not in present and is_gone(uri, roots):
                yield f"{_file_name(uri)} was removed"
        # A dry run opens no image.
        for uri, digest in () if request.execution.dry_run else record.fingerprints.items():
            if (path := source_path(uri, roots)) and digest_of(path) not in ("", digest):
                yield f"{path.name} has changed"

    results = (item.paths[0] for item in catalogue.inputs if item.paths[0] in catalogue.records)
    return {path: why for path in results if (why := next(changes(catalogue.records[path]), ""))}


def _file_name(uri: str) -> str:
    return uri.rpartition("/")[2]
