import errno
import os
import resource
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

from bidsapp.cli.main import main
from bidsapp.io import writing
from tests.study import EVENTS


def visible(results):
    """The outputs under their final names, without the jobs' own records."""
    return {
        name: content
        for name, content in results.items()
        if "/log/" not in name and not name.startswith(".")
    }


def in_child(function):
    """The exit status of ``function()`` in a copy of this process, which may be killed."""
    if (child := os.fork()) == 0:
        try:
            os._exit(function())
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kill_at_any_rename_leaves_whole_files_and_a_rerun_mends_all(trio):
    flags = [*trio.flags, "--participant-label", "01", "--work-dir", trio.folder / "work"]
    trio.run(*flags)
    new = trio.results()
    earlier = [*flags[:3], trio.add_atlas(name="atlas-Other_dseg"), *flags[4:]]

    def killed_at(step):
        steps, rename = count(), Path.replace

        def dying(*arguments):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return rename(*arguments)

        Path.replace = dying
        return trio.run(*flags)

    for step in count(step=2):
        assert trio.run(*earlier) == 0
        old = trio.results()
        status = in_child(lambda step=step: killed_at(step))
        assert visible(trio.results()).items() <= old.items() | new.items()
        assert trio.run(*flags) == 0
        assert trio.results() == new
        assert not list((trio.folder / "work").iterdir())
        if status != -signal.SIGKILL:
            break
    assert step > 8


@pytest.mark.parametrize(
    ("fault", "code"),
    [(OSError(errno.ENOSPC, "No space left on device"), 73), (KeyboardInterrupt, 130)],
)
def test_a_full_disk_or_ctrl_c_in_mid_write_spoils_nothing(trio, monkeypatch, capsys, fault, code):
    trio.run(*trio.flags)
    before = trio.results()

    def failing(frame, path):
        path.write_text("half")
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(writing, "_save_table", failing)
        assert trio.run(*trio.flags, "--global-signal") == code
    assert "Traceback" not in capsys.readouterr().err
    assert visible(trio.results()) == visible(before)
    assert trio.run(*trio.flags) == 0
    assert trio.results() == before


def command(study, *flags):
    return [sys.executable, "-m", "bidsapp", *study.arguments("--no-reports", *study.flags, *flags)]


def test_concurrent_jobs_give_the_serial_result(trio):
    trio.run(*trio.flags)
    serial, trio.out = trio.results(), trio.folder / "shared"
    labels = (["01", "02"], ["02", "03"])
    jobs = [
        subprocess.Popen(command(trio, "--nprocs", 1, "--participant-label", *own))
        for own in labels
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    assert trio.results() == serial


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_a_local_cluster_leaves_no_worker_and_a_rerun_finishes(trio, stop):
    import psutil

    for subject in range(4, 30):
        trio.add_run(f"sub-{subject:02}_task-t")
    trio.run(*trio.flags)
    serial, trio.out = trio.results(), trio.folder / "stopped"
    job = subprocess.Popen(command(trio, "--nprocs", 2), stderr=subprocess.PIPE, text=True)
    while job.poll() is None and not any(trio.out.glob("sub-*/func/*.tsv")):
        time.sleep(0.01)
    children = psutil.Process(job.pid).children(recursive=True)
    job.send_signal(stop)
    assert "Traceback" not in job.communicate(timeout=60)[1]
    _, alive = psutil.wait_procs(children, timeout=20)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert trio.run(*trio.flags) == 0
    assert trio.results() == serial


def test_the_input_is_never_written_to_and_foreign_folders_are_refused(trio):
    def files():
        return {path: path.stat().st_mtime_ns for path in trio.root.rglob("*")}

    before = files()
    assert trio.run(*trio.flags) == 0
    foreign = trio.folder / "other"
    trio.write(foreign / "dataset_description.json", {"GeneratedBy": [{"Name": "XCP-D"}]})
    (trio.folder / "link").symlink_to(trio.prep)
    for folder in (
        trio.root,
        trio.prep,
        trio.root / "results",
        trio.prep / "x",
        trio.folder / "link",
        foreign,
    ):
        assert main([trio.root, folder, "participant", *trio.flags]) == 73
    assert trio.run("--work-dir", trio.root / "work") == 73
    assert main([trio.root, foreign / "dataset_description.json" / "x", "participant"]) == 73
    assert files() == before
    trio.out = trio.root / "derivatives" / "bidsapp"
    assert trio.run(*trio.flags) == trio.run(*trio.flags) == 0


def test_array_jobs_accept_names_that_only_other_subjects_have(study):
    study.add_run("sub-01_task-t", events=EVENTS + "140\t2\tc\n")
    study.add_run("sub-01_task-u")
    study.add_run("sub-02_task-t")
    flags = ["--stages", "hrf", "--task-label", "t", "u", "--keep-conditions", "a", "b", "c"]
    flags += ["--contrast", "ab=a - b", "ca=c - a"]
    assert study.run(*flags) == 0
    serial, study.out = study.results(), study.folder / "array"
    for subject in ("01", "02"):
        assert study.run(*flags, "--participant-label", subject) == 0
    assert study.results() == serial
    assert study.run(*flags, "slip=d", "--participant-label", "02") == 64
    assert study.run("--task-label", "slip", "--participant-label", "02") == 18


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_full_work_folder_is_named(study):
    study.add_run()

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        return study.run("--stages", "hrf")

    assert in_child(limited) == 73
