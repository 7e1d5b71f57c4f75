"""The configuration file: the same options as the flags, in TOML."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bidsapp.cli.groups import OPTIONS, convert, suggestion
from bidsapp.errors import BadData, UsageError
from bidsapp.io.tables import read_text


def read_config(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values by flag, and the ``[cluster]`` table."""
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text goes in straight quotes, numbers take a "
            "decimal point, and true and false are in lower case."
        ) from None
    except BadData as error:
        raise UsageError(str(error)) from None
    cluster, values = {}, {}
    for key, value in _entries(content):
        flag = "--" + key.strip().lower().replace("_", "-")
        if flag == "--cluster" and isinstance(value, dict):
            cluster = {name.replace("-", "_"): item for name, item in value.items()}
        elif flag not in OPTIONS:
            raise UsageError(f"{path}: there is no option {key!r}.{suggestion(flag)}")
        elif flag in values:
            raise UsageError(f"{path} sets {key!r} twice.")
        else:
            values[flag] = convert(OPTIONS[flag], _listed(value), f"{path}: {key}", path.parent)
    return values, cluster


def _entries(content: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """``method`` in the table ``[hrf]`` is ``hrf-method``."""
    for key, value in content.items():
        flag = "--" + key.lower().replace("_", "-")
        if isinstance(value, dict) and flag not in (*OPTIONS, "--cluster"):
            yield from ((f"{key}-{name}", item) for name, item in value.items())
        else:
            yield key, value


def _listed(value: Any) -> Any:
    """A table such as ``[contrast]`` stands for a list of ``NAME=VALUE``."""
    if not isinstance(value, dict):
        return value
    return [
        f"{name}={','.join(map(str, item)) if isinstance(item, list) else item}"
        for name, item in value.items()
    ]
