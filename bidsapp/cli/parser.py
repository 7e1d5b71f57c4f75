"""The parser, built from the declarations."""

import argparse
from typing import Any, NoReturn

from bidsapp import __version__
from bidsapp.cli.groups import GROUPS, suggestion
from bidsapp.errors import UsageError
from bidsapp.options import Option
from bidsapp.stages import STAGES

LEVELS = ("participant", "group")
_OTHER_SPELLINGS = {"--n-cpus": "--nprocs", "--nthreads": "--nprocs"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = suggestion(message.split()[2]) if message.startswith("unrecognized") else ""
        raise UsageError(f"{message}.{hint} See bidsapp --help.")


def describe(option: Option) -> str:
    """The help of an option, with its choices and default."""
    text = option.help
    if isinstance(option.allowed, tuple):
        text += f" Choices: {', '.join(map(str, option.allowed))}."
    if option.default is True:
        text += " On by default."
    if option.default not in (None, ()) and option.kind is not bool and "Default" not in text:
        values = option.default if option.many else [option.default]
        text += (
            f" Default: {' '.join(f'{v:g}' if isinstance(v, float) else str(v) for v in values)}."
        )
    return text


def placeholder(option: Option) -> str:
    return option.metavar or {"int": "N", "float": "X", "Path": "PATH"}.get(
        option.kind.__name__, "NAME"
    )


def build_parser() -> argparse.ArgumentParser:
    stages = (
        f"  {s.level:12} {s.name:11} {s.summary}{' (On request.)' * (not s.by_default)}"
        for s in STAGES
    )
    parser = _Parser(
        prog="bidsapp",
        usage="bidsapp BIDS_DIR OUTPUT_DIR {participant,group} [--stages NAME ...] [options]",
        description="Statistical learning on preprocessed fMRI.\n\nstages:\n"
        + "\n".join(sorted(stages, key=lambda line: "participant" not in line[:15])),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument(
        "bids_dir",
        metavar="BIDS_DIR",
        help="A raw dataset with preprocessed data under derivatives/, or a derivative dataset.",
    )
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", help="Where the results go.")
    parser.add_argument("level", metavar="{participant,group}", help="The level of analysis.")
    parser.add_argument(
        "--config", metavar="FILE.toml", help="Options in a file; flags override it."
    )
    parser.add_argument("--version", action="version", version=f"bidsapp {__version__}")
    for group in GROUPS:
        section = parser.add_argument_group(group.title)
        for option in group.options:
            style: dict[str, Any] = {"metavar": placeholder(option)}
            if option.kind is bool:
                style = {
                    "action": argparse.BooleanOptionalAction if option.default else "store_true"
                }
            elif option.many:
                style |= {"nargs": "+", "action": "extend"}
            section.add_argument(
                option.flag, dest=option.flag, help=describe(option).replace("%", "%%"), **style
            )
    return parser


def parse_arguments(arguments: list[str]) -> dict[str, Any]:
    """What was given, still as text; options go by their flag."""
    return vars(build_parser().parse_args([_respelled(argument) for argument in arguments]))


def _respelled(argument: str) -> str:
    """The BIDS App specification writes flags with underscores."""
    if not argument.startswith("--"):
        return argument
    flag, equals, value = argument.partition("=")
    flag = flag.replace("_", "-")
    return _OTHER_SPELLINGS.get(flag, flag) + equals + value
