"""Telling whether a file has changed, without reading a large one."""

import hashlib
from pathlib import Path

_LARGEST_HASHED = 2**22
_BLOCK, _N_STEPS = 2**12, 512


def fingerprint(*paths: Path | None) -> str:
    """A digest of the content, which a copy shares. Empty if there is no such file.

    Of a large file it takes the size and blocks from the first to the last. Those two cover all
    of a gzipped file, which ends in a checksum.
    """
    files, digest = [path for path in paths if path and path.is_file()], hashlib.sha256()
    for path in files:
        if (size := path.stat().st_size) <= _LARGEST_HASHED:
            digest.update(path.read_bytes())
            continue
        digest.update(str(size).encode())
        n_steps = 1 if path.suffix == ".gz" else _N_STEPS
        with path.open("rb", buffering=0) as file:
            for step in range(n_steps + 1):
                file.seek((size - _BLOCK) * step // n_steps)
                digest.update(file.read(_BLOCK))
    return digest.hexdigest() if files else ""


def strict_fingerprint(path: Path) -> str:
    """With the date of a file in which an edit could fall between the blocks."""
    digest = fingerprint(path)
    if digest and path.suffix != ".gz" and (status := path.stat()).st_size > _LARGEST_HASHED:
        return f"{digest} {status.st_mtime_ns}"
    return digest
