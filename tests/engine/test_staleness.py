import gzip
import json
import os
import shutil

import numpy as np
import pytest

from bidsapp.engine.fingerprints import fingerprint, strict_fingerprint
from tests.engine.test_resuming import results_for_the_group
from tests.study import confounds_table, noise


def group(study):
    return study.run("--stages", "covariance", level="group")


@pytest.mark.parametrize(
    ("change", "file"),
    [
        ({"data": noise(seed=1)}, "bold.nii.gz"),
        ({"confounds": confounds_table(seed=1)}, "timeseries.tsv"),
        ({"sidecar": {"RepetitionTime": 2.0, "SliceTimingCorrected": True}}, "bold.json"),
        ({"sidecar": {"RepetitionTime": 2.0, "Note": "harmless"}}, "bold.json"),
    ],
)
def test_the_group_refuses_results_that_are_older_than_the_input(trio, capsys, change, file):
    trio.run(*trio.flags)
    trio.add_run("sub-02_task-t", **change)
    assert group(trio) == 65
    message = capsys.readouterr().err
    assert "sub-02: the results are older" in message and f"{file} has changed" in message
    assert trio.run(*trio.flags) == group(trio) == 0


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


def test_records_without_fingerprints_still_serve_the_group(trio):
    """As version 0.1.0 wrote them."""
    trio.run(*trio.flags)
    for path in trio.out.glob("sub-*/log/*.json"):
        record = json.loads(path.read_text())
        del record["fingerprints"]
        trio.write(path, record | ({"status": "failed"} if "sub-03" in path.parts else {}))
    assert group(trio) == 0
    assert len(list(trio.out.glob("group/*desc-posce_relmat.tsv"))) == 2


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
