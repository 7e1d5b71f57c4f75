"""The memory that this process may use."""

import os
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller: version 2 of cgroups names none.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def available_memory() -> int:
    """Bytes: the machine's, or the lowest limit on the process's cgroup or one above it.

    dask looks only at the top of the tree, and so misses the limit of a SLURM job.
    """
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = Path(own.lstrip("/"))
            for folder in (group, *group.parents):
                file = _CGROUPS / controller / folder / _LIMIT_FILES[controller]
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)
