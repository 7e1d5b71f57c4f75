import gzip
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from bidsapp.errors import BadData
from bidsapp.io import store
from bidsapp.io.images import open_image, read_maps
from bidsapp.io.outputs import Map
from bidsapp.io.workspace import memory_needed
from bidsapp.io.writing import write_output
from bidsapp.numerics.domain import Domain
from tests.study import AFFINE, SHAPE, noise


def percent(data):
    return (100 * (data / data.mean(axis=-1, keepdims=True) - 1)).reshape(-1, data.shape[-1]).T


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_streaming_applies_slope_and_intercept_as_nibabel_does(tmp_path, name, order, kind):
    image = kind(noise(5), AFFINE, kind.header_class(endianness=order))
    image.to_filename(path := tmp_path / name, dtype="i2")
    assert nib.load(path).dataobj.slope != 1
    mask = noise(1)[..., 0] > 1000
    ours = open_image([path]).read(mask.ravel())
    np.testing.assert_allclose(ours, nib.load(path).get_fdata()[mask].T, rtol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b[:-6],
        lambda b: b"",
        lambda b: b"text" * 99,
        lambda b: b[:9000] + bytes(50) + b[9050:],
    ],
)
def test_a_damaged_image_is_named(study, damage):
    path = study.add_run()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(BadData, match=f"{path.name} is truncated or damaged"):
        study.job().bold(task_model=True)


def test_a_header_that_claims_too_much_is_refused_unread(study):
    header = nib.load(path := study.add_run()).header
    header.set_data_shape((2000, 2000, 2000, 80))
    path.write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with pytest.raises(BadData, match=r"claims 2441406\.\d MB"):
        study.job().bold(task_model=True)


def test_a_run_that_cannot_fit_is_refused_unread_with_the_figure(study, monkeypatch, capsys):
    study.add_run()
    monkeypatch.setattr(store, "open_image", None)
    assert study.run("--mem-mb", 200) == 65
    assert "needs about 301 MB" in capsys.readouterr().err


@pytest.mark.parametrize(("room", "together"), [(1.5, 1), (2.5, 2), (9, 3)])
def test_no_more_runs_are_read_together_than_fit(study, room, together):
    for subject in range(3):
        study.add_run(f"sub-{subject}_task-t")
    sizes = []

    def mapper(function, items):
        sizes.append(len(items))
        return map(function, items)

    job = replace(study.job(level="group"), mapper=lambda label: mapper)
    job.workspace.memory = memory_needed(room * noise().nbytes)
    assert len(job.bolds(task_model=False)) == 3
    assert max(sizes) == together


def test_nan_and_constant_voxels_are_outside_the_mask(study):
    data = noise()
    data[0, 0, 0, 5], data[1, 1, 1], data[2, 2, 2] = np.nan, 7, 0
    study.add_run(data=data, mask=None)
    bold = study.job().bold(task_model=True)
    (grid,) = bold.domain.parts
    assert np.argwhere(~grid.mask).tolist() == [[0, 0, 0], [1, 1, 1], [2, 2, 2]]
    np.testing.assert_allclose(bold.runs[0].data, percent(data[grid.mask]), atol=1e-4)
    assert bold.units == "% signal change"


def test_centred_data_are_not_turned_into_percentages(study):
    study.add_run(data=noise() - 1000)
    bold = study.job().bold(task_model=True)
    assert bold.units == "arbitrary units"
    assert bold.runs[0].data.std() == pytest.approx(10, rel=0.05)


def test_runs_in_another_orientation_and_mask_are_brought_to_one_domain(study):
    data, mask = noise(), np.ones(SHAPE, "u1")
    mask[0] = 0
    study.add_run("sub-01_task-t_run-1", data=data)
    turn = [[2, -1], [0, 1], [1, -1]]
    turned, turned_mask = (
        nib.Nifti1Image(a, AFFINE).as_reoriented(np.array(turn)) for a in (data, mask)
    )
    parts = {"data": turned.get_fdata(dtype="f4"), "mask": turned_mask.get_fdata()}
    study.add_run("sub-01_task-t_run-2", affine=turned.affine, **parts)
    for run in study.job().bold(task_model=True).runs:
        np.testing.assert_allclose(run.data, percent(data[1:]), atol=1e-4)


def test_a_region_of_interest_on_another_grid_goes_through_its_affine(study):
    study.add_run()
    fine = np.zeros((18, 21, 15), "u1")
    fine[:6] = 1
    affine = AFFINE @ np.array([[1, 0, 0, -1], [0, 1, 0, -1], [0, 0, 1, -1], [0, 0, 0, 3]]) / 3
    path = study.write(study.folder / "roi.nii.gz", fine, affine)
    (grid,) = study.job("--mask", path).bold(task_model=True).domain.parts
    np.testing.assert_array_equal(grid.mask, np.indices(SHAPE)[0] < 2)


def test_smoothing_takes_nothing_from_outside_the_mask(study):
    data, mask = noise(), np.ones(SHAPE, "u1")
    mask[0] = 0
    study.add_run(data=data, mask=mask)
    before = study.job("--smoothing-fwhm", 6).bold(task_model=True).runs[0].data
    data[0] *= 50
    study.add_run(data=data, mask=mask)
    after = study.job("--smoothing-fwhm", 6).bold(task_model=True).runs[0].data
    np.testing.assert_array_equal(before, after)
    assert after.std() < 0.4


def test_each_run_is_decompressed_once_for_all_stages(study, monkeypatch):
    opened = []
    monkeypatch.setattr(store, "open_image", lambda p: opened.append(p) or open_image(p))
    for run in (1, 2, 3):
        study.add_run(f"sub-01_task-t_run-{run}")
    roi = study.write(study.folder / "roi.nii.gz", (np.indices(SHAPE)[0] < 4).astype("u1"))
    assert (
        study.run("--atlas", study.add_atlas(), "--mask", roi, "--stages", "hrf", "connectome") == 0
    )
    assert len(opened) == len(set(opened)) == 3


def test_outputs_are_float32_with_nan_outside_and_the_true_tr(tmp_path):
    domain = Domain.from_mask(noise(1)[..., 0] > 1000, AFFINE)
    values = np.arange(3 * domain.size).reshape(3, -1)
    (name,) = write_output(
        Map({}, values, domain, suffix="bold", t_r=2.4), tmp_path, {"sub": "1"}, {}
    )
    image = nib.load(tmp_path / name)
    assert image.get_data_dtype() == np.float32
    assert image.header.get_zooms()[3] == pytest.approx(2.4)
    np.testing.assert_array_equal(image.get_fdata()[domain.parts[0].mask].T, values)
    assert np.isnan(read_maps([tmp_path / name])[0]).sum() == 3 * (np.prod(SHAPE) - domain.size)


def test_a_map_full_of_nan_is_never_written(tmp_path):
    domain = Domain.from_mask(np.ones(SHAPE), AFFINE)
    with pytest.raises(BadData, match="could not be estimated"):
        write_output(Map({}, np.full(domain.size, np.nan), domain), tmp_path, {"sub": "1"}, {})
    assert not list(tmp_path.iterdir())
