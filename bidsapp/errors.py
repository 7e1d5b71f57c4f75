"""Errors that a user can mend, each with its exit code from the BIDS execution specification."""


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


class CannotWrite(AppError):
    exit_code = 73


class Unsuited(BadData):
    """The data are sound, but a stage cannot use them: a skip, unless it was asked for by name."""


class Excluded(Unsuited):
    """A stated rule left nothing to work on, which is listed and is no failure."""
