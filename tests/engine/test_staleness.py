import gzip
import json
import os
import shutil

import numpy as np
import pytest

from bidsapp.engine.fingerprints import fingerprint, strict_fingerprint
from tests.engine.test_resuming import results_for_the_group
from tests.study import EVENTS, SHAPE, confounds_table, noise


def group(study):
    return study.run("--stages", "covariance", level="group")


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"data": noise(seed=1)}, "data"),
        ({"confounds": confounds_table(seed=1)}, "confounds"),
        ({"sidecar": {"RepetitionTime": 2.5}}, "timing"),
    ],
)
def test_the_group_refuses_results_that_are_older_than_the_input(trio, capsys, change, part):
    trio.run(*trio.flags)
    trio.add_run("sub-02_task-t", **change)
    assert group(trio) == 65
    assert (
        f"sub-02: the results are older than the input (changed {part}" in capsys.readouterr().err
    )
    assert trio.run(*trio.flags) == group(trio) == 0


def test_events_that_override_the_inherited_ones_outdate_only_the_maps(trio, capsys):
    for path in trio.root.glob("sub-*/func/*_events.tsv"):
        path.unlink()
    trio.write(trio.root / "task-t_events.tsv", EVENTS)
    trio.run(*trio.flags, "--stages", "hrf", "connectome")
    trio.write(trio.path("sub-02_task-t_events.tsv", raw=True), EVENTS + "140\t1\ta\n")
    trio.root = trio.prep
    assert group(trio) == 0
    assert trio.run("--stages", "barycenter", level="group") == 65
    assert "changed events of sub-02" in capsys.readouterr().err


def test_an_edited_atlas_is_another_setting_but_each_subject_may_have_their_own(trio, capsys):
    trio.run(*trio.flags)
    slabs = np.indices(SHAPE)[0]
    trio.add_atlas(6 - slabs)
    trio.run(*trio.flags, "--participant-label", "01")
    assert group(trio) == 65
    assert (
        "sub-01: processed with other settings than the rest (--atlas)" in capsys.readouterr().err
    )
    trio.add_atlas((slabs + 1) % 6 + 1)
    trio.run(*trio.flags, "--participant-label", "02")
    assert group(trio) == 0


def test_the_group_names_runs_without_results_and_results_without_runs(study, capsys):
    runs = [study.add_run(f"sub-0{subject}_ses-1_task-t") for subject in (1, 2, 3)]
    study.run("--stages", "connectome", "--atlas", study.add_atlas())
    assert group(study) == 0
    assert "warning" not in capsys.readouterr().err
    study.add_run("sub-02_ses-2_task-t")
    runs[2].unlink()
    assert group(study) == 0
    message = capsys.readouterr().err
    assert "Excluded sub-02_ses-2" in message and f"no longer has {runs[2].name}" in message


def test_jobs_that_each_see_one_session_keep_each_others_results(study):
    flags, whole = ["--stages", "connectome", "--atlas", study.add_atlas()], study.root
    for session in "12":
        study.add_run(f"sub-01_ses-{session}_task-t")
    for session, other in ("12", "21"):
        left_out = shutil.ignore_patterns(f"ses-{other}")
        study.root = shutil.copytree(whole, study.folder / session, ignore=left_out)
        study.run(*flags, "--session-label", session)
    assert results_for_the_group(study) == {"sub-01_ses-1_task-t", "sub-01_ses-2_task-t"}


def test_the_group_refuses_results_that_pool_a_removed_run(study, capsys):
    for subject in (1, 2, 3):
        runs = [study.add_run(f"sub-0{subject}_task-t_run-{run}") for run in (1, 2)]
    flags = ["--stages", "connectome", "--atlas", study.add_atlas()]
    study.run(*flags)
    runs[1].unlink()
    assert group(study) == 65
    assert f"sub-03: the results are older than the input ({runs[1].name} was removed)" in (
        capsys.readouterr().err
    )
    assert study.run(*flags) == group(study) == 0


def test_input_that_is_copied_deleted_or_seen_from_elsewhere_is_no_change(trio, capsys):
    trio.run(*trio.flags)
    original, copy = trio.root, trio.folder / "copy"
    trio.root = shutil.copytree(original, copy, copy_function=shutil.copyfile)
    assert trio.run(*trio.flags) == group(trio) == 0
    assert capsys.readouterr().out.count("up to date") == 3
    trio.root = trio.prep
    assert group(trio) == 0
    trio.root = original
    for path in original.rglob("*_bold.nii.gz"):
        path.unlink()
    assert group(trio) == 0


def test_results_of_a_renamed_task_do_not_reach_the_group(study):
    flags = ["--stages", "connectome", "--atlas", study.add_atlas()]
    study.add_run("sub-01_task-old")
    study.add_run("sub-01_task-other")
    study.run(*flags)
    for path in list(study.root.rglob("*task-old*")):
        path.rename(path.with_name(path.name.replace("task-old", "task-new")))
    for path in list(study.root.rglob("*task-other*")):
        path.unlink()
    study.run(*flags)
    assert results_for_the_group(study) == {"sub-01_task-new", "sub-01_task-other"}


def test_results_without_digests_still_serve_the_group(trio, capsys):
    """As version 0.1.0 wrote them."""
    trio.run(*trio.flags)
    for path in trio.out.glob("sub-*/func/*.json"):
        sidecar = json.loads(path.read_text())
        del sidecar["RunDigests"], sidecar["OptionDigests"]
        trio.write(path, sidecar | {"AppVersion": "0.1.0"})
    assert group(trio) == 0
    assert "warning" not in capsys.readouterr().err
    assert len(list(trio.out.glob("group/*desc-posce_relmat.tsv"))) == 3


@pytest.mark.parametrize("name", ["large.nii.gz", "large.nii"])
def test_one_changed_byte_of_a_large_file_is_noticed(tmp_path, name):
    content = bytearray(np.random.default_rng(0).bytes(5_000_000))

    def saved(date):
        path = tmp_path / name
        path.write_bytes(gzip.compress(content, 0, mtime=0) if name.endswith("gz") else content)
        os.utime(path, (date, date))
        return fingerprint(path), strict_fingerprint(path)

    first, copy = saved(1), saved(2)
    content[100_000] ^= 1
    edited = saved(3)
    assert first[0] == copy[0] and edited[1] not in (first[1], copy[1])
    if name.endswith("gz"):
        assert first == copy and edited[0] != first[0]
