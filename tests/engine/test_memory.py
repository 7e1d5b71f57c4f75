import pytest

from bidsapp.engine import memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "1000", "slurm/job/step/memory.max": "max"},
        ),
        ("0::/", {"memory.max": "1000"}),
        ("5:cpu:/a\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "1000"}),
    ],
    ids=["slurm", "docker", "version 1"],
)
def test_the_limit_of_a_job_is_found(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.available_memory() > 2**28
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.available_memory() == 1000
