"""The data files of the selected subjects, found with pybids and narrowed by the filters."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids.layout import BIDSLayout, BIDSLayoutIndexer, Query
from bids.layout.models import Config

from bidsapp.errors import BadData, NothingSelected, UsageError
from bidsapp.io.datasets import Dataset
from bidsapp.io.inputs import Kind, space_of
from bidsapp.io.journal import listing
from bidsapp.io.names import Name, comparable, natural_key, parse_name
from bidsapp.io.settings import Selection
from bidsapp.io.sidecars import read_json

_ENDINGS = {
    Kind.BOLD: r"_bold\.(nii|nii\.gz|func\.gii|dtseries\.nii)",
    Kind.SERIES: r"_timeseries\.tsv",
    Kind.MAPS: r"_stat-effect_(desc-[^_/]+_)?statmap\.(nii|nii\.gz|func\.gii|dscalar\.nii)",
}
_NOT_REGIONS = re.compile("confounds|motion|physio|MELODIC|AROMA", re.IGNORECASE)
_FILTER_WORDS = {None: Query.NONE, "*": Query.ANY} | {repr(query): query for query in Query}
# fMRIPrep's filters describe its raw input, in which these differ from its output.
_RAW_ONLY = ("datatype", "suffix", "extension", "echo", "part")


@dataclass(frozen=True)
class File:
    path: Path
    name: Name
    kind: Kind
    dataset: Dataset


def read_filters(path: Path | None) -> dict[str, Any]:
    """The ``bold`` entry of a filter file, as a pybids query."""
    if path is None:
        return {}
    try:
        content = read_json(path)
    except BadData as error:
        raise UsageError(str(error)) from None
    if not all(isinstance(entry, dict) for entry in content.values()):
        raise UsageError(f'{path} must look like {{"bold": {{"session": "1", "run": [1, 2]}}}}.')
    known = {*Config.load("bids").entities, *Config.load("derivatives").entities, "regex_search"}
    filters: dict[str, Any] = {}
    for key, value in {k.lower(): v for k, v in content.items()}.get("bold", {}).items():
        values = value if isinstance(value, list) else [value]
        if key not in known or any(isinstance(item, dict | list) for item in values):
            raise UsageError(
                f"{path}: cannot filter on {key!r}. The entities are {listing(sorted(known), 50)}."
            )
        if key == "regex_search":
            filters[key] = bool(value)
        elif key not in _RAW_ONLY:
            filters[key] = [_FILTER_WORDS.get(item, str(item)) for item in values]
    return filters


def index(
    dataset: Dataset, subjects: Collection[str], kinds: Collection[Kind], filters: dict[str, Any]
) -> list[File]:
    """Only the functional folders of these subjects are entered; of all, if none is named."""
    who = "|".join(map(re.escape, subjects)) or "[^/]+"
    endings = "|".join(_ENDINGS[kind] for kind in kinds)
    wanted = rf"(/sub-({who})(/ses-[^/]+)?(/func(/sub-[^/]+({endings}))?)?)?$"
    indexer = BIDSLayoutIndexer(
        validate=False, index_metadata=False, ignore=[re.compile(f"^(?!{wanted})")]
    )
    layout = BIDSLayout(
        dataset.root, validate=False, config=["bids", "derivatives"], indexer=indexer
    )
    try:
        paths = layout.get(return_type="filename", invalid_filters="allow", **filters)
    except (ValueError, re.error) as error:
        raise UsageError(f"--bids-filter-file: {error}") from None
    files = []
    for path in map(Path, sorted(paths, key=natural_key)):
        kind = next((k for k in kinds if re.search(f"{_ENDINGS[k]}$", path.name)), None)
        if kind and _is_data(kind, name := parse_name(path.name)):
            files.append(File(path, name, kind, dataset))
    return files


def _is_data(kind: Kind, name: Name) -> bool:
    desc = name.entities.get("desc")
    if kind is Kind.SERIES:
        return not _NOT_REGIONS.search(desc or "") and name.entities.get("stat", "mean") == "mean"
    if kind is Kind.MAPS:
        return True
    surface = name.extension in (".func.gii", ".dtseries.nii")
    cleaned_or_not = desc in ("preproc", "denoised") or (surface and desc is None)
    return cleaned_or_not and name.entities.get("part", "mag") == "mag"


def select(files: list[File], selection: Selection) -> list[File]:
    """The files of the chosen sessions and space. Tasks are chosen in the plan."""
    if sessions := selection.session_label:
        files = [file for file in files if file.name.entities.get("ses") in sessions]
    if selection.space_label:
        space, *others = selection.space_label.removeprefix("space-").split(":")
        wanted = comparable(dict(other.partition("-")[::2] for other in others))
        files = [
            file
            for file in files
            if space_of(file.name.entities) == space
            and wanted.items() <= comparable(file.name.entities).items()
        ]
    return files


def check_labels(files: list[File], selection: Selection) -> None:
    """Refuse a label that matches nothing, since the rest would run as if all were well."""
    options = {"ses": selection.session_label, "task": selection.task_label}
    for (key, labels), word in zip(options.items(), ("session", "task"), strict=True):
        found = sorted({file.name.entities[key] for file in files if key in file.name.entities})
        if unknown := [label for label in labels if label not in found]:
            raise NothingSelected(
                f"--{word}-label {listing(unknown)} matches nothing. There are: "
                f"{listing(found) or f'no {word}s'}."
            )
    if selection.space_label and not select(files, selection):
        spaces = listing(sorted({space_choice(file.name) for file in files}))
        raise NothingSelected(
            f"--space-label {selection.space_label} matches nothing. There are: {spaces}."
        )


def space_choice(name: Name) -> str:
    """The ``--space-label`` that picks this file."""
    details = [
        f"{key}-{name.entities[key]}" for key in ("cohort", "res", "den") if key in name.entities
    ]
    return ":".join([space_of(name.entities), *details])
