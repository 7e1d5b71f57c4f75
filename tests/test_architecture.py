"""The rules of docs/architecture.md that import-linter does not hold."""

import ast
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import bidsapp
from bidsapp.cli.groups import GROUPS

PACKAGE = Path(bidsapp.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {name: set(imports(source)) for name, source in SOURCES.items()}


@pytest.mark.parametrize(
    ("libraries", "homes"),
    [
        (
            {"dask", "distributed", "dask_jobqueue"},
            {"engine/workers.py", "engine/cluster.py", "engine/queues.py"},
        ),
        ({"pickle", "cloudpickle"}, {"engine/parcels.py"}),
        ({"cupy", "cupyx"}, {"numerics/device.py"}),
        ({"numba"}, {"numerics/jit.py"}),
    ],
)
def test_a_library_appears_only_in_its_place(libraries, homes):
    users = {
        name for name, found in IMPORTS.items() if libraries & {m.split(".")[0] for m in found}
    }
    assert users == homes


def test_no_private_helper_of_another_library_is_imported():
    private = {m for found in IMPORTS.values() for m in found if re.search(r"\._[a-z]", m)}
    assert not private


def test_the_help_imports_nothing_heavy():
    code = "import sys, bidsapp.cli.main, bidsapp.cli.parser as p; p.build_parser().format_help()"
    code += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "argparse" in loaded
    assert not {"numpy", "pandas", "nibabel", "bids", "dask", "matplotlib"} & set(loaded)


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.title)
def test_every_option_is_used(group):
    folder = f"stages/{group.stage}/" if group.stage else ""
    text = "\n".join(source for name, source in SOURCES.items() if name.startswith(folder))
    names = [field.name for field in fields(group.declaration)]
    assert [name for name in names if not re.search(rf"\.{name}\b", text)] == []
