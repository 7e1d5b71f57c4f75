"""The manual's scripts and the ``[cluster]`` table, on a real SLURM where one is installed."""

import os
import shutil
import subprocess
import sys
import threading

import pytest

from bidsapp.engine import cluster
from tests.engine.slurm import PROGRAMS, ask, running_slurm, wait_until
from tests.engine.test_workers import rerun
from tests.test_docs import examples

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason="SLURM is not installed"),
]

# In place of Singularity: the installed app, with the bound paths put back, on the CPU.
SINGULARITY = """
import os, sys
words = sys.argv[1:]
image = next(number for number, word in enumerate(words) if word.endswith(".sif"))
binds = [words[number + 1].split(":") for number in range(image) if words[number] == "-B"]
outside = {bind[1]: bind[0] for bind in binds} | {"cuda": "cpu"}
assert "--nv" not in words or os.environ["SINGULARITYENV_CUDA_VISIBLE_DEVICES"] == "0"
from bidsapp.cli.main import main
sys.exit(main([outside.get(word, word) for word in words[image + 1 :]] + FLAGS))
"""


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        with running_slurm(folder):
            yield


def test_the_array_and_the_group_job_of_the_manual_give_the_serial_result(trio):
    flags = ["--atlas", str(trio.flags[-1]), "--no-reports"]
    stand_in = f"#!{sys.executable}\nFLAGS = {flags}\n{SINGULARITY}"
    trio.write(trio.folder / "singularity", stand_in).chmod(0o755)
    participant, group, submit = examples("docs/clusters.md", "bash")[:3]
    trio.write(trio.folder / "participant.sbatch", participant)
    trio.write(trio.folder / "group.sbatch", group)
    submit = submit.replace("/project/study/derivatives/bidsapp", str(trio.out))
    submit = submit.replace("/project/study", str(trio.root))
    path = {"PATH": f"{trio.folder}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", submit], cwd=trio.folder, env=os.environ | path, check=True)
    wait_until(lambda: not ask("squeue", "--noheader"))
    queued = trio.results()
    assert sum(name.endswith("desc-posce_relmat.tsv") for name in queued) == 3
    rerun(trio, "serial", *flags, "--nprocs", 1)
    assert rerun(trio, "serial", *flags, "--nprocs", 1, level="group") == queued


@pytest.fixture
def queue_flags(trio, monkeypatch):
    monkeypatch.chdir(trio.folder)  # Where SLURM leaves its logs.
    monkeypatch.setattr(cluster, "_PATIENCE", 1)

    def flags(line=""):
        text = f'[cluster]\ntype = "slurm"\njobs = 2\ncores = 1\nmemory = "4GB"\n{line}\n'
        text += 'scheduler-options = {host = "127.0.0.1"}\n'
        text += 'worker-extra-args = ["--host", "127.0.0.1"]\n'
        config = trio.write(trio.folder / "queue.toml", text)
        return *trio.flags, "--config", config, "--work-dir", trio.folder / "work"

    yield flags
    wait_until(lambda: not ask("squeue", "--noheader"), 60)  # No job is left behind.


@pytest.mark.parametrize("subjects", [["01"], ["01", "02", "03"]])
def test_queue_workers_give_the_serial_result(trio, queue_flags, subjects):
    chosen = ["--participant-label", *subjects]
    serial = rerun(trio, "serial", *trio.flags, *chosen, "--nprocs", 1)
    assert rerun(trio, "queued", *queue_flags(), *chosen) == serial


def test_a_refused_job_is_a_clear_error(trio, queue_flags, capfd):
    assert trio.run(*queue_flags('queue = "absent"')) == 64
    message = capfd.readouterr().err
    assert "Invalid partition" in message and "Traceback" not in message


def test_jobs_that_start_no_worker_end_the_run(trio, queue_flags, capsys):
    assert trio.run(*queue_flags('python = "/absent/python"')) == 1
    assert "jobs have ended" in capsys.readouterr().err


def test_cancelled_jobs_end_the_run_and_a_rerun_finishes(trio, queue_flags, capsys):
    for subject in range(4, 30):
        trio.add_run(f"sub-{subject:02}_task-t")

    def cancel_once_work_has_begun():
        wait_until(lambda: any(trio.out.glob("sub-*/log")))
        ask("scancel", "--partition=normal")

    threading.Thread(target=cancel_once_work_has_begun, daemon=True).start()
    assert trio.run(*queue_flags()) == 1
    assert "jobs have ended" in capsys.readouterr().err
    assert rerun(trio, "out", *queue_flags()) == rerun(trio, "serial", *trio.flags, "--nprocs", 1)
