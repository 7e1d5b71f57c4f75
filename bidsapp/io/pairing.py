"""From files to inputs: one version of each run, with its timing, events, confounds and mask."""

from dataclasses import replace
from pathlib import Path

from bidsapp.errors import AppError, BadData, MissingInput, UsageError
from bidsapp.io.index import File, space_choice
from bidsapp.io.inputs import Input, Kind, in_template, space_of
from bidsapp.io.journal import listing
from bidsapp.io.names import Entities, comparable
from bidsapp.io.sidecars import Inheritance
from bidsapp.io.tables import require_file
from bidsapp.numerics.ranges import Interval

_VERSION_ENTITIES = ("space", "cohort", "res", "den", "hemi", "desc", "echo", "part", "stat")
_PREFERRED_SPACES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
_LONGEST_TR = 100


def pair(files: list[File]) -> list[Input]:
    """An input for each run. What is wrong with one goes in its ``problem``; the rest go on."""
    versions: dict[tuple, list[File]] = {}
    for file in files:
        identity = run_identity(file.name.entities)
        # Separate studies may use the same subject and task labels for their maps.
        study = file.dataset.root if file.kind is Kind.MAPS else None
        versions.setdefault((file.kind, study, identity), []).append(file)
    inheritance = Inheritance()
    return [_pair_one(candidates, inheritance) for candidates in versions.values()]


def run_identity(entities: Entities) -> frozenset:
    """What the versions of a run share."""
    return frozenset(comparable(entities, without=_VERSION_ENTITIES).items())


def _preference(file: File) -> tuple[bool, int, bool]:
    entities = file.name.entities
    space = space_of(entities)
    if file.name.extension not in (".nii", ".nii.gz"):
        place = 5 if in_template(entities) else 6
    elif in_template(entities):
        place = _PREFERRED_SPACES.index(space) if space in _PREFERRED_SPACES else 2
    else:
        place = 3 if space == "T1w" else 4
    return "echo" in entities, place, entities.get("desc", "preproc") != "preproc"


def _pair_one(candidates: list[File], inheritance: Inheritance) -> Input:
    best = min(map(_preference, candidates))
    chosen = [file for file in candidates if _preference(file) == best]
    first = chosen[0]
    entities = {
        k: v for k, v in first.name.entities.items() if k not in ("hemi", "desc", "stat", "part")
    }
    if first.kind is Kind.SERIES:
        entities["atlas"] = entities.pop("seg", entities.get("atlas", "unnamed"))
    if first.kind is Kind.MAPS:
        entities.setdefault("contrast", "effect")
    spaces = sorted({space_choice(file.name) for file in candidates})
    choice = f"Using {space_choice(first.name)} of {listing(spaces)}; see --space-label."
    notes = [choice] * (len(spaces) > 1)
    if len(chosen) == 1 and (side := first.name.entities.get("hemi")):
        notes.append(f"Only the hemisphere {side} was found, so the results leave out the other.")
    item = Input(
        first.kind,
        tuple(file.path for file in chosen),
        entities,
        first.dataset.root,
        first.dataset.raw_root,
        denoised=first.name.entities.get("desc") == "denoised",
        notes=tuple(notes),
    )
    try:
        item = _with_companions(item, first, inheritance)
        _check_single(chosen)
        for path in item.files:
            require_file(path)
    except AppError as error:
        return replace(item, problem=error)
    return item


def _check_single(chosen: list[File]) -> None:
    first = chosen[0]
    if "echo" in first.name.entities:
        raise MissingInput(
            f"{first.path} is one echo, and the series that combines the echoes is missing. Run "
            "fMRIPrep on all echoes."
        )
    if len(spaces := sorted({space_choice(file.name) for file in chosen})) > 1:
        raise UsageError(
            f"The run {first.path.name} comes in several spaces. Choose one with --space-label: "
            f"{listing(spaces)}."
        )
    sides = [file.name.entities.get("hemi") for file in chosen]
    if len(chosen) > 1 and sorted(map(str, sides)) != ["L", "R"]:
        raise UsageError(
            f"One run has several versions: {listing(file.path for file in chosen)}. Choose one "
            "with --derivatives or --bids-filter-file."
        )


def _with_companions(item: Input, file: File, inheritance: Inheritance) -> Input:
    entities, suffix = file.name.entities, file.name.suffix
    own = inheritance.metadata(item.root, entities, suffix)
    if item.kind is Kind.MAPS:
        return replace(item, metadata=own)
    raw = inheritance.metadata(item.raw_root, entities, "bold") if item.raw_root else {}
    item = replace(item, metadata=raw | own)
    if item.kind is Kind.SERIES and item.metadata.get("RepetitionTime") is None:
        return item
    item = replace(item, t_r=_repetition_time(item))
    if item.kind is Kind.SERIES:
        return item

    def find(root: Path | None, suffix: str, *extensions: str, **required: str) -> list[Path]:
        found = (
            inheritance.applicable(root, entities, suffix, e, **required)
            for e in extensions
            if root
        )
        return [path for paths in found for path in paths]

    events = find(item.raw_root, "events", ".tsv") + find(item.root, "events", ".tsv")
    confounds = [
        p
        for s in ("regressors", "timeseries")
        for p in find(item.root, s, ".tsv", desc="confounds")
    ]
    space = {key: entities[key] for key in ("space", "cohort") if key in entities}
    in_volume = file.name.extension in (".nii", ".nii.gz")
    masks = find(item.root, "mask", ".nii", ".nii.gz", desc="brain", **space) if in_volume else []
    item = replace(
        item,
        events=events[-1] if events else None,
        confounds=confounds[-1] if confounds and not item.denoised else None,
        mask=masks[-1] if masks else None,
    )
    return _with_start_time(item, file)


def _repetition_time(item: Input) -> float:
    t_r = item.metadata.get("RepetitionTime")
    if t_r is None:
        raise BadData(
            f"No sidecar gives the RepetitionTime of {item.paths[0]}. Add it, in seconds, to the "
            "run's JSON file; an image's header is not trusted, and VolumeTiming is not supported."
        )
    if t_r not in Interval(0, _LONGEST_TR, strict=True):
        raise BadData(
            f"The sidecar of {item.paths[0]} gives RepetitionTime {t_r!r}. BIDS requires a number "
            "of seconds, not text or milliseconds."
        )
    return float(t_r)


def _with_start_time(item: Input, file: File) -> Input:
    """When, within its TR, the first volume counts as acquired."""
    if (start := item.metadata.get("StartTime")) is not None:
        if start not in Interval():
            raise BadData(f"The sidecar of {item.paths[0]} gives StartTime {start!r}, not seconds.")
        return replace(item, start_time=float(start))
    slices, corrected = item.metadata.get("SliceTiming"), item.metadata.get("SliceTimingCorrected")
    if not slices or not (
        "fmriprep" in file.dataset.generator[0] if corrected is None else corrected
    ):
        return item
    assert item.t_r is not None
    if not isinstance(slices, list) or not all(t in Interval(0, item.t_r) for t in slices):
        raise BadData(f"The SliceTiming of {item.paths[0]} must be seconds between 0 and the TR.")
    start = round((min(slices) + max(slices)) / 2, 3)
    assumed = (
        f"The sidecars give SliceTiming but no StartTime, so fMRIPrep's default is assumed: "
        f"slices corrected to mid-acquisition, {start:g} s."
    )
    return replace(item, start_time=start, notes=(*item.notes, assumed))
