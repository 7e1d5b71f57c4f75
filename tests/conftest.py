import os
from pathlib import Path

# Tests run side by side, so each keeps to one BLAS thread. This must precede NumPy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public datasets; tests that ask for it skip where there is none."""
    folder = os.environ.get("BIDSAPP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BIDSAPP_TEST_DATA is not set")
    return Path(folder).resolve()
