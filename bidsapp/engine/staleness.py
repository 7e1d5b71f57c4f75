"""Whether the participant level's results still stand for the input."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from bidsapp.engine.catalogue import Catalogue
from bidsapp.engine.provenance import RUN_DIGESTS, is_gone, run_digests, source_name, source_roots
from bidsapp.engine.records import Record
from bidsapp.engine.request import Request
from bidsapp.errors import AppError, BadData
from bidsapp.io.inputs import Input, Kind
from bidsapp.io.journal import listing
from bidsapp.io.names import parse_name
from bidsapp.io.pairing import run_identity
from bidsapp.io.settings import Settings
from bidsapp.io.sidecars import read_json, sidecar_of
from bidsapp.stages.job import Job


def orphans(
    earlier: Iterable[Record], current: list[Record], settings: Settings
) -> Iterator[tuple[Record, str]]:
    """Results that no job replaces, each with a run that was renamed or removed."""
    roots, sessions = source_roots(settings), settings.selection.session_label
    names = {record.name for record in current}
    tasks = {(record.stage, record.entities.get("task")) for record in current}

    def contents(*records: Record) -> set[str]:
        found: set[str] = set()
        for record in (record for record in records if record.outputs):
            with suppress(AppError, OSError):
                sidecar = read_json(sidecar_of(settings.output_dir / record.outputs[0][0]))
                found |= {run["data"] for run in sidecar.get(RUN_DIGESTS, {}).values()}
        return found

    for old in earlier:
        if old.name in names or not (gone := [uri for uri in old.sources if is_gone(uri, roots)]):
            continue
        # Another task or session may come from another folder, unless it is here by a new name.
        selected = not sessions or old.entities.get("ses") in (None, *sessions)
        planned = selected and (old.stage, old.entities.get("task")) in tasks
        if planned or contents(old) & contents(*current):
            yield old, source_name(gone[0])


class Staleness:
    """The results against the runs that the group level sees.

    What is out of its sight is no change: it may be unmounted, or deleted to save space.
    """

    def __init__(self, request: Request, catalogue: Catalogue) -> None:
        self._output_dir, self._roots = request.settings.output_dir, source_roots(request.settings)
        self._runs = {run.paths[0].name: run for run in catalogue.runs}
        self._results_only = catalogue.results_only
        self._digests = cache(self._current_digests)
        self._opens_files = not request.execution.dry_run
        self._covered = {
            (result.kind, run_identity(name.entities))
            for result in self._results(catalogue.inputs)
            for name in (parse_name(source_name(uri)) for uri in result.metadata.get("Sources", []))
            if name.suffix == "bold"
        }

    def problem(self, job: Job) -> BadData | None:
        causes = {
            f"sub-{result.subject}": change
            for result in self._results(job.inputs)
            for change in self._changes(result)
        }
        if not causes:
            return None
        return BadData(
            f"{listing(causes, len(causes))}: the results are older than the input "
            f"({listing(causes.values(), 2)}). Run the participant level again."
        )

    def name_differences(self, job: Job) -> None:
        """Runs that no result stands for, and results whose runs have all gone."""
        results = self._results(job.inputs)
        tasks = {(result.subject, result.entities.get("task")) for result in results}
        runs = [
            run
            for run in self._runs.values()
            if run.kind is Kind.BOLD and (run.subject, run.entities.get("task")) in tasks
        ]
        if unused := [r for r in runs if (job.kind, run_identity(r.entities)) not in self._covered]:
            job.journal.exclude(listing(r.name for r in unused), "no finished result has this run")
        known = [result for result in results if result.subject not in self._results_only]
        gone = {name: None for result in known for name in self._gone(result)} if runs else {}
        if gone:
            job.journal.note(
                f"The input no longer has {listing(gone, 3)}, but the results are used. To "
                "withdraw them, delete them or give --participant-label or --session-label.",
                warning=True,
            )

    def _results(self, inputs: Iterable[Input]) -> list[Input]:
        return [item for item in inputs if item.root == self._output_dir]

    def _sources(self, result: Input) -> dict[str, dict[str, str]]:
        """Without ``--derivatives``, a run of the same name is not the run that was read."""
        made_from = result.metadata.get(RUN_DIGESTS, {})
        return {uri: made_from[uri] for uri in made_from if uri.split(":")[1] in self._roots}

    def _gone(self, result: Input) -> list[str]:
        unseen = (uri for uri in self._sources(result) if source_name(uri) not in self._runs)
        return [source_name(uri) for uri in unseen if is_gone(uri, self._roots)]

    def _changes(self, result: Input) -> Iterator[str]:
        made_from = {source_name(uri): digests for uri, digests in self._sources(result).items()}
        seen = {name: digests for name, digests in made_from.items() if name in self._runs}
        if seen:
            yield from (f"{gone} was removed" for gone in self._gone(result))
        for name, then in seen.items():
            now = self._digests(name)
            if parts := [part for part in then if now.get(part) not in (None, "", then[part])]:
                yield f"changed {' and '.join(parts)} of {self._runs[name].name}"

    def _current_digests(self, name: str) -> dict[str, str]:
        with suppress(OSError):
            if self._opens_files and not self._runs[name].problem:
                return run_digests(self._runs[name])
        return {}
