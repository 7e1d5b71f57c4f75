import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu import __main__ as command
from tests.gpu.case import Case, all_cases


@pytest.mark.parametrize("case", list(all_cases(small=True)), ids=lambda case: case.name)
def test_parity_on_the_stand_in_gpu(strict_gpu, case):
    assert case.difference() <= case.tolerance


@pytest.mark.parametrize(
    ("value", "parity", "timing"), [(1, True, True), (2, False, True), (np.nan, False, False)]
)
def test_the_command_fails_on_a_wrong_result(monkeypatch, capsys, value, parity, timing):
    case = Case("constant", lambda device: np.array([1.0 if device == "cpu" else value]))
    monkeypatch.setattr(command, "all_cases", lambda small: [case])
    assert (command.check_parity(), command.time_full_sizes()) == (parity, timing)
    assert ("FAILED" in capsys.readouterr().out) != parity


def test_the_command_needs_only_the_methods_dependencies():
    others = ["bids", "dask", "isal", "jinja2", "matplotlib", "nilearn", "pytest", "rich", "cupy"]
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({others})); "
        "from tests.gpu.case import all_cases; list(all_cases(small=True)); "
        "runpy.run_module('tests.gpu', run_name='__main__')"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Nothing was checked: CuPy is not installed")
