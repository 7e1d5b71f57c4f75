"""Options are fields of frozen dataclasses; flags, configuration keys and docs derive from them.

A field's type is ``bool``, ``int``, ``float``, ``str`` or ``Path``, one of these ``| None``, or
``tuple[one of these, ...]``.
"""

from collections.abc import Container
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints


def option(
    default: Any, help: str, allowed: Container[object] | None = None, metavar: str | None = None
) -> Any:
    """Declare an option. ``allowed`` is an ``Interval`` or a tuple of choices."""
    return field(default=default, metadata={"help": help, "allowed": allowed, "metavar": metavar})


@dataclass(frozen=True)
class Option:
    """One declared option, as the command line sees it."""

    name: str
    flag: str
    kind: type
    many: bool
    default: Any
    help: str
    allowed: Container[object] | None
    metavar: str | None


def options_of(group: type, prefix: str = "") -> list[Option]:
    """The options of a dataclass; a stage's flags start with its name as ``prefix``."""
    hints, found = get_type_hints(group), []
    for declared in fields(group):
        hint = hints[declared.name]
        many = get_origin(hint) is tuple
        if many or isinstance(hint, UnionType):
            hint = next(kind for kind in get_args(hint) if kind is not NoneType)
        flag = "--" + "_".join(filter(None, [prefix, declared.name])).replace("_", "-")
        found.append(Option(declared.name, flag, hint, many, declared.default, **declared.metadata))
    return found
