"""A tiny dataset written file by file, so that a test can break exactly one thing in it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bidsapp.cli.main import build_request, main
from bidsapp.cli.parser import parse_arguments
from bidsapp.engine.catalogue import find_inputs
from bidsapp.io.inputs import Kind
from bidsapp.io.workspace import Workspace
from bidsapp.stages import STAGES
from bidsapp.stages.job import Job

MNI = "space-MNI152NLin2009cAsym"
SHAPE = (6, 7, 5)
AFFINE = np.array([[3.0, 0, 0, -9], [0, 3, 0, -60], [0, 0, 3, 20], [0, 0, 0, 1]])
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
EVENTS = "onset\tduration\ttrial_type\n" + "".join(
    f"{onset}\t2\t{'ab'[number % 2]}\n" for number, onset in enumerate(range(6, 130, 13))
)


def noise(n_volumes=80, seed=0, shape=SHAPE):
    return (1000 + 10 * np.random.default_rng(seed).normal(size=(*shape, n_volumes))).astype("f4")


def confounds_table(n_volumes=80, seed=0):
    rng = np.random.default_rng(seed + 100)
    columns = {}
    for name in [*MOTION, "white_matter", "csf", "global_signal"]:
        series = pd.Series(rng.normal(size=n_volumes))
        columns |= {name: series, f"{name}_power2": series**2}
        columns |= {f"{name}_derivative1": series.diff()}
        columns |= {f"{name}_derivative1_power2": series.diff() ** 2}
    first_missing = np.r_[np.nan, np.ones(n_volumes - 1)]
    columns |= {"framewise_displacement": 0.1 * first_missing, "std_dvars": first_missing}
    columns["cosine00"] = np.cos(np.pi * (np.arange(n_volumes) + 0.5) / n_volumes)
    return pd.DataFrame(columns)


@dataclass
class Study:
    folder: Path

    def __post_init__(self):
        self.root, self.out = self.folder / "bids", self.folder / "out"
        self.prep = self.root / "derivatives" / "fmriprep"
        description = {"Name": "test", "BIDSVersion": "1.10.0"}
        self.write(self.root / "dataset_description.json", description)
        made = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "fMRIPrep", "Version": "24"}]}
        self.write(self.prep / "dataset_description.json", description | made)

    def write(self, path, content, affine=AFFINE):
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            nib.Nifti1Image(content, affine).to_filename(path)
        elif isinstance(content, pd.DataFrame):
            content.to_csv(path, sep="\t", index=False, na_rep="n/a")
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            path.write_bytes(text.encode())
        return path

    def path(self, name, raw=False):
        folders = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        return (self.root if raw else self.prep).joinpath(*folders, "func", name)

    def add_run(self, name="sub-01_task-t", space=MNI, desc="preproc", affine=AFFINE, **parts):
        """Write a run. Any of its parts can be given, or left out with ``None``."""
        seed = sum(name.encode())
        data = parts.get("data", noise(seed=seed))
        stem = "_".join(filter(None, [name, space]))
        defaults = {
            "data": (f"{stem}_desc-{desc}_bold.nii.gz", data),
            "sidecar": (f"{stem}_desc-{desc}_bold.json", {"RepetitionTime": 2.0}),
            "mask": (f"{stem}_desc-brain_mask.nii.gz", np.ones(data.shape[:3], "u1")),
            "confounds": (
                f"{name}_desc-confounds_timeseries.tsv",
                confounds_table(data.shape[3], seed),
            ),
            "events": (f"{name}_events.tsv", EVENTS),
        }
        for part, (file, default) in defaults.items():
            if (content := parts.get(part, default)) is not None:
                self.write(self.path(file, raw=part == "events"), content, affine)
        return self.path(defaults["data"][0])

    def add_map(self, subject, values, entities=f"task-t_{MNI}_contrast-a", affine=AFFINE):
        name = f"sub-{subject}_{entities}_stat-effect_statmap.nii.gz"
        return self.write(self.path(name), values.astype("f4"), affine)

    def add_series(self, subject, frame):
        name = f"sub-{subject}_task-rest_atlas-X_stat-mean_timeseries.tsv"
        return self.write(self.path(name), frame)

    def add_atlas(self, labels=None, name="atlas-Slabs_dseg", affine=AFFINE):
        if labels is None:
            labels = np.indices(SHAPE)[0] + 1
        return self.write(self.folder / f"{name}.nii.gz", labels.astype("f4"), affine)

    def arguments(self, *flags, level="participant"):
        return [str(word) for word in (self.root, self.out, level, *flags)]

    def request(self, *flags, level="participant"):
        return build_request(parse_arguments(self.arguments(*flags, level=level)))

    def inputs(self, *flags):
        return find_inputs(self.request(*flags)).inputs

    def job(self, *flags, kind=Kind.BOLD, level="participant"):
        """A job on every input of a kind, for a stage that uses every shared option."""
        stage = replace(
            STAGES[0], level=level, uses=("events", "contrast", "atlas", "target", "mask")
        )
        inputs = tuple(item for item in self.inputs(*flags) if item.kind is kind)
        (work := self.folder / "work").mkdir(exist_ok=True)
        return Job(stage, None, self.request(*flags).settings, inputs, workspace=Workspace(work))

    def run(self, *flags, level="participant"):
        return main(self.arguments("--nprocs", 1, "--no-reports", *flags, level=level))

    def results(self):
        """The content of every output, by path."""
        files = (path for path in self.out.rglob("*") if path.is_file())
        return {str(path.relative_to(self.out)): path.read_bytes() for path in files}


def notes_of(job):
    return " ".join(note.text for note in job.journal.notes)
