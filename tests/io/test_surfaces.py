import nibabel as nib
import numpy as np
import pytest

from bidsapp.errors import BadData
from bidsapp.io.outputs import Map
from bidsapp.io.writing import write_output
from tests.study import AFFINE

SIDE = 8
VERTICES = np.c_[np.indices((SIDE, SIDE)).reshape(2, -1).T * 2.0, np.zeros(SIDE**2)]
CORNERS = np.arange(SIDE**2).reshape(SIDE, SIDE)[:-1, :-1].ravel()
FACES = np.r_[CORNERS[:, None] + [0, 1, SIDE], CORNERS[:, None] + [1, SIDE, SIDE + 1]]


def save_gifti(path, arrays, intents=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    intents = intents or ["none"] * len(arrays)
    nib.GiftiImage(darrays=list(map(nib.gifti.GiftiDataArray, arrays, intents))).to_filename(path)
    return path


def save_mesh(path):
    return save_gifti(path, [VERTICES.astype("f4"), FACES.astype("i4")], ["pointset", "triangle"])


@pytest.fixture
def hemispheres(study, monkeypatch):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(study.folder / "cache"))
    data = np.random.default_rng(0).normal(size=(2, 40, SIDE**2)).astype("f4")
    data[:, :, :SIDE] = 0
    for side, values in zip("LR", data, strict=True):
        save_gifti(
            study.path(f"sub-01_task-t_hemi-{side}_space-fsLR_desc-denoised_bold.func.gii"), values
        )
    study.write(study.prep / "task-t_bold.json", {"RepetitionTime": 2})
    return data - data.mean(axis=1, keepdims=True)


def test_two_hemispheres_are_one_run_and_come_out_as_two_files(study, hemispheres):
    bold = study.job().bold(task_model=False)
    np.testing.assert_allclose(bold.runs[0].data, np.hstack(hemispheres[:, :, SIDE:]), atol=1e-6)
    assert not bold.domain.has_geometry
    names = write_output(
        Map({}, bold.runs[0].data[0], bold.domain), study.folder, {"sub": "01"}, {}
    )
    assert names == ["sub-01_hemi-L_statmap.func.gii", "sub-01_hemi-R_statmap.func.gii"]
    right = nib.load(study.folder / names[1]).agg_data()
    assert np.isnan(right[:SIDE]).all()
    np.testing.assert_allclose(right[SIDE:], hemispheres[1, 0, SIDE:], atol=1e-6)


def test_meshes_come_from_a_path_or_from_templateflow(study, hemispheres):
    paths = [save_mesh(study.folder / f"{side}.surf.gii") for side in ("lh", "rh")]
    given = study.job("--mesh", *paths).bold(task_model=False).domain
    np.testing.assert_array_equal(given.coordinates, np.tile(VERTICES[SIDE:], (2, 1)))
    for side in "LR":
        save_mesh(
            study.folder / f"cache/tpl-fsLR/tpl-fsLR_den-0k_hemi-{side}_midthickness.surf.gii"
        )
    np.testing.assert_array_equal(study.job().bold(task_model=False).domain.edges, given.edges)
    with pytest.raises(BadData, match="hemisphere R"):
        study.job("--mesh", paths[0]).bold(task_model=False)


def test_surface_labels_that_restart_in_each_hemisphere_stay_apart(study, hemispheres):
    labels = (1 + np.arange(SIDE**2) // 32).astype("i4")
    paths = [
        save_gifti(study.folder / f"hemi-{side}_atlas-A_dseg.label.gii", [labels]) for side in "RL"
    ]
    series = study.job("--atlas", *paths).region_series()
    expected = [
        half[:, part].mean(axis=1) for half in hemispheres for part in (np.s_[SIDE:32], np.s_[32:])
    ]
    np.testing.assert_allclose(series.runs[0], np.transpose(expected), atol=1e-6)
    with pytest.raises(BadData, match="volume and the other on a surface"):
        study.job("--atlas", study.add_atlas()).region_series()


def test_grayordinates_keep_the_order_of_their_file(study, monkeypatch):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(study.folder / "cache"))
    models = nib.cifti2.BrainModelAxis
    axis = (
        models(
            "thalamus_right", voxel=[[2, 0, 0], [1, 1, 0]], affine=AFFINE, volume_shape=(3, 3, 3)
        )
        + models.from_surface([5, 2, 7], 9, "cortex_right")
        + models.from_surface([0, 3], 9, "cortex_left")
        + models("thalamus_left", voxel=[[0, 0, 1]], affine=AFFINE, volume_shape=(3, 3, 3))
    )
    data = np.random.default_rng(0).normal(size=(40, 8)).astype("f4")
    data -= data.mean(axis=0)
    name = "sub-01_task-t_space-fsLR_desc-denoised_bold"
    study.write(study.path(f"{name}.json"), {"RepetitionTime": 2})
    nib.Cifti2Image(data, (nib.cifti2.SeriesAxis(0, 1, 40), axis)).to_filename(
        study.path(f"{name}.dtseries.nii")
    )
    bold = study.job().bold(task_model=False)
    output = Map({}, bold.runs[0].data, bold.domain, suffix="bold", t_r=2.0)
    (written,) = write_output(output, study.folder, {"sub": "01"}, {})
    image = nib.load(study.folder / written)
    assert written.endswith(".dtseries.nii") and image.header.get_axis(1) == axis
    np.testing.assert_allclose(image.get_fdata(), data, atol=1e-6)

    table = {0: ("none", (0, 0, 0, 0)), 1: ("deep", (1, 0, 0, 1)), 2: ("cortex", (0, 1, 0, 1))}
    labels = nib.Cifti2Image(
        np.float32([[1, 1, 2, 2, 0, 2, 2, 1]]), (nib.cifti2.LabelAxis(["a"], [table]), axis)
    )
    labels.to_filename(path := study.folder / "parts.dlabel.nii")
    series = study.job("--atlas", path).region_series()
    assert series.regions["name"].tolist() == ["deep", "cortex"]
    np.testing.assert_allclose(series.runs[0][:, 0], data[:, [0, 1, 7]].mean(axis=1), atol=1e-6)


def test_a_lone_hemisphere_is_pointed_out(study, hemispheres):
    assert study.inputs()[0].notes == ()
    next(study.prep.rglob("*hemi-R*")).unlink()
    assert "Only the hemisphere L" in study.inputs()[0].notes[0]
