import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Tests run side by side, so each keeps to one BLAS thread. This must precede NumPy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import settings

from bidsapp.numerics import device as devices

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public datasets; tests that ask for it skip where there is none."""
    folder = os.environ.get("BIDSAPP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BIDSAPP_TEST_DATA is not set")
    return Path(folder).resolve()


class StrictGpu:
    """A stand-in GPU: arrays that keep to the standard and do not mix with the host's."""

    def obstacle(self):
        return None

    def upload(self, array):
        return strict.asarray(array, device=strict.Device("device1"), copy=True)

    def download(self, array):
        assert array.device == strict.Device("device1")
        return np.asarray(array.to_device(strict.Device("CPU_DEVICE")))

    def free_bytes(self):
        return 2**30


@pytest.fixture
def strict_gpu(monkeypatch):
    """Make the device ``"cuda"`` a non-default device of array-api-strict."""
    monkeypatch.setattr(devices, "GPU", StrictGpu())
    return devices.GPU


@pytest.fixture(params=["numpy", "strict", "cupy"])
def device(request):
    """A value for ``device=`` on each backend in turn; CuPy's is skipped without a GPU."""
    if request.param == "strict":
        request.getfixturevalue("strict_gpu")
    elif request.param == "cupy" and (obstacle := devices.GPU.obstacle()):
        pytest.skip(obstacle)
    return "cpu" if request.param == "numpy" else "cuda"


@pytest.fixture(scope="session")
def validator_errors():
    """A function that lists the errors which the BIDS validator finds in a dataset."""

    def validate(dataset):
        command = [Path(sys.executable).with_name("bids-validator-deno"), "--json", dataset]
        report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        assert report["summary"]["totalFiles"] > 0
        return [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"]

    return validate


@pytest.fixture
def study(tmp_path):
    from tests.study import Study

    return Study(tmp_path)


@pytest.fixture
def browser(tmp_path):
    from tests.browser import Browser

    program = shutil.which("chromium") or pytest.skip("chromium is not installed")
    browser = Browser(program, tmp_path / "profile")
    yield browser
    browser.close()
