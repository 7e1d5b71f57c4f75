"""Workers that dask-jobqueue starts on SLURM or PBS."""

import getpass
import re
import subprocess
from pathlib import Path
from typing import Any

from bidsapp.errors import AppError, UsageError

# The class of dask-jobqueue, and the command that lists a user's jobs.
_QUEUES = {
    "slurm": ("SLURMCluster", ["squeue", "--noheader", "--format=%i", "--user"]),
    "pbs": ("PBSCluster", ["qselect", "-u"]),
}
# dask's status pages have no login, so they stay off the cluster's network.
_PAGES = "127.0.0.1:0"


class Queue:
    """From a ``[cluster]`` table, whose other keys than ``type`` and ``jobs`` are dask's own."""

    def __init__(self, table: dict[str, Any], shared_folder: Path) -> None:
        kind, self._n_jobs = str(table.pop("type", "")).lower(), table.pop("jobs", 1)
        if kind not in _QUEUES:
            raise UsageError(f"[cluster] needs a type, one of {', '.join(_QUEUES)}.")
        if not isinstance(self._n_jobs, int) or self._n_jobs < 1:
            raise UsageError("[cluster]: jobs must be a whole number, 1 or more.")
        name, self._listing = _QUEUES[kind]
        try:
            import dask_jobqueue

            options = _with_defaults(table, kind, shared_folder)
            self.cluster = getattr(dask_jobqueue, name)(**options)
        except ModuleNotFoundError:
            raise UsageError(
                "[cluster] needs dask-jobqueue, which the `cluster` extra installs."
            ) from None
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"[cluster]: {error.__cause__ or error}") from None

    def submit(self) -> None:
        """Unlike ``cluster.scale``, this waits for the queue's answer."""
        from distributed import Status

        async def submitted() -> None:
            await self.cluster

        for _ in range(self._n_jobs):
            self.cluster.worker_spec.update(self.cluster.new_worker_spec())
        try:
            self.cluster.sync(submitted)
        except (RuntimeError, ValueError, OSError) as error:
            for job in self.cluster.workers.values():
                job.status = Status.failed  # Or closing the cluster fails too.
            if isinstance(error, FileNotFoundError):
                raise UsageError(
                    f"[cluster]: there is no {error.filename} here. Start from a node that "
                    "submits jobs, outside the container."
                ) from None
            answer = " ".join(str(error).rpartition("stderr:")[2].split())
            raise UsageError(f"[cluster]: the queue refused the job: {answer}") from None

    def check_jobs(self) -> None:
        """Raise if none is left waiting or running. A queue that does not answer tells nothing."""
        listed = subprocess.run([*self._listing, getpass.getuser()], capture_output=True, text=True)
        ours = {job.job_id for job in self.cluster.workers.values()}
        if not listed.returncode and ours.isdisjoint(re.findall(r"^\d+", listed.stdout, re.M)):
            raise AppError(
                "The [cluster] jobs have ended before the work was done. Their logs say why, such "
                "as too short a walltime. Finished work is kept; run the command again to go on."
            )


def _with_defaults(table: dict[str, Any], kind: str, shared_folder: Path) -> dict[str, Any]:
    import dask

    def given(key: str, empty: Any) -> Any:
        return table.get(key) or dask.config.get(f"jobqueue.{kind}.{key}") or empty

    defaults = {"processes": table.get("cores"), "security": _throw_away_keys(shared_folder)}
    defaults["shared_temp_directory"] = str(shared_folder)
    private = {
        "scheduler_options": {"dashboard_address": _PAGES} | given("scheduler_options", {}),
        "worker_extra_args": ["--dashboard-address", _PAGES, *given("worker_extra_args", [])],
    }
    return defaults | table | private


def _throw_away_keys(folder: Path) -> Any:
    """As files, which the workers read and which go with their private folder."""
    from distributed import Security

    made, key, certificate = Security.temporary(), folder / "key.pem", folder / "certificate.pem"
    key.write_text(made.tls_worker_key)
    certificate.write_text(made.tls_ca_file)
    files = {"tls_ca_file": str(certificate)}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_key": str(key), f"tls_{role}_cert": str(certificate)}
    return Security(require_encryption=True, **files)
