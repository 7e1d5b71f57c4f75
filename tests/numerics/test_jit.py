import os
import subprocess
import sys

import pytest

MODULE = """
from bidsapp.numerics.jit import kernel

@kernel
def double(value):
    return 2 * value
"""
# File modes do not bind root, so the test refuses the call with which Numba probes a folder.
READ_ONLY = """
import tempfile
def refuse(*arguments, **keywords):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
USE = """
from loops import double
assert (double(2), double(0.25)) == (4, 0.5)
print(len(double.stats.cache_hits), len(double.stats.cache_misses))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "loops.py").write_text(MODULE)
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "home")
    return lambda code: subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    ).split()


def test_a_read_only_install_uses_the_kernels_it_has_and_compiles_the_rest(run, tmp_path):
    run("import loops; loops.double(2)")
    assert run(READ_ONLY + USE) == ["1", "1"]
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_kernels_go_to_the_users_cache_when_the_install_cannot_hold_them(run, tmp_path):
    (tmp_path / "__pycache__").touch()
    assert run(USE) == ["0", "2"]
    assert run(USE) == ["2", "0"]
