"""All the inputs that a request selects."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bidsapp.engine.provenance import source_name
from bidsapp.engine.records import Record, folder_of, load_records
from bidsapp.engine.request import Request
from bidsapp.errors import NothingSelected, UsageError
from bidsapp.io.datasets import Dataset, find_datasets, subjects_in, why_nothing
from bidsapp.io.index import File, check_labels, index, read_filters, select
from bidsapp.io.inputs import Input, Kind
from bidsapp.io.journal import listing
from bidsapp.io.names import natural_key
from bidsapp.io.pairing import pair
from bidsapp.io.settings import Selection

_RESULTS = (Kind.SERIES, Kind.MAPS)


@dataclass(frozen=True)
class Catalogue:
    inputs: list[Input]
    """Of every task: a stage may read tasks besides the selected ones."""
    subjects: list[str]
    """Those selected, whether or not they have inputs."""
    datasets: list[Dataset]
    results_only: set[str]
    """Subjects with results in the output folder, whom the input does not have."""
    runs: list[Input]
    """What the input datasets hold, also where the participant level's results replace it."""


@dataclass(frozen=True)
class EveryRun:
    """The selected runs and then, only if asked for, those of the other subjects.

    A name that one subject lacks is no slip, and an array job must judge it as the whole run would.
    """

    selected: list[Input]
    request: Request

    def __iter__(self) -> Iterator[Input]:
        yield from self.selected
        yield from self._others

    @cached_property
    def _others(self) -> list[Input]:
        settings = self.request.settings
        if not (named := settings.selection.participant_label):
            return []
        everyone = replace(settings, selection=replace(settings.selection, participant_label=()))
        runs = find_inputs(replace(self.request, settings=everyone)).runs
        return [run for run in runs if run.subject not in named]


def find_inputs(request: Request) -> Catalogue:
    settings, selection = request.settings, request.settings.selection
    datasets = find_datasets(settings)
    filters = read_filters(selection.bids_filter_file)
    results = [Dataset(settings.output_dir, {})] * (
        request.level == "group" and settings.output_dir.is_dir()
    )
    present = subjects_in(settings.bids_dir).union(*(d.subjects for d in datasets))
    known = present.union(*(d.subjects for d in results))
    named = selection.participant_label
    if unknown := [label for label in named if label not in known]:
        raise NothingSelected(
            f"--participant-label {listing(unknown)}: no such subject in {settings.bids_dir}. "
            f"It has {listing(sorted(known, key=natural_key)) or 'none'}."
        )

    files = [file for dataset in datasets for file in _data(dataset, named, filters)]
    own = [file for dataset in results for file in index(dataset, named, _RESULTS, {})]
    records = _records(own)
    own = _finished(own, records)
    if not (files or own):
        if filters and any(index(dataset, named, tuple(Kind), {}) for dataset in datasets):
            raise NothingSelected(f"The filters in {selection.bids_filter_file} match no run.")
        raise why_nothing(datasets, settings.bids_dir)
    try:
        check_labels(own + files, selection)
    except NothingSelected:
        if not named:
            raise
        everyone = [f for dataset in datasets for f in _data(dataset, (), filters)]
        check_labels(own + everyone, selection)
    files = select(files, selection)
    inputs = _selected_results(own, records, files, selection, filters) if own else []
    # One analysis never mixes the participant level's results with those of another tool.
    replaced = {(file.kind, file.name.entities.get("task")) for file in own}
    runs = pair(files)
    inputs += [run for run in runs if (run.kind, run.entities.get("task")) not in replaced]
    if not inputs and filters:
        raise NothingSelected(f"The filters in {selection.bids_filter_file} match no run.")
    subjects = sorted(named or known, key=natural_key)
    return Catalogue(inputs, subjects, datasets, known - present, runs)


def _data(dataset: Dataset, subjects: Collection[str], filters: dict[str, Any]) -> list[File]:
    files = index(dataset, subjects, tuple(Kind), filters)
    return _finished(files, _records(files)) if dataset.generator[0] == "bidsapp" else files


def _finished(results: list[File], records: dict[Path, Record]) -> list[File]:
    """Of this app's own results, only the finished ones, and no by-products."""
    doubtful = {path for path, record in records.items() if record.status != "done"}
    return [f for f in results if f.path not in doubtful and "desc" not in f.name.entities]


def _records(files: list[File]) -> dict[Path, Record]:
    """The record that lists each output of these files' subjects."""
    return {
        root / path: record
        for root, subject in {(file.dataset.root, file.name.entities["sub"]) for file in files}
        for record in load_records(folder_of(root, subject)).values()
        for paths in record.outputs
        for path in paths
    }


def _selected_results(
    results: list[File],
    records: dict[Path, Record],
    runs: list[File],
    selection: Selection,
    filters: dict[str, Any],
) -> list[Input]:
    """A result's name lacks the entities that were pooled, so it also goes by its sources."""
    if not (filters or selection.session_label):
        return pair(select(results, selection))
    named = selection.participant_label
    filtered = index(results[0].dataset, named, _RESULTS, filters) if filters else results
    matching = {file.path for file in select(filtered, selection)}
    selected, partly = {file.path.name for file in runs}, set()
    for path, record in records.items():
        found = [source_name(source) in selected for source in record.sources]
        if path not in matching and any(found):
            matching.add(path)
            partly |= set() if all(found) else {path}
    problem = UsageError(
        "The participant level's results pool runs that --session-label or --bids-filter-file "
        "leaves out here. Give both levels the same selection."
    )
    inputs = pair([file for file in results if file.path in matching])
    return [replace(i, problem=problem) if i.paths[0] in partly else i for i in inputs]
