"""The Boutiques descriptor, from the declarations: ``python -m bidsapp.cli.boutiques``."""

import json
import math
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.cli.groups import OPTIONS
from bidsapp.cli.parser import LEVELS, describe
from bidsapp.numerics.ranges import Interval
from bidsapp.options import Option
from bidsapp.stages import STAGES

_TYPES = {bool: "Flag", int: "Number", float: "Number", str: "String", Path: "File"}
# Platforms copy a File in before the run, so folders that the app creates are plain text.
_CREATED = ("--work-dir",)


def descriptor() -> dict[str, Any]:
    inputs = [
        _input("bids_dir", "File", "A raw dataset with preprocessed data, or a derivative."),
        _input("output_dir", "String", "Where the results go."),
        _input("analysis_level", "String", "The level.") | {"value-choices": list(LEVELS)},
        _flag("--config", "File", "Options in a TOML file; flags override it."),
        *map(_option, OPTIONS.values()),
    ]
    stages = " ".join(f"{stage.name} ({stage.level}): {stage.summary}" for stage in STAGES)
    return {
        "name": "bidsapp",
        "tool-version": __version__,
        "schema-version": "0.5",
        "description": f"Statistical learning on preprocessed fMRI. {stages}",
        "command-line": " ".join(["bidsapp", *(each["value-key"] for each in inputs)]),
        "container-image": {
            "type": "docker",
            "image": f"bidsapp:{__version__}",
            "entrypoint": True,
        },
        "inputs": inputs,
        "output-files": [
            {"id": "results", "name": "Results and reports", "path-template": "[OUTPUT_DIR]"}
        ],
        "tags": {"application-type": "bids", "domain": ["neuroinformatics", "fmri"]},
    }


def _input(name: str, kind: str, description: str) -> dict[str, Any]:
    key = f"[{name.upper()}]"
    return {"id": name, "name": name, "type": kind, "description": description, "value-key": key}


def _flag(flag: str, kind: str, description: str) -> dict[str, Any]:
    name = flag.removeprefix("--").replace("-", "_")
    return _input(name, kind, description) | {"command-line-flag": flag, "optional": True}


def _option(option: Option) -> dict[str, Any]:
    """Defaults are only described: were they passed, they would override ``--config``."""
    if option.kind is bool and option.default:
        return _flag(f"--no-{option.flag[2:]}", "Flag", f"Turn this off: {option.help}")
    kind = "String" if option.flag in _CREATED else _TYPES[option.kind]
    entry = _flag(option.flag, kind, describe(option))
    if option.many:
        entry["list"] = True
    if option.kind is int:
        entry["integer"] = True
    if isinstance(option.allowed, tuple):
        entry["value-choices"] = list(option.allowed)
    elif isinstance(option.allowed, Interval):
        bounds = {"minimum": option.allowed.low, "maximum": option.allowed.high}
        entry |= {name: bound for name, bound in bounds.items() if math.isfinite(bound)}
        if option.allowed.strict:
            entry["exclusive-minimum"] = True
    return entry


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
