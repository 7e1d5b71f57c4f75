import os
import signal
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from bidsapp.cli.main import main
from bidsapp.engine import workers
from bidsapp.io.workspace import mapped, stash
from tests.study import noise


@pytest.fixture(scope="module")
def client():
    """A real scheduler and two worker processes, on loopback."""
    shape = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**shape, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def rerun(study, name, *flags, level="participant"):
    study.out = study.folder / name
    assert main(study.arguments("--no-reports", *flags, level=level)) == 0
    return study.results()


def test_a_local_cluster_gives_the_serial_result(trio, monkeypatch, capsys):
    monkeypatch.setattr(workers, "available_cores", lambda: 2)
    assert rerun(trio, "two", *trio.flags) == rerun(trio, "one", *trio.flags, "--nprocs", 1)
    printed = capsys.readouterr()
    assert "on dask workers" in printed.out and not printed.err


def test_little_memory_means_fewer_workers(trio, monkeypatch, capsys):
    monkeypatch.setattr(workers, "available_cores", lambda: 2)
    rerun(trio, "small", *trio.flags, "--mem-mb", 500)
    assert "dask workers" not in capsys.readouterr().out


def test_voxel_chunks_give_one_result_on_threads_and_on_remote_workers(study, client, monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 3)
    for run in (1, 2):
        study.add_run(f"sub-01_task-t_run-{run}", data=noise(seed=run, shape=(24, 22, 20)))
    serial = rerun(study, "serial", "--stages", "hrf", "--nprocs", 1)
    assert rerun(study, "threads", "--stages", "hrf") == serial
    assert (
        rerun(study, "remote", "--stages", "hrf", "--scheduler", client.scheduler.address) == serial
    )


def test_large_arrays_reach_remote_workers_by_reference(client, tmp_path):
    values = np.random.default_rng(0).normal(size=(600, 1000))
    items = [mapped(stash(tmp_path, values))[::-1, 100:900], values, np.asfortranarray(values)]
    assert len(workers._dumps(items, tmp_path, {})) < 2000
    sums = workers.on_cluster(lambda array: array[:, 0] + 1, items, client, tmp_path)
    np.testing.assert_array_equal(list(sums), [item[:, 0] + 1 for item in items])


def test_a_lost_worker_changes_nothing(trio, client):
    for subject in range(4, 9):
        trio.add_run(f"sub-{subject:02}_task-t")
    serial = rerun(trio, "serial", *trio.flags, "--nprocs", 1)
    victim, killed = min(client.run(os.getpid).values()), threading.Event()

    def kill_once_work_has_begun():
        deadline = time.monotonic() + 120
        while (
            not any(trio.folder.glob("remote/sub-*/log/.partial")) and time.monotonic() < deadline
        ):
            time.sleep(0.002)
        os.kill(victim, signal.SIGKILL)
        killed.set()

    threading.Thread(target=kill_once_work_has_begun, daemon=True).start()
    assert rerun(trio, "remote", *trio.flags, "--scheduler", client.scheduler.address) == serial
    assert killed.is_set()


@pytest.mark.parametrize(
    ("kind", "directive"), [("slurm", "#SBATCH -p short"), ("pbs", "#PBS -q short")]
)
def test_the_configuration_file_describes_queue_workers(study, kind, directive):
    text = f'[cluster]\ntype = "{kind}"\njobs = 0\ncores = 4\nmemory = "8GB"\nqueue = "short"\n'
    text += 'scheduler-options = {host = "127.0.0.1", dashboard_address = "127.0.0.1:0"}\n'
    request = study.request(
        "--config", study.write(study.folder / "c.toml", text), "--work-dir", study.folder
    )
    with workers.queue_cluster(dict(request.cluster), study.folder) as cluster:
        script = cluster.job_script()
    assert directive in script and "--nthreads 1" in script and "tls://" in script
