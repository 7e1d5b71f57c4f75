import json
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bidsapp.cli.main import main
from bidsapp.engine import workers
from bidsapp.methods.transport import Barycenter
from bidsapp.numerics.domain import Domain
from tests.benchmarks.transport_scenarios import focus
from tests.io.test_surfaces import FACES, VERTICES, save_gifti, save_mesh
from tests.study import AFFINE, MNI

SHAPE = (16, 10, 8)
VOLUME = Domain.from_mask(np.ones(SHAPE), AFFINE)
CENTRE = np.array([15, -45, 32])
SHEET = Domain.from_mesh(VERTICES, FACES)


def barycenter(study, *flags):
    return study.run("--stages", "barycenter", *flags, level="group")


def with_report(study, *flags):
    assert (
        main(study.arguments("--stages", "barycenter", "--nprocs", 1, *flags, level="group")) == 0
    )
    return (study.out / "group.html").read_text()


def find(study, pattern):
    (path,) = (study.out / "group").glob(f"*{pattern}")
    return path


def volume(study, name):
    return nib.load(find(study, f"{name}_statmap.nii.gz")).get_fdata().ravel()


def sidecar(study, name):
    return json.loads(find(study, f"{name}_statmap.json").read_text())


def add_weights(study, weights):
    labels = [f"sub-{number}" for number in range(len(weights))]
    table = pd.DataFrame({"participant_id": labels, "quality": weights})
    study.write(study.root / "participants.tsv", table[::-1])


@pytest.fixture
def maps(study):
    """Six foci of height 5, up to 9 mm from their centre."""
    foci = [5 * focus(VOLUME, CENTRE + np.array([x, 0, 0]), 4) for x in (-9, -6, -3, 3, 6, 9)]
    values = (foci + np.random.default_rng(0).normal(0, 0.02, (6, VOLUME.size))).astype("f4")
    for number, row in enumerate(values):
        study.add_map(number, row.reshape(SHAPE))
    return values


def test_defaults_keep_the_planted_focus_and_report_it_beside_the_usual_maps(study, maps):
    page = with_report(study)
    name = f"task-t_{MNI}_contrast-a_stat-effect_desc-barycenter"
    assert volume(study, name).max() > 4.5 > 2 * volume(study, "desc-mean").max()
    np.testing.assert_allclose(volume(study, "desc-mean"), maps.mean(axis=0), atol=1e-6)
    smoothed = VOLUME.smooth(maps.mean(axis=0), 8)
    np.testing.assert_allclose(volume(study, "smoothedMean"), smoothed, atol=1e-5)
    t = stats.ttest_1samp(maps.astype(float), 0).statistic
    np.testing.assert_allclose(volume(study, "stat-t_desc-oneSample"), t, atol=1e-4)
    assert sidecar(study, "oneSample")["DegreesOfFreedom"] == 5
    peaks = pd.read_csv(find(study, "peaks.tsv"), sep="\t")
    assert peaks.loc[0, ["x", "y", "z"]].tolist() == CENTRE.tolist()
    agreement = pd.read_csv(find(study, "scores.tsv"), sep="\t")["split_half"]
    assert f"correlates {agreement[0]:.2f}, and the mean {agreement[1]:.2f}" in page
    assert all(text in page for text in ("descriptive", "solver converged", "Gramfort"))
    assert "garrote (Breiman, 1995), at 2 standard" in page
    assert f"{sidecar(study, name)['TransportedShare']:.0%} of the maps" in page


def test_options_and_weights_reach_the_estimator(study, maps):
    add_weights(study, [1, 2, 3, 0, 5, None])
    settings = {"method": "unbalanced", "blur": 5, "reach": 9, "threshold": 0.01, "tol": 0.01}
    settings["background"] = 3
    flags = [word for key, value in settings.items() for word in (f"--barycenter-{key}", value)]
    assert barycenter(study, *flags, "--barycenter-power", 1, "--barycenter-weights=quality") == 0
    expected = Barycenter(VOLUME, p=1, **settings).fit(maps, sample_weight=[1, 2, 3, 0, 5, 0])
    np.testing.assert_allclose(volume(study, "desc-barycenter"), expected.barycenter_, atol=1e-5)
    assert sidecar(study, "desc-barycenter")["Subjects"] == ["0", "1", "2", "4"]
    assert sidecar(study, "oneSample")["DegreesOfFreedom"] == 3


@pytest.mark.parametrize("weights", [[1, -1, 1, 1, 1, 1], [0] * 6, list("abcdef")])
def test_bad_weights_are_refused(study, maps, capsys, weights):
    add_weights(study, weights)
    assert barycenter(study, "--barycenter-weights", "quality") == 65
    assert "--barycenter-weights needs numbers" in capsys.readouterr().err


def test_the_t_map_counts_only_the_subjects_who_cover_a_voxel(study, maps):
    maps[0, :200], maps[1, 100:300], maps[2:, :50] = np.nan, np.nan, np.nan
    for number, row in enumerate(maps):
        study.add_map(number, row.reshape(SHAPE))
    assert barycenter(study, "--group-coverage", 0.5) == 0
    t = stats.ttest_1samp(maps[:, 50:400].astype(float), 0, nan_policy="omit")
    np.testing.assert_allclose(volume(study, "stat-t_*Sample")[50:400], t.statistic, atol=1e-4)
    np.testing.assert_array_equal(volume(study, "stat-dof_*Sample")[50:400], t.df)
    assert "DegreesOfFreedom" not in sidecar(study, "stat-t_*Sample")
    assert np.flatnonzero(np.isnan(volume(study, "desc-barycenter"))).tolist() == [*range(50)]


def test_a_solver_that_stops_early_and_an_empty_result_are_reported(study, maps, capsys):
    page = with_report(study, "--barycenter-max-iter", 2, "--participant-label", 0, 1, 2)
    assert "had not converged" in page
    assert "halves of the group was not measured" in page
    assert not sidecar(study, "desc-barycenter")["Converged"]
    assert barycenter(study, "--barycenter-threshold", 99) == 0
    assert "No effect of a is above" in capsys.readouterr().err


def test_identical_maps_come_back_and_are_pointed_out(study, maps):
    for number in range(len(maps)):
        study.add_map(number, maps[2].reshape(SHAPE))
    page = with_report(study)
    np.testing.assert_allclose(volume(study, "desc-barycenter"), maps[2], atol=0.15)
    assert "have the very same map of a" in page
    assert "no effect varies between subjects" in page


def test_a_contrast_that_only_one_subject_has_is_left_out(study, maps, capsys):
    study.add_map(0, maps[0].reshape(SHAPE), f"task-t_{MNI}_contrast-b")
    assert barycenter(study) == 0
    assert "Excluded contrast b" in capsys.readouterr().err
    assert "contrast-a" in find(study, "desc-barycenter_statmap.nii.gz").name


def test_workers_and_the_device_change_nothing(study, maps, strict_gpu, monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 3)
    found = []
    for name, n_workers, device in [("one", 1, "cpu"), ("three", 3, "cpu"), ("gpu", 1, "auto")]:
        study.out = study.folder / name
        flags = "--nprocs", n_workers, "--device", device, "--barycenter-tol", 0.05
        assert barycenter(study, *flags) == 0
        found.append(volume(study, "desc-barycenter"))
    assert sidecar(study, "desc-barycenter")["Device"] == "cuda"
    np.testing.assert_array_equal(found[0], found[1])
    np.testing.assert_allclose(found[0], found[2], atol=1e-6)


def test_a_full_gpu_is_named_as_the_cause(study, maps, strict_gpu, monkeypatch, capsys):
    monkeypatch.setattr(strict_gpu, "free_bytes", lambda: 1000)
    assert barycenter(study, "--device", "cuda") == 1
    assert "MB on the GPU" in capsys.readouterr().err


def test_cuda_without_a_gpu_is_a_usage_error(study, maps, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert barycenter(study, "--device", "cuda") == 64
    assert "CuPy is not installed" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["gifti", "cifti"])
def test_each_hemisphere_is_averaged_along_its_surface(study, form, monkeypatch, capsys):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(study.folder / "cache"))
    models = nib.cifti2.BrainModelAxis
    axis = models.from_mask(np.ones(64), "cortex_left") + models.from_mask(
        np.ones(64), "cortex_right"
    )
    axis += models.from_mask(np.ones((2, 2, 2)), "thalamus_left", AFFINE)
    for number, x in enumerate([4, 8]):
        left, right = focus(SHEET, [x, 6, 0], 2), -focus(SHEET, [8, x + 2, 0], 2)
        stem = f"sub-{number}_task-t_{{}}space-fsLR_contrast-a_stat-effect_statmap"
        if form == "gifti":
            for side, values in {"L": left, "R": right}.items():
                name = stem.format(f"hemi-{side}_") + ".func.gii"
                save_gifti(study.path(name), [values.astype("f4")])
        else:
            (path := study.path(stem.format("") + ".dscalar.nii")).parent.mkdir(parents=True)
            values = np.r_[left, right, np.full(8, 1 + number)].astype("f4")
            nib.Cifti2Image(values[None], (nib.cifti2.ScalarAxis(["a"]), axis)).to_filename(path)
    assert barycenter(study) != 0
    assert "--mesh" in capsys.readouterr().err
    meshes = [save_mesh(study.folder / f"{side}.surf.gii") for side in ("lh", "rh")]
    assert "solver converged" in with_report(study, "--mesh", *meshes, "--barycenter-blur", 2)
    if form == "gifti":
        paths = (find(study, f"hemi-{side}*desc-barycenter_statmap.func.gii") for side in "LR")
        left, right = (nib.load(path).agg_data() for path in paths)
    else:
        values = nib.load(find(study, "desc-barycenter_statmap.dscalar.nii")).get_fdata()[0]
        left, right, thalamus = np.split(values, [64, 128])
        np.testing.assert_allclose(thalamus, 1.5, rtol=1e-5)
    np.testing.assert_allclose(left, focus(SHEET, [6, 6, 0], 2), atol=0.1)
    np.testing.assert_allclose(right, -focus(SHEET, [8, 8, 0], 2), atol=0.1)


@pytest.mark.slow
def test_faces_have_foci_on_both_fusiform_gyri(study, real_data):
    study.root = real_data / "faces"
    assert barycenter(study) == 0
    peaks = pd.read_csv(find(study, "peaks.tsv"), sep="\t").query("barycenter > 0 and t > 5")
    for x in (-40, 40):
        assert np.linalg.norm(peaks[["x", "y", "z"]] - [x, -55, -18], axis=1).min() < 8


def test_an_unknown_contrast_is_refused_and_leaves_the_results(study, maps, capsys):
    assert barycenter(study) == 0
    assert barycenter(study, "--contrast", "d=a - b") == 65
    assert "--contrast names none of the maps (a)" in capsys.readouterr().err
    assert volume(study, "desc-barycenter").max() > 4.5


def test_a_contrast_cannot_be_redefined_for_the_group(study, maps, capsys):
    for path in study.prep.rglob("*.nii.gz"):
        made = {"SharedParameters": {"contrast": ["a=x - y"]}}
        study.write(path.with_name(path.name.replace(".nii.gz", ".json")), made)
    assert barycenter(study, "--contrast", "a=x-y", "typo") == 0
    assert "no maps of typo" in capsys.readouterr().out
    assert barycenter(study, "--contrast", "a=y-x") == 64
    assert "its maps were made as x-y" in capsys.readouterr().err
