"""Every group of options, and the conversion of what users give into their values."""

import difflib
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bidsapp.engine.request import Execution
from bidsapp.errors import UsageError
from bidsapp.io.settings import Cleaning, EventRules, Locations, Model, Selection
from bidsapp.numerics.ranges import check_range
from bidsapp.options import Option, options_of
from bidsapp.stages import STAGES

_KIND_WORDS = {
    int: "a whole number",
    float: "a number, with a decimal point",
    bool: "true or false",
}


@dataclass(frozen=True)
class Group:
    title: str
    declaration: type
    stage: str = ""

    @cached_property
    def options(self) -> list[Option]:
        return options_of(self.declaration, self.stage)

    def build(self, values: dict[str, Any]) -> Any:
        """The dataclass, from the values given for any group, by flag."""
        return self.declaration(
            **{o.name: values[o.flag] for o in self.options if o.flag in values}
        )


SHARED_GROUPS = tuple(
    Group(str(declaration.__doc__), declaration)
    for declaration in (Selection, Locations, Cleaning, EventRules, Model, Execution)
)
STAGE_GROUPS = tuple({s.name: Group(f"Stage {s.name}", s.options, s.name) for s in STAGES}.values())
GROUPS = SHARED_GROUPS + STAGE_GROUPS
OPTIONS = {option.flag: option for group in GROUPS for option in group.options}


def suggestion(flag: str) -> str:
    close = difflib.get_close_matches(flag, OPTIONS, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def convert(option: Option, given: Any, name: str, folder: Path) -> Any:
    """The value of an option from text or TOML. Paths are relative to ``folder``."""
    if option.many:
        items = given if isinstance(given, list) else [given]
        return tuple(_convert_one(option, item, name, folder) for item in items)
    return _convert_one(option, given, name, folder)


def full_path(path: Path) -> Path:
    """Absolute and without ``..``. Links after the last ``..`` keep their own names."""
    parts = path.absolute().parts
    end = max((place + 1 for place, part in enumerate(parts) if part == ".."), default=1)
    return Path(*parts[:end]).resolve().joinpath(*parts[end:])


def _convert_one(option: Option, given: Any, name: str, folder: Path) -> Any:
    wrong = UsageError(f"{name} must be {_KIND_WORDS.get(option.kind, 'text')}; got {given!r}.")
    if isinstance(given, bool) != (option.kind is bool) or not isinstance(given, str | int | float):
        raise wrong
    if option.kind is Path:
        return full_path(folder / Path(str(given).strip()).expanduser())
    try:
        value: Any = given if option.kind is bool else option.kind(str(given).strip())
    except ValueError:
        raise wrong from None
    if isinstance(value, float) and not math.isfinite(value):
        raise wrong
    if isinstance(option.allowed, tuple):
        value = {str(choice).lower(): choice for choice in option.allowed}.get(
            str(value).lower(), value
        )
    if option.allowed is not None:
        try:
            check_range(name, value, option.allowed)
        except ValueError as error:
            raise UsageError(str(error)) from None
    if option.metavar == "NAME_OR_PATH" and (folder / value).exists():
        return str(full_path(folder / value))
    return value
