import numpy as np
import pandas as pd
import pytest

from bidsapp.errors import BadData, MissingInput
from bidsapp.io.inputs import Kind
from tests.study import AFFINE, SHAPE, noise, notes_of

SLABS = np.indices(SHAPE)[0] + 1


def series_of(study, *atlas):
    return study.job("--atlas", *atlas).region_series()


def centred(series):
    return series - series.mean(axis=0)


@pytest.fixture
def data(study):
    data = noise() * np.linspace(0.5, 2, SHAPE[1], dtype="f4")[:, None, None]
    study.add_run(desc="denoised", data=data)
    return data


def test_labels_join_on_index_and_the_atlas_keeps_its_full_size(study, data):
    table = "Index\tname\n" + "".join(f"{i}\tr{i}é\n" for i in (60, 70, 10, 20, 0, 30, 50, 40))
    study.write(study.folder / "atlas-Slabs_dseg.tsv", "\ufeff" + table.replace("\n", " \r\n"))
    series = series_of(study, study.add_atlas(10 * SLABS, "atlas-Slabs_res-2_dseg"))
    assert series.atlas == "Slabs"
    assert series.regions["name"].tolist() == [f"r{i}é" for i in range(10, 80, 10)]
    np.testing.assert_allclose(series.runs[0][:, :6], centred(data.mean(axis=(1, 2)).T), atol=1e-3)
    assert series.present.tolist() == [True] * 6 + [False]


def test_regions_that_are_mostly_uncovered_or_constant_are_missing(study):
    data, mask = noise(), np.ones(SHAPE, "u1")
    mask[0, :4], data[1, :3], data[2] = 0, np.nan, 5
    study.add_run(desc="denoised", data=data, mask=mask)
    beyond_view = np.pad(SLABS, [(0, 2), (0, 0), (0, 0)], mode="edge")
    series = series_of(study, study.add_atlas(beyond_view))
    np.testing.assert_allclose(series.regions["coverage"], [3 / 7, 4 / 7, 0, 1, 1, 1 / 3])
    assert series.present.tolist() == [False, True, False, True, True, False]
    np.testing.assert_allclose(
        series.runs[0][:, 1], centred(data[1, 3:].mean(axis=(0, 1))), atol=1e-3
    )


def test_an_atlas_in_another_orientation_gives_the_same_series(study, data):
    flipped = AFFINE @ np.array([[-1, 0, 0, 5], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    other = series_of(study, study.add_atlas(SLABS[::-1], "flipped", flipped))
    np.testing.assert_allclose(other.runs[0], series_of(study, study.add_atlas()).runs[0])


def test_overlapping_maps_are_fitted_jointly(study):
    rng = np.random.default_rng(0)
    maps, signals = rng.uniform(size=(*SHAPE, 3)), centred(rng.normal(size=(80, 3)))
    study.add_run(desc="denoised", data=(1000 + maps @ signals.T).astype("f4"))
    study.write(study.folder / "soft.tsv", "index\tname\n1\ta\n2\tb\n3\tc\n")
    series = series_of(study, study.add_atlas(maps, "soft"))
    np.testing.assert_allclose(series.runs[0], signals, atol=1e-3)
    assert series.regions["name"].tolist() == ["a", "b", "c"]


def test_faulty_atlases_are_refused(study, data):
    with pytest.raises(BadData, match="does not convert between spaces"):
        series_of(study, study.add_atlas(name="tpl-MNI152NLin6Asym_atlas-Slabs_dseg"))
    with pytest.raises(BadData, match="fractions"):
        series_of(study, study.add_atlas(SLABS / 4))
    study.write(study.folder / "atlas-Slabs_dseg.tsv", "index\tname\n1\ta\n")
    with pytest.raises(BadData, match="no row for the labels 2, 3"):
        series_of(study, study.add_atlas())
    study.write(study.folder / "atlas-Slabs_dseg.tsv", "index\tname\tnetwork\n1\ta\tV\n2\tb\tv\n")
    with pytest.raises(BadData, match="Spell each group in one way"):
        series_of(study, study.add_atlas())
    with pytest.raises(MissingInput, match="Schaefer100"):
        series_of(study, "Schafer")


def test_schaefer_comes_from_the_templateflow_cache(study, data, monkeypatch):
    import requests

    def offline(*_, **__):
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "get", offline)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(cache := study.folder / "cache"))
    folder, template = cache / "tpl-MNI152NLin2009cAsym", "tpl-MNI152NLin2009cAsym"
    ending = "atlas-Schaefer2018_desc-100Parcels7Networks_dseg"
    image = study.write(folder / f"{template}_res-02_{ending}.nii.gz", "")
    with pytest.raises(MissingInput, match=r"Schaefer100 .*TEMPLATEFLOW_HOME"):
        series_of(study, "schaefer100")
    study.write(image, SLABS.astype("f4"))
    names = [f"7Networks_LH_{network}_1" for network in ("A", "B", "C", "D", "E", "F")]
    study.write(
        folder / f"{template}_{ending}.tsv", pd.DataFrame({"index": range(1, 7), "name": names})
    )
    assert series_of(study, "Schaefer100").regions["network"].tolist() == list("ABCDEF")


def test_default_spheres_agree_with_nilearn(study):
    from nilearn.maskers import NiftiSpheresMasker

    affine = np.array([[3.0, 0, 0, -30], [0, 3, 0, -90], [0, 0, 3, 0], [0, 0, 0, 1]])
    path = study.add_run(desc="denoised", data=noise(30, shape=(20, 20, 15)), affine=affine)
    series = study.job().region_series()
    assert len(series.regions) == 300
    whole = series.regions[series.regions["coverage"] == 1]
    assert len(whole) > 5
    theirs = NiftiSpheresMasker(
        whole[["x", "y", "z"]].to_numpy(), 5, allow_overlap=True, standardize=None
    )
    np.testing.assert_allclose(
        series.runs[0][:, whole.index], centred(theirs.fit_transform(path)), atol=1e-2
    )


def frame(seed, missing=()):
    values = np.random.default_rng(seed).normal(size=(30, 20))
    values[:, list(missing)] = np.nan
    return pd.DataFrame(values, columns=[f"r{i}" for i in range(20)])


def test_a_group_drops_rare_gaps_and_excludes_who_has_many(study):
    study.add_series("1", frame(1))
    study.add_series("2", frame(2).assign(r3=0.0).iloc[:, ::-1])
    study.add_series("3", frame(3, missing=range(5, 12)))
    study.add_series("4", frame(4))
    job = study.job(kind=Kind.SERIES, level="group")
    group = job.group_series()
    assert group.subjects == ["1", "2", "4"]
    assert np.flatnonzero(~group.present).tolist() == [3]
    np.testing.assert_allclose(group.runs[1][0], frame(2).drop(columns="r3"))
    assert "Excluded sub-3" in notes_of(job) and "regions r3" in notes_of(job)


def test_series_with_scattered_gaps_or_no_header_are_refused(study):
    (table := frame(0)).iloc[4, 2] = np.nan
    path = study.add_series("1", table)
    with pytest.raises(BadData, match="column 'r2'"):
        study.job(kind=Kind.SERIES).region_series()
    np.savetxt(path, frame(0), delimiter="\t")
    with pytest.raises(BadData, match="must name the regions"):
        study.job(kind=Kind.SERIES).region_series()
