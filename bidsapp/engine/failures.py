"""Every exception becomes one message and an exit code."""

import errno
import traceback
from pathlib import Path

from bidsapp.errors import AppError, BadData, CannotWrite, MissingInput, Unreadable, unreadable

_WRITING = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EROFS,
    errno.EFBIG,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.ENAMETOOLONG,
}


def explain(error: Exception, debug: bool) -> AppError:
    explained = _as_app_error(error)
    if debug:
        return type(explained)(f"{explained}\n{''.join(traceback.format_exception(error))}")
    return explained


def _as_app_error(error: Exception) -> AppError:
    if isinstance(error, AppError):
        return error
    if isinstance(error, MemoryError):
        return AppError(f"Out of memory. Give the job more, or lower --nprocs. {error}".strip())
    if isinstance(error, OSError) and error.errno in _WRITING:
        return CannotWrite(f"Cannot write {error.filename or 'the results'}: {error.strerror}.")
    # NumPy reports a short write without the reason.
    if isinstance(error, OSError) and "requested and" in str(error):
        return CannotWrite("Cannot write to the work folder. Give a larger one with --work-dir.")
    if isinstance(error, PermissionError):
        path = Path(str(error.filename))
        if closed := next(filter(unreadable, [path, path.parent]), None):
            return Unreadable.at(closed)
        return CannotWrite(
            f"No permission for {error.filename}. In a container, check the user and the mounts."
        )
    if isinstance(error, FileNotFoundError):
        return MissingInput(f"There is no file {error.filename}.")
    if isinstance(error, ValueError):
        return BadData(str(error))
    return AppError(f"Unexpected {type(error).__name__}: {error}. --debug shows where it arose.")
