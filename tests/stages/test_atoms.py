import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bidsapp.cli.main import main
from bidsapp.engine import workers
from bidsapp.io.images import read_maps
from bidsapp.simulate import simulate_dataset
from bidsapp.stages.atoms import REPRODUCED
from tests.study import SHAPE, confounds_table, noise

SLABS = np.indices(SHAPE)[0] // 2


def atoms(study, *flags):
    return study.run("--stages", "atoms", "--confounds", "none", *flags, level="group")


def table(folder, pattern):
    (path,) = folder.rglob(pattern)
    return pd.read_csv(path, sep="\t")


@pytest.fixture
def slabs(study):
    """Two subjects in whom each of three slabs has a signal of its own."""
    for seed, name in enumerate(["sub-01_task-a", "sub-02_task-b"]):
        signals = 15 * np.random.default_rng(seed + 50).normal(size=(3, 80))
        study.add_run(name, data=noise(seed=seed) + signals[SLABS].astype("f4"))
    return study


def test_planted_slabs_are_found_and_serve_as_an_atlas(slabs):
    flags = ["--stages", "atoms", "--atoms-components", 3, "--nprocs", 1]
    assert main(slabs.arguments(*flags, level="group")) == 0
    assert "Learned 3 atoms" in (slabs.out / "group.html").read_text()
    (labels,) = slabs.out.rglob("*atlas-atoms3_dseg.nii.gz")
    assert len(set(zip(nib.load(labels).get_fdata().flat, SLABS.flat, strict=True))) == 3
    assert table(slabs.out, "*desc-atoms_scores.tsv")["reproducibility"][0] > 0.9
    found = []
    for atlas in (labels, *slabs.out.rglob("*probseg.nii.gz")):
        assert slabs.run("--stages", "connectome", "--atlas", atlas, "--confounds", "none") == 0
        found.append(table(slabs.out / "sub-01", "*atlas-atoms3_stat-mean_timeseries.tsv"))
    assert found[1].columns.tolist() == ["atom1", "atom2", "atom3"]
    assert found[0].corrwith(found[1]).min() > 0.99


def test_workers_and_censored_volumes_change_nothing(slabs, monkeypatch):
    data, confounds = noise(seed=5), confounds_table().assign(non_steady_state_outlier00=0)
    confounds.loc[0, "non_steady_state_outlier00"] = 1
    monkeypatch.setattr(workers, "available_cores", lambda: 2)
    found = []
    for nprocs in (1, 2):
        data[..., 0] *= 3
        slabs.add_run("sub-03_task-a", data=data, confounds=confounds)
        assert atoms(slabs, "--atoms-components", 3, 5, "--nprocs", nprocs) == 0
        found.append({name: file for name, file in slabs.results().items() if "atlas-" in name})
    assert len(found[0]) == 10
    assert found[0] == found[1]


def test_noise_draws_a_warning_and_default_scales_fit_the_data(study, capsys):
    study.add_run("sub-01_task-t_run-1", space=None)
    study.add_run("sub-01_task-t_run-2", space=None)
    assert atoms(study) == 0
    assert table(study.out, "*desc-atoms_scores.tsv")["atoms"].tolist() == [16]
    said = "".join(capsys.readouterr())
    assert "do not recur" in said
    assert "Left out the scale of 64, 256" in said


def test_too_many_atoms_are_refused_and_it_waits_to_be_asked(slabs, capsys):
    assert atoms(slabs, "--atoms-components", 200) == 65
    assert "degrees of freedom. Ask for fewer" in "".join(capsys.readouterr())
    slabs.run(level="group")
    assert "waits for --stages atoms" in "".join(capsys.readouterr())


def test_memory_is_needed_for_one_run_and_not_for_all(study):
    for number in range(6):
        study.add_run(f"sub-01_task-t_run-{number}", data=noise(seed=number, shape=(10, 10, 8)))
    assert atoms(study, "--atoms-components", 2, "--no-atoms-split-half", "--mem-mb", 301) == 0


@pytest.mark.parametrize(("form", "extension"), [("surface", "func.gii"), ("cifti", "dscalar.nii")])
def test_surface_atoms_serve_the_later_stages(tmp_path, form, extension):
    size = {"n_subjects": 3, "n_volumes": 40, "voxel_size": 12}
    bids = simulate_dataset(tmp_path / "bids", tasks=("rest",), form=form, **size)
    common = ["--nprocs", 1, "--no-reports", "--confounds", "motion"]
    stage = ["--stages", "atoms", "--atoms-components", 5, "--no-atoms-split-half"]
    assert main([bids, tmp_path / "out", "group", *stage, *common]) == 0
    files = sorted((tmp_path / "out").rglob(f"*probseg.{extension}"))
    assert np.allclose(np.nanmax(read_maps(files)[0], axis=1), 1)
    stage = ["--stages", "connectome", "--participant-label", "01", "--atlas", *files]
    assert main([bids, tmp_path / "out", "participant", *stage, *common]) == 0
    assert table(tmp_path / "out", "*mean_timeseries.tsv").dropna(axis=1).shape[1] == 5


@pytest.mark.slow
def test_atoms_of_a_film_recur_in_other_subjects(real_data, tmp_path):
    flags = ["--stages", "atoms", "--atoms-components", 8, 16, 64, "--nprocs", 1]
    assert main([real_data / "sherlock", tmp_path, "group", *flags]) == 0
    scores = table(tmp_path, "*desc-atoms_scores.tsv")
    print(scores)
    assert (scores["reproducibility"] > REPRODUCED).all()
    assert scores["held_out_variance"].is_monotonic_increasing
