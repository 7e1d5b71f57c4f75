"""Real fMRIPrep trees, whose images are empty files."""

import re
import shutil
import stat

import numpy as np
import pandas as pd
import pytest

from bidsapp.cli.main import main
from tests.study import confounds_table, noise

USABLE = {
    "v20.1.1-ds003354": (1, 1.76, 0.859, True),
    "v20.2.0-ds000001": (12, 2, 0, True),
    "v21.0.2-ds000228": (2, 2, 0, False),
    "v23.2.0-ds005239": (5, 2, 0.974, True),
    "v24.1.1-ds005625": (1, 3, 1.462, False),
}


@pytest.mark.parametrize("tree", USABLE)
def test_dry_run_pairs_every_run(real_data, tree, tmp_path, capsys):
    n_runs, t_r, start, has_events = USABLE[tree]
    root = real_data / "fmriprep-layouts" / tree
    assert main([root, tmp_path / "out", "participant", "--dry-run"]) == 0
    pattern = (
        r"/(sub-[^/]+?)_space-\S+\s+TR: (\S+) s, start time: (\S+) s"
        r"\s+events: (\S+)\s+confounds: (\S+)"
    )
    runs = re.findall(pattern, capsys.readouterr().out)
    assert len(runs) == n_runs
    for name, *timing, events, confounds in runs:
        assert list(map(float, timing)) == [t_r, start]
        assert f"/{name}_desc-confounds_" in confounds
        expected = f"{name}_events.tsv" if has_events and "rest" not in name else "none"
        assert events.replace("run-0", "run-").endswith(expected)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("tree", "code", "cause"),
    [("v1.1.4-ds001734", 16, "1.1.4"), ("v23.2.0-minimal-ds003752", 66, "--level full")],
)
def test_unusable_trees_are_refused_for_the_true_reason(
    real_data, tree, code, cause, tmp_path, capsys
):
    root = real_data / "fmriprep-layouts" / tree
    assert main([root, tmp_path / "out", "participant", "--dry-run"]) == code
    assert cause in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("tree", USABLE)
def test_filled_copies_run_to_the_end(real_data, tree, study):
    study.root = shutil.copytree(real_data / "fmriprep-layouts" / tree, study.folder / "copy")
    for path in [study.root, *study.root.rglob("*")]:
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
    for seed, item in enumerate(study.inputs()):
        if not item.confounds.stat().st_size:
            study.write(item.confounds, confounds_table(400, seed))
        study.write(item.paths[0], noise(len(pd.read_csv(item.confounds, sep="\t")), seed))
        study.write(item.mask, np.ones(noise(1).shape[:3], "u1"))
    assert main(study.arguments("--nprocs", 1, "--atlas", study.add_atlas())) == 0
    assert list(study.out.rglob("*_relmat.tsv")) and list(study.out.glob("sub-*.html"))
    assert bool(list(study.out.rglob("*_stat-z_statmap.nii.gz"))) == USABLE[tree][3]
