import fcntl
import os
import signal
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from bidsapp.cli.main import main
from bidsapp.engine import cluster, workers
from bidsapp.engine.console import Console
from bidsapp.engine.parcels import pack
from bidsapp.engine.queues import Queue
from bidsapp.engine.unit import UnitRunner
from bidsapp.errors import UsageError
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
    assert len(pack(items, tmp_path, {})) < 2000
    sums = cluster.Cluster(client, print).map(lambda array: array[:, 0] + 1, items, tmp_path)
    np.testing.assert_array_equal(list(sums), [item[:, 0] + 1 for item in items])


def test_workers_that_lack_the_folder_a_package_or_the_version_say_so(
    client, tmp_path, monkeypatch
):
    remote = cluster.Cluster(client, print)
    with pytest.raises(UsageError, match="cannot see"):
        list(remote.map(abs, [1], tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match="lacks absent"):
        list(remote.map(__import__, ["absent"], tmp_path))
    monkeypatch.setattr(cluster, "__version__", "99")
    with pytest.raises(UsageError, match="Install 99"):
        list(remote.map(abs, [1], tmp_path))


def in_this_process(**shape):
    pages = {"dashboard_address": "127.0.0.1:0"}
    shape |= {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    return LocalCluster(**shape, dashboard_address=None, scheduler_kwargs=pages)


def test_a_worker_with_several_threads_takes_one_subject_at_a_time(trio, monkeypatch):
    serial, running, most = rerun(trio, "serial", *trio.flags, "--nprocs", 1), set(), []
    run = UnitRunner.run

    def counted(runner, **how):
        running.add(runner.unit.subject)
        outcome = run(runner, **how)
        most.append(len(running))
        running.remove(runner.unit.subject)
        return outcome

    monkeypatch.setattr(UnitRunner, "run", counted)
    with in_this_process(n_workers=1, threads_per_worker=3) as threaded:
        address = threaded.scheduler_address
        assert rerun(trio, "remote", *trio.flags, "--scheduler", address) == serial
    assert most == [1, 1, 1]


def test_a_subject_that_another_job_has_does_not_hold_up_the_only_worker(trio, monkeypatch):
    (log := trio.out / "sub-01" / "log").mkdir(parents=True)
    trio.write(trio.out / "dataset_description.json", {"GeneratedBy": [{"Name": "bidsapp"}]})
    say, finished = Console.say, []
    with (
        in_this_process(n_workers=1, threads_per_worker=1) as one,
        (log / ".lock").open("w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)

        def release_after_the_others(console, level, text):
            say(console, level, text)
            finished.extend([text[:6]] * ("done in" in text))
            if len(finished) == 2:
                fcntl.flock(lock, fcntl.LOCK_UN)

        monkeypatch.setattr(Console, "say", release_after_the_others)
        assert trio.run(*trio.flags, "--scheduler", one.scheduler_address) == 0
    assert finished[2:] == ["sub-01"]


def test_waiting_for_workers_is_said_and_a_lost_scheduler_is_an_error(trio, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_PATIENCE", 0.05)
    with in_this_process(n_workers=0) as empty:
        say = Console.say

        def close_once_it_waits(console, level, text):
            say(console, level, text)
            if "Waiting for one" in text:
                empty.close()

        monkeypatch.setattr(Console, "say", close_once_it_waits)
        assert trio.run(*trio.flags, "--scheduler", empty.scheduler_address) == 1
    assert "scheduler was lost" in capsys.readouterr().err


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
    text = f'[cluster]\ntype = "{kind}"\ncores = 4\nmemory = "8GB"\nqueue = "short"\n'
    text += 'scheduler-options = {host = "127.0.0.1"}\n'
    request = study.request(
        "--config", study.write(study.folder / "c.toml", text), "--work-dir", study.folder
    )
    with Queue(dict(request.cluster), study.folder).cluster as jobs:
        script = jobs.job_script()
        pages = jobs.scheduler.http_server._sockets.values()
        assert {socket.getsockname()[0] for socket in pages} == {"127.0.0.1"}
    assert "--dashboard-address 127.0.0.1:0" in script
    assert directive in script and "--nthreads 1" in script and "tls://" in script


def test_a_queue_that_cannot_be_reached_is_a_clear_error(trio, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    text = '[cluster]\ntype = "slurm"\ncores = 1\nmemory = "1GB"\n'
    text += 'scheduler-options = {host = "127.0.0.1"}\n'
    config = trio.write(trio.folder / "c.toml", text)
    assert trio.run(*trio.flags, "--config", config, "--work-dir", trio.folder / "work") == 64
    assert "there is no sbatch here" in capsys.readouterr().err
