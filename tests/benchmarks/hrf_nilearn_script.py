"""What a nilearn user would run: ``python hrf_nilearn_script.py DATASET OUTPUT``."""

import json
import sys
import warnings
from pathlib import Path

import pandas as pd
from nilearn.glm.first_level import FirstLevelModel

warnings.simplefilter("ignore")
root, output = map(Path, sys.argv[1:])
bold, sidecar, mask, confounds, events = (
    next(root.rglob(f"*{end}"))
    for end in (
        "preproc_bold.nii.gz",
        "preproc_bold.json",
        "brain_mask.nii.gz",
        "confounds_timeseries.tsv",
        "events.tsv",
    )
)
timing = json.loads(sidecar.read_text())
motion = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
table = pd.read_csv(events, sep="\t")[["onset", "duration", "trial_type"]]
model = FirstLevelModel(
    timing["RepetitionTime"],
    slice_time_ref=timing["StartTime"] / timing["RepetitionTime"],
    hrf_model="spm",
    high_pass=1 / 128,
    mask_img=mask,
).fit(bold, table, pd.read_csv(confounds, sep="\t")[motion])
output.mkdir(exist_ok=True)
for condition in table["trial_type"].unique():
    maps = model.compute_contrast(condition, output_type="all")
    for stat in ("effect_size", "effect_variance", "z_score"):
        maps[stat].to_filename(output / f"{condition}_{stat}.nii.gz")
