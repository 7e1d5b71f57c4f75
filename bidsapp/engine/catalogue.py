"""All the inputs that a request selects."""

from dataclasses import dataclass

from bidsapp.engine.records import folder_of, load_records
from bidsapp.engine.request import Request
from bidsapp.errors import NothingSelected
from bidsapp.io.datasets import Dataset, find_datasets, subjects_in, why_nothing
from bidsapp.io.index import File, check_labels, index, read_filters, select
from bidsapp.io.inputs import Input, Kind
from bidsapp.io.journal import listing
from bidsapp.io.names import natural_key
from bidsapp.io.pairing import pair


@dataclass(frozen=True)
class Catalogue:
    inputs: list[Input]
    """Of every task: a stage may read tasks besides the selected ones."""
    subjects: list[str]
    """Those selected, whether or not they have inputs."""
    datasets: list[Dataset]


def find_inputs(request: Request) -> Catalogue:
    settings, selection = request.settings, request.settings.selection
    datasets = find_datasets(settings)
    filters = read_filters(selection.bids_filter_file)
    results = [Dataset(settings.output_dir, {})] * (
        request.level == "group" and settings.output_dir.is_dir()
    )
    known = subjects_in(settings.bids_dir).union(*(d.subjects for d in datasets + results))
    named = selection.participant_label
    if unknown := [label for label in named if label not in known]:
        raise NothingSelected(
            f"--participant-label {listing(unknown)}: no such subject in {settings.bids_dir}. "
            f"It has {listing(sorted(known, key=natural_key)) or 'none'}."
        )

    files = [file for dataset in datasets for file in index(dataset, named, tuple(Kind), filters)]
    for dataset in results:
        own = _finished(index(dataset, named, (Kind.SERIES, Kind.MAPS), filters), dataset)
        # One analysis never mixes the participant level's results with those of another tool.
        replaced = {(file.kind, file.name.entities.get("task")) for file in own}
        files = own + [f for f in files if (f.kind, f.name.entities.get("task")) not in replaced]
    if (
        not files
        and filters
        and any(index(dataset, named, tuple(Kind), {}) for dataset in datasets)
    ):
        raise NothingSelected(f"The filters in {selection.bids_filter_file} match no run.")
    if not files:
        raise why_nothing(datasets, settings.bids_dir)
    check_labels(files, selection)
    return Catalogue(
        pair(select(files, selection)), sorted(named or known, key=natural_key), datasets
    )


def _finished(files: list[File], dataset: Dataset) -> list[File]:
    """Without the files of jobs that failed or were cut short since, and without by-products."""
    doubtful = {
        dataset.root / path
        for subject in {file.name.entities["sub"] for file in files}
        for record in load_records(folder_of(dataset.root, subject)).values()
        if record.status != "done"
        for paths in record.outputs
        for path in paths
    }
    return [f for f in files if f.path not in doubtful and "desc" not in f.name.entities]
