"""Telling whether a file has changed, without reading a large one."""

import hashlib
from pathlib import Path

_LARGEST_HASHED = 2**22
_BLOCK, _N_STEPS = 2**12, 15


def fingerprint(path: Path) -> str:
    """A digest of the content, which a copy shares. Empty if there is no such file.

    Of a large file it takes the size and blocks from the first to the last. That covers all of a
    gzipped file, which ends in a checksum.
    """
    if not path.is_file():
        return ""
    size = path.stat().st_size
    if size <= _LARGEST_HASHED:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for step in range(_N_STEPS + 1):
            file.seek((size - _BLOCK) * step // _N_STEPS)
            digest.update(file.read(_BLOCK))
    return digest.hexdigest()


def strict_fingerprint(path: Path) -> str:
    """With the date of a file in which an edit could fall between the blocks."""
    digest = fingerprint(path)
    if digest and path.suffix != ".gz" and (status := path.stat()).st_size > _LARGEST_HASHED:
        return f"{digest} {status.st_mtime_ns}"
    return digest
