"""The folder tree: a raw dataset, its fMRIPrep derivative, and the truth."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp import __version__
from bidsapp.simulate import stimuli, studies
from bidsapp.simulate.anatomy import Brain, make_brain
from bidsapp.simulate.images import WRITERS, write_effect, write_raw
from bidsapp.simulate.noise import confounds_sidecar
from bidsapp.simulate.signals import Run, draw_run
from bidsapp.simulate.study import SLICE_TIMING, START_TIME, STIMULI, T_R, TASKS, Study
from bidsapp.simulate.truth import draw_individual, draw_population

PREPROCESSED, TRUTH = Path("derivatives/fmriprep"), Path("sourcedata/truth")
README = """\
Simulated by `python -m bidsapp.simulate`; no person was scanned.

The data are under derivatives/fmriprep, laid out as fMRIPrep would leave them. The raw images
are small stand-ins. What was planted is in sourcedata/truth, as NumPy archives.
"""
PARTICIPANT_COLUMNS = {
    "group": {
        "Description": "Patients have extra links between two networks",
        "Levels": {"control": "Control", "patient": "Patient"},
    },
    "age": {"Description": "Age; nothing depends on it", "Units": "year"},
    "score": {"Description": "A test score with which the response to faces grows"},
}


def simulate_dataset(folder: str | PathLike[str], **options: Any) -> Path:
    """Write a dataset with a known truth into a new or empty folder, and return its path.

    ``options`` are the fields of :class:`Study`. The truth is in ``sourcedata/truth``:
    ``population.npz`` has the fields of ``truth.Population``, and ``sub-01.npz`` those of
    ``truth.Individual``. Maps there follow ``data[mask]``.
    """
    root, study = Path(folder), Study(**options)
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise FileExistsError(f"{root} is not an empty folder. Name a new one, or delete it.")
    brain = make_brain(study.form, study.voxel_size)
    population = draw_population(study, brain, study.generator(0))
    participants = _draw_participants(study)
    _write_top_level(root, study, participants)
    np.savez(root / TRUTH / "population.npz", **vars(population))
    for index, (label, group, _, score) in enumerate(participants.to_numpy(), start=1):
        rng = study.generator(index, 1)
        subject = draw_individual(population, brain, group == "patient", (score - 100) / 15, rng)
        np.savez_compressed(root / TRUTH / f"{label}.npz", **vars(subject))
        for task, number in study.runs:
            rng = study.generator(index, 2, TASKS.index(task), number)
            name = f"{label}_task-{task}" + ("" if task == "rest" else f"_run-{number}")
            run = draw_run(task, number, population, subject, rng)
            _write_run(root, Path(label, "func", name), task, run, brain, study.form)
    for task in dict.fromkeys(study.stimuli):
        _write_stimulus_task(root, task, study, brain)
    if study.studies:
        _write_studies(root, study, brain)
    return root


def _write_studies(root: Path, study: Study, brain: Brain) -> None:
    networks, rows = studies.term_networks(brain), []
    np.savez(root / TRUTH / "terms.npz", terms=list(studies.TERMS), networks=networks)
    for number in range(1, study.studies + 1):
        rng, task = study.generator(0, 4, number), f"study{number}"
        n_contrasts, multiple = studies.LARGE if number == 1 else studies.SMALL
        contrasts, folder = studies.draw_contrasts(rng, n_contrasts), root / "derivatives" / task
        rows += [(task, name, ", ".join(terms)) for name, terms in contrasts.items()]
        size = study.n_subjects * multiple
        for index, maps in enumerate(studies.draw_maps(contrasts, size, brain, rng), start=1):
            stem = folder / f"sub-{index:02}" / "func" / f"sub-{index:02}_task-{task}"
            stem.parent.mkdir(parents=True)
            for name, values in zip(contrasts, maps, strict=True):
                write_effect(stem, name, values, brain)
        about = {"Name": task, "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
        made = {"GeneratedBy": [{"Name": "bidsapp.simulate", "Version": __version__}]}
        write_json(folder / "dataset_description.json", about | made)
    table = pd.DataFrame(rows, columns=["study", "contrast", "terms"])
    write_table(root / "derivatives" / "terms.tsv", table)


def _write_stimulus_task(root: Path, task: str, study: Study, brain: Brain) -> None:
    tuning, key = stimuli.draw_tuning(brain), STIMULI.index(task)
    np.savez(root / TRUTH / "tuning.npz", **vars(tuning))
    for number in range(1, study.n_runs + 1):
        rng = study.generator(0, 3, key, number)
        shown = stimuli.WRITERS[task](root, number, study.n_volumes * T_R, rng)
        for index in range(1, study.n_subjects + 1):
            rng, label = study.generator(index, 3, key, number), f"sub-{index:02}"
            run = stimuli.respond(shown, tuning, study.n_volumes, rng)
            name = Path(label, "func", f"{label}_task-{task}_run-{number}")
            _write_run(root, name, task, run, brain, study.form)


def _draw_participants(study: Study) -> pd.DataFrame:
    rows = []
    for index in range(1, study.n_subjects + 1):
        rng = study.generator(index, 0)
        group = "control" if index % 2 else "patient"
        rows.append((f"sub-{index:02}", group, rng.integers(20, 65), round(rng.normal(100, 15), 1)))
    return pd.DataFrame(rows, columns=["participant_id", *PARTICIPANT_COLUMNS])


def _write_top_level(root: Path, study: Study, participants: pd.DataFrame) -> None:
    for folder in (PREPROCESSED, TRUTH):
        (root / folder).mkdir(parents=True)
    description = {"Name": "Simulated study", "BIDSVersion": "1.10.0", "License": "CC0"}
    simulator = {"Name": "bidsapp.simulate", "Version": __version__}
    write_json(
        root / "dataset_description.json",
        description | {"DatasetType": "raw", "Authors": ["bidsapp"], "GeneratedBy": [simulator]},
    )
    imitated = {"Name": "fMRIPrep", "Version": "24.1.1", "Description": "Imitated, not run."}
    write_json(
        root / PREPROCESSED / "dataset_description.json",
        description
        | {"DatasetType": "derivative", "GeneratedBy": [imitated, simulator]}
        | {"DatasetLinks": {"raw": "../.."}},
    )
    (root / "README").write_text(README)
    write_table(root / "participants.tsv", participants)
    write_json(root / "participants.json", PARTICIPANT_COLUMNS)
    write_json(root / TRUTH / "study.json", vars(study))
    for task in (*study.tasks, *study.stimuli):
        sidecar = {"TaskName": task, "RepetitionTime": T_R, "SliceTiming": SLICE_TIMING}
        write_json(root / f"task-{task}_bold.json", sidecar)


def _write_run(root: Path, name: Path, task: str, run: Run, brain: Brain, form: str) -> None:
    raw, preprocessed = root / name, root / PREPROCESSED / name
    for stem in (raw, preprocessed):
        stem.parent.mkdir(parents=True, exist_ok=True)
    write_raw(raw, run.bold)
    if run.events is not None:
        write_table(Path(f"{raw}_events.tsv"), run.events)
    timing = {"RepetitionTime": T_R, "SliceTimingCorrected": True, "StartTime": START_TIME}
    for sidecar in WRITERS[form](preprocessed, run.bold, brain):
        write_json(sidecar, timing | {"SkullStripped": True, "TaskName": task})
    write_table(Path(f"{preprocessed}_desc-confounds_timeseries.tsv"), run.confounds)
    write_json(Path(f"{preprocessed}_desc-confounds_timeseries.json"), confounds_sidecar())


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def write_table(path: Path, table: pd.DataFrame) -> None:
    table.to_csv(path, sep="\t", na_rep="n/a", index=False)
