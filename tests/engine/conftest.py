import pytest


@pytest.fixture
def trio(study):
    """Three subjects, and the flags that give each a connectome."""
    for subject in ("01", "02", "03"):
        study.add_run(f"sub-{subject}_task-t")
    study.flags = ("--stages", "connectome", "--atlas", study.add_atlas())
    return study
