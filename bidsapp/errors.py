"""Errors that a user can mend, each with its exit code from the BIDS execution specification."""

import os
from pathlib import Path


class AppError(Exception):
    """Shown as one message, with no traceback."""

    exit_code = 1


class InvalidDataset(AppError):
    exit_code = 16


class UnknownLevel(AppError):
    exit_code = 17


class NothingSelected(AppError):
    exit_code = 18


class UsageError(AppError):
    exit_code = 64


class BadData(AppError):
    exit_code = 65


class MissingInput(AppError):
    exit_code = 66


class Unreadable(MissingInput):
    @classmethod
    def at(cls, path: object) -> "Unreadable":
        return cls(f"No permission to read {path}. In a container, check the user and the mounts.")


def unreadable(path: Path) -> bool:
    """Whether this user is kept from reading a file or folder that is there."""
    there = os.access(path, os.F_OK, effective_ids=True)
    return there and not os.access(path, os.R_OK, effective_ids=True)


class CannotWrite(AppError):
    exit_code = 73


class Unsuited(BadData):
    """The data are sound, but a stage cannot use them: a skip, unless it was asked for by name."""


class Excluded(Unsuited):
    """A stated rule left nothing to work on, which is listed and is no failure."""
