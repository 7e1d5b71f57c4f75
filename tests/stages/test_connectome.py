import json

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import ledoit_wolf

from bidsapp.cli.main import main
from bidsapp.simulate import simulate_dataset
from tests.methods.connectivity.planted import draw, ring_precision, support, zscore

NAMES = [f"r{index}" for index in range(8)]


def connectome(study, *flags):
    return main(study.arguments("--stages", "connectome", "--nprocs", 1, *flags))


def matrix(study, pattern):
    (path,) = study.out.rglob(f"*{pattern}_relmat.tsv")
    return pd.read_csv(path, sep="\t"), json.loads(path.with_suffix(".json").read_text())


@pytest.fixture
def series(study):
    values = 3 * draw(np.random.default_rng(0), np.linalg.inv(ring_precision(8)), 200)
    study.add_series("01", pd.DataFrame(values, columns=NAMES).assign(flat=1.0))
    return values


def test_defaults_write_full_size_ledoit_wolf_matrices_and_a_report(study, series):
    assert connectome(study) == 0
    table, sidecar = matrix(study, "meas-correlation_desc-ledoitWolf")
    assert table.columns.tolist() == [*NAMES, "flat"]
    assert table["flat"].isna().all()
    assert table.iloc[8].isna().all()
    expected, shrinkage = ledoit_wolf(zscore(series))
    assert np.allclose(table.iloc[:8, :8], expected, atol=1e-6)
    assert sidecar["Shrinkage"] == pytest.approx(shrinkage, abs=1e-6)
    assert "Partial correlation, ledoit-wolf" in (study.out / "sub-01.html").read_text()


def test_every_estimator_finds_the_ring_and_keeps_the_units(study, series):
    fibres = pd.DataFrame(50.0 * support(ring_precision(8)), columns=NAMES)
    shuffled = [3, 0, 6, 1, 7, 2, 5, 4]
    study.write(study.folder / "dwi" / "sub-01_relmat.tsv", fibres.iloc[shuffled, shuffled])
    flags = ["--connectome-method", "pearson", "graphical-lasso", "anatomical-lasso", "pc-dag"]
    flags += ["--connectome-measure", "covariance", "precision", "--no-reports"]
    assert connectome(study, *flags, "--connectome-structural", study.folder / "dwi") == 0
    ring, densities = support(ring_precision(8)), {}
    for label in ("pearson", "graphicalLasso", "anatomicalLasso", "pcDag"):
        table, sidecar = matrix(study, f"meas-precision_desc-{label}")
        precision, densities[label] = table.to_numpy()[:8, :8], sidecar["Density"]
        assert (precision[ring] < 0).all()
        assert sidecar["Density"] == support(precision).sum() / 56
        covariance = matrix(study, f"meas-covariance_desc-{label}")[0].to_numpy()[:8, :8]
        assert np.allclose(covariance @ precision, np.eye(8), atol=1e-5)
        assert np.allclose(covariance.diagonal(), series.var(axis=0), rtol=0.1)
    assert densities["anatomicalLasso"] < densities["graphicalLasso"] < densities["pearson"]


def test_a_singular_sample_has_no_partial_correlation(study, capsys):
    study.add_series(
        "01", pd.DataFrame(np.random.default_rng(0).normal(size=(10, 12))).add_prefix("r")
    )
    assert connectome(study, "--connectome-method", "pearson", "--no-reports") == 0
    assert "singular" in capsys.readouterr().err
    assert len(list(study.out.rglob("*relmat.tsv"))) == 1


def test_images_give_series_and_matrices(study):
    study.add_run()
    assert (
        connectome(study, "--atlas", study.add_atlas(), "--confounds", "motion", "--no-reports")
        == 0
    )
    series = pd.read_csv(next(study.out.rglob("*stat-mean_timeseries.tsv")), sep="\t").to_numpy()
    found = matrix(study, "meas-correlation_desc-ledoitWolf")[0]
    assert np.allclose(found, ledoit_wolf(zscore(series))[0], atol=1e-5)


@pytest.mark.parametrize("form", ["volume", "surface", "cifti"])
def test_both_levels_find_the_planted_networks_in_every_format(tmp_path, form):
    root = simulate_dataset(
        tmp_path / "in", n_subjects=2, voxel_size=8, n_volumes=80, tasks=["rest"], form=form
    )
    for level, stage in (("participant", "connectome"), ("group", "covariance")):
        flags = ["--stages", stage, "--confounds", "motion", "--nprocs", "1", "--no-reports"]
        assert main([str(root), str(tmp_path / "out"), level, *flags]) == 0
    networks = np.load(root / "sourcedata/truth/population.npz")["networks"]
    within = (networks[:, None] == networks) & ~np.eye(300, dtype=bool)
    paths = list((tmp_path / "out").rglob("sub-01*meas-correlation*.tsv"))
    assert len(paths) == 2
    for path in paths:
        found = pd.read_csv(path, sep="\t").to_numpy()
        assert np.nanmean(found[within]) > np.nanmean(found[networks[:, None] != networks]) + 0.1


@pytest.mark.parametrize(
    ("fibres", "message"),
    [
        (pd.DataFrame(np.ones((3, 8)), columns=NAMES), "must be square"),
        (pd.DataFrame(np.ones((7, 7)), columns=NAMES[:7]), "'r7'"),
        (pd.DataFrame(-np.ones((8, 8)), columns=NAMES), "none negative"),
    ],
)
def test_bad_fibre_counts_are_named(study, series, capsys, fibres, message):
    path = study.write(study.folder / "fibres.tsv", fibres)
    flags = ["--connectome-method", "anatomical-lasso", "--connectome-structural", path]
    assert connectome(study, *flags, "--no-reports") == 65
    assert message in capsys.readouterr().err


def test_the_anatomical_lasso_needs_fibres(study, series):
    assert connectome(study, "--connectome-method", "anatomical-lasso", "--no-reports") == 64
