import numpy as np
import pandas as pd
import pytest

from bidsapp.cli.main import main
from bidsapp.methods.connectivity import PopulationShrinkage
from bidsapp.numerics import spd
from bidsapp.stages.covariance import METHODS
from tests.methods.connectivity.planted import draw
from tests.study import Study

NAMES = [f"r{index}" for index in range(8)]


def covariance(study, *flags):
    return main(study.arguments("--stages", "covariance", "--nprocs", 1, *flags, level="group"))


def read(study, pattern):
    (path,) = (study.out / "group").glob(f"{pattern}.tsv")
    return pd.read_csv(path, sep="\t")


def two_cliques(patient):
    precision = 1.2 * np.eye(8) - 0.2 * np.kron(np.eye(2), np.ones((4, 4)))
    precision[1, 6] = precision[6, 1] = -0.35 * patient
    return np.linalg.inv(precision)


@pytest.fixture
def subjects(study):
    rng = np.random.default_rng(0)
    series = [draw(rng, two_cliques(index % 2), 200) for index in range(13)]
    for index, values in enumerate(series):
        study.add_series(f"{index:02}", pd.DataFrame(values, columns=NAMES).assign(flat=0.0))
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{index:02}" for index in range(13)],
            "group": [None, *["patient", "control"] * 6],
            "age": rng.uniform(20, 60, 13),
        }
    )
    study.write(study.root / "participants.tsv", table[::-1])
    return series


def test_defaults_write_a_matrix_for_each_subject_and_find_the_cliques(study, subjects, capsys):
    study.add_series("short", pd.DataFrame(subjects[0][:12], columns=NAMES).assign(flat=0.0))
    assert covariance(study, "--no-reports") == 0
    assert "Excluded sub-short" in capsys.readouterr().err
    assert len(list(study.out.rglob("*_desc-posce_relmat.tsv"))) == 13
    table = read(study, "sub-03_*_relmat")
    expected = spd.unit_diagonal(PopulationShrinkage().fit_transform(subjects)[3])
    assert np.allclose(table.iloc[:8, :8], expected, atol=1e-5)
    assert table["flat"].isna().all()
    communities = read(study, "*communities_regions")["community"]
    assert pd.factorize(communities)[0].tolist() == [0] * 4 + [1] * 4 + [-1]
    halves = read(study, "*halves_scores").pivot(index="participant_id", columns="estimator")
    scores = read(study, "*estimators_scores").set_index("estimator")
    behind = halves["log_likelihood", scores.index[0]] - halves["log_likelihood", "ledoit-wolf"]
    assert scores["behind_best"]["posce"] < scores["behind_best"]["ledoit-wolf"]
    assert scores["behind_best"]["ledoit-wolf"] == pytest.approx(behind.mean(), abs=1e-6)
    assert scores["standard_error"]["ledoit-wolf"] == pytest.approx(behind.sem(), abs=1e-6)
    information = read(study, "*information_networks").query("network_1 != network_2")
    assert information["information"][1::2].mean() > information["information"][::2].mean()


def test_a_target_is_predicted_and_its_edge_is_found(study, subjects):
    flags = ["--covariance-analysis", "prediction", "edgewise", "debiased"]
    flags += ["--covariance-edges", "partial-correlation", "--covariance-folds", 3]
    flags += ["--covariance-permutations", 499, "--covariance-debiased-permutations", 59]
    assert covariance(study, "--target", "group", *flags) == 0
    for test, statistic in (("edgewise", "t"), ("debiased", "z")):
        top = read(study, f"*{test}_edges").nlargest(1, statistic).iloc[0]
        assert (top["region_1"], top["region_2"]) == ("r1", "r6")
        assert top["p_fwe"] <= 0.05
    assert read(study, "*prediction_scores")["balanced_accuracy"].item() > 0.8
    predictions = read(study, "*prediction_subjects")
    assert predictions["participant_id"].tolist() == [f"sub-{index:02}" for index in range(1, 13)]
    page = (study.out / "group.html").read_text()
    assert "patient − control" in page
    assert "Predicting group: balanced accuracy" in page
    assert "from 59 permutations of the subjects" in page


def test_each_estimator_predicts_and_workers_change_nothing(study, subjects):
    flags = ["--target", "group", "--covariates", "age", "--covariance-permutations", 99]
    flags += ["--covariance-method", "posce", "group-sparse", "pooled", "--covariance-folds", 2]
    tables = []
    for workers in (1, 2):
        study.out = study.folder / f"out{workers}"
        assert covariance(study, *flags, "--no-reports", "--nprocs", workers) == 0
        tables.append({k: v for k, v in study.results().items() if k.endswith(".tsv")})
    assert tables[0] == tables[1]
    scores = read(study, "*prediction_scores").set_index("estimator")["fitted_to"]
    assert scores.to_dict() == {"posce": "training subjects", "group-sparse": "all"}


def test_the_pooled_graph_has_no_edges_to_test(study, subjects):
    flags = ["--covariance-method", "pooled", "--covariance-edges", "tangent", "--target", "group"]
    assert covariance(study, *flags, "--no-reports") == 64


def test_every_estimator_is_written_and_compared(study, subjects):
    flags = [
        "--covariance-measure",
        "tangent",
        "precision",
        "--participant-label",
        "01",
        "02",
        "03",
    ]
    assert covariance(study, "--covariance-method", *METHODS, *flags, "--no-reports") == 0
    assert len(list(study.out.rglob("sub-*_relmat.tsv"))) == 3 * 2 * len(METHODS)
    scores = read(study, "*estimators_scores").set_index("estimator")
    assert set(scores.index) == set(METHODS)
    assert scores["density"]["pc-dag"] < scores["density"]["posce"] == 1
    assert scores["identification"]["pooled"] == 0


def test_a_saved_prior_serves_one_new_subject_by_region_name(study, subjects, tmp_path):
    assert covariance(study, "--no-reports") == 0
    (prior,) = study.out.rglob("*desc-prior_model.npz")
    other, series = Study(tmp_path / "other"), draw(np.random.default_rng(1), two_cliques(0), 60)
    frame = pd.DataFrame(series, columns=NAMES).assign(extra=np.arange(60.0))
    other.add_series("new", frame.iloc[:, ::-1])
    assert covariance(other, "--covariance-prior", prior, "--no-reports") == 0
    expected = spd.unit_diagonal(PopulationShrinkage().fit(subjects).transform([series])[0])
    table = read(other, "sub-new_*_relmat").iloc[::-1, ::-1]
    assert np.allclose(table.iloc[:8, :8], expected, atol=1e-5)
    assert table["extra"].isna().all()


def test_a_file_that_is_no_prior_is_refused(study, subjects, capsys):
    np.savez(study.folder / "other.npz", weights=np.ones(3))
    assert covariance(study, "--covariance-prior", study.folder / "other.npz", "--no-reports") == 65
    assert "other.npz is not" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags", [[], ["--target", "age"], ["--target", "group", "--covariates", "age"]]
)
def test_the_debiased_test_takes_two_groups_and_nothing_else(study, subjects, flags):
    assert covariance(study, "--covariance-analysis", "debiased", "--no-reports", *flags) == 64
