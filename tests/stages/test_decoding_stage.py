import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score

from bidsapp.cli.main import main
from bidsapp.engine import workers
from bidsapp.methods.decoding import cross_decode
from bidsapp.stages.decoding import METHODS
from bidsapp.stages.decoding import run as stage
from tests.io.test_surfaces import SIDE, save_gifti, save_mesh
from tests.methods.decoding import planted
from tests.study import MNI, SHAPE, noise

N_VOLUMES = 110
REGION = np.zeros(SHAPE, bool)
REGION[1:4, 1:4, 1:3] = True
STAGE = ("--stages", "decoding")


def trials(seed, names="ab", count=24, step=8.0):
    rng = np.random.default_rng(seed)
    table = {"onset": 6 + step * np.arange(count), "duration": 1.0}
    table |= {"trial_type": rng.permutation(np.resize(list(names), count))}
    return pd.DataFrame(table | {"rating": rng.normal(size=count).round(3)})


def response(events, amplitudes):
    lags = 2.0 * np.arange(N_VOLUMES)[:, None] - events["onset"].to_numpy()
    return (stats.gamma.pdf(lags, 6) - stats.gamma.pdf(lags, 16) / 6) @ amplitudes / 0.175


def add_runs(study, tables, amplitude=lambda events: 15 * (events["trial_type"] == "b")):
    for run, events in enumerate(tables, 1):
        data = noise(N_VOLUMES, run)
        data[REGION] += response(events, amplitude(events)).astype("f4")
        study.add_run(f"sub-01_task-t_run-{run}", data=data, events=events)


def table(study, suffix):
    (path,) = study.out.rglob(f"*desc-decoding_{suffix}.tsv")
    return pd.read_csv(path, sep="\t")


def summary(study):
    return table(study, "summary").iloc[0]


def recovery(study, pattern="stat-weight"):
    (path,) = study.out.rglob(f"*{pattern}_desc-decoding_statmap.nii.gz")
    return average_precision_score(REGION.ravel(), nib.load(path).get_fdata().ravel())


def test_defaults_decode_held_out_runs_and_report(study):
    add_runs(study, map(trials, range(3)))
    assert main(study.arguments(*STAGE, "--nprocs", 1)) == 0
    scores, rows = table(study, "scores"), table(study, "predictions")
    assert scores["held_out"].tolist() == ["run-1", "run-2", "run-3"]
    assert scores["balanced_accuracy"].min() > 0.85
    assert summary(study)[["chance", "p_value", "n_samples"]].tolist() == [0.5, 0.001, 72]
    confusion = table(study, "confusion").set_index("label")
    np.testing.assert_array_equal(confusion, pd.crosstab(rows["label"], rows["predicted"]))
    assert recovery(study, "contrast-bVsA_stat-weight") > 0.95
    page = (study.out / "sub-01.html").read_text()
    assert "The maps carry information" in page
    assert "labels were shuffled within runs" in page


@pytest.mark.parametrize("method", [name for name in METHODS if name != "frem"])
def test_every_method_finds_the_region(study, method):
    add_runs(study, map(trials, range(3)))
    assert study.run(*STAGE, "--decoding-method", method, "--decoding-permutations", 0) == 0
    assert summary(study)["score"] > 0.85
    assert np.isnan(summary(study)["p_value"])
    assert recovery(study) > 0.8


def test_workers_change_nothing(study, monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 3)
    add_runs(study, map(trials, range(2)))
    assert study.run(*STAGE) == 0
    serial, study.out = study.results(), study.folder / "threads"
    assert main(study.arguments(*STAGE, "--no-reports")) == 0
    assert study.results() == serial


def test_a_column_of_the_events_is_predicted(study, capsys):
    tables = [trials(seed) for seed in range(3)]
    tables[0].loc[3, "rating"] = np.nan
    add_runs(study, tables, lambda events: 10 * events["rating"].fillna(0))
    flags = (*STAGE, "--decoding-trial-target", "rating")
    assert study.run(*flags, "--decoding-stability") == 0
    assert summary(study)["n_samples"] == 71
    assert table(study, "scores")["r2"].min() > 0.6
    assert recovery(study) > 0.9
    assert recovery(study, "stat-frequency") > 0.9
    assert study.run(*flags, "--decoding-method", "logistic") == 64
    assert study.run(*STAGE, "--decoding-trial-target", "absent") == 65
    assert "no column 'absent'" in capsys.readouterr().err


def test_centring_removes_what_shifts_a_whole_run(study):
    shifts = iter([0, 30, 60])
    add_runs(study, map(trials, range(3)), lambda e: 15 * (e["trial_type"] == "b") + next(shifts))
    flags = (*STAGE, "--decoding-method", "ridge")
    assert study.run(*flags) == 0
    assert summary(study)["score"] < 0.8
    assert study.run(*flags, "--decoding-centre-runs") == 0
    assert summary(study)["score"] > 0.9
    add_runs(study, [trials(0, "a")], lambda events: events["duration"])
    assert study.run(*flags, "--decoding-centre-runs") == 64


def test_one_run_is_cut_into_parts_with_a_gap(study):
    add_runs(study, [trials(0, count=40, step=5)])
    assert study.run(*STAGE, "--decoding-method", "ridge") == 0
    assert table(study, "scores")["n_train"].tolist() == [28, 24, 24, 24, 28]
    assert summary(study)["p_value"] < 0.01


def test_runs_with_one_label_are_shuffled_whole_and_too_few_are_warned_of(study, capsys):
    add_runs(study, [trials(run, "ab"[run % 2]) for run in range(4)])
    assert study.run(*STAGE, "--decoding-method", "ridge") == 0
    assert summary(study)["p_value"] > 0.2
    assert "only about 4 ways to shuffle" in capsys.readouterr().err


def test_a_run_too_short_to_cut_is_refused(study, capsys):
    add_runs(study, [trials(0, count=10, step=3)])
    assert study.run(*STAGE) != 0
    assert "too little to cross-validate" in capsys.readouterr().err


def test_trials_in_blocks_are_joined_and_a_fixed_order_is_warned_of(study, capsys):
    blocks = trials(0, count=48, step=4).assign(trial_type=np.repeat(list("abab"), 12))
    add_runs(study, [blocks] * 3)
    assert study.run(*STAGE, "--decoding-method", "ridge") == 0
    assert table(study, "predictions")["duration"].tolist() == [45] * 12
    assert "same order" in capsys.readouterr().err


def test_conditions_are_chosen_and_one_of_a_single_run_is_left_out(study, capsys):
    add_runs(study, [trials(0, "abcd"), trials(1, "abc"), trials(2, "abc")])
    flags = (*STAGE, "--decoding-method", "ridge")
    assert study.run(*flags) == 0
    assert "Excluded d: seen in one run only" in capsys.readouterr().err
    assert table(study, "confusion")["label"].tolist() == ["a", "b", "c"]
    assert study.run(*flags, "--decoding-conditions", "a", "c") == 0
    assert summary(study)["p_value"] > 0.05
    assert len(list(study.out.rglob("*stat-weight*.nii.gz"))) == 1
    assert study.run(*flags, "--decoding-conditions", "a", "z") != 0
    assert "names z; there are a, b, c, d" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["gifti", "cifti"])
def test_surfaces_work_with_and_without_their_geometry(study, form, monkeypatch, capsys):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(study.folder / "cache"))
    patch, models = np.arange(2 * SIDE**2) < 2 * SIDE, nib.cifti2.BrainModelAxis
    left, right = (
        models.from_mask(np.ones(SIDE**2), f"cortex_{side}") for side in ("left", "right")
    )
    study.write(study.prep / "task-t_bold.json", {"RepetitionTime": 2})
    for run in (1, 2):
        name, events = f"sub-01_task-t_run-{run}", trials(run)
        study.write(study.path(f"{name}_events.tsv", raw=True), events)
        signal = np.outer(response(events, 15 * (events["trial_type"] == "b")), patch)
        data = (noise(N_VOLUMES, run, patch.shape).T + signal).astype("f4")
        for side, half in zip("LR", np.hsplit(data, 2), strict=True):
            path = study.path(f"{name}_hemi-{side}_space-fsLR_desc-denoised_bold.func.gii")
            path.parent.mkdir(parents=True, exist_ok=True)
            if form == "gifti":
                save_gifti(path, half.copy())
        if form == "cifti":
            image = nib.Cifti2Image(data, (nib.cifti2.SeriesAxis(0, 2, N_VOLUMES), left + right))
            image.to_filename(study.path(f"{name}_space-fsLR_desc-denoised_bold.dtseries.nii"))
    meshes = [save_mesh(study.folder / f"{side}.surf.gii") for side in ("lh", "rh")]
    for flags in [(), ("--mesh", *meshes), ("--mesh", *meshes, "--decoding-method", "tv-l1")]:
        assert study.run(*STAGE, *flags) == 0
        assert ("did not cluster" in capsys.readouterr().err) == (not flags)
        images = map(nib.load, sorted(study.out.rglob("*stat-weight*ii")))
        weights = np.r_[*(i.agg_data() if form == "gifti" else i.get_fdata()[0] for i in images)]
        assert average_precision_score(patch, weights) > 0.9
        assert summary(study)["score"] > 0.85
    assert study.run(*STAGE, "--decoding-method", "tv-l1") != 0
    assert "--mesh" in capsys.readouterr().err


@pytest.fixture
def group(study):
    """Twenty subjects: b raises the region, a raises it by the score, and age is the score."""
    rng = np.random.default_rng(0)
    score = rng.normal(size=20)
    for number, own in enumerate(score):
        for name, amplitude in [("a", own), ("b", 3)]:
            values = rng.normal(size=SHAPE) + amplitude * REGION
            study.add_map(f"{number:02}", values, f"task-t_{MNI}_contrast-{name}")
    people = {"participant_id": [f"sub-{number:02}" for number in range(20)], "score": score}
    people |= {"age": 40 + 9 * score + rng.normal(size=20), "side": np.where(score > 0, "hi", "lo")}
    study.write(study.root / "participants.tsv", pd.DataFrame(people)[::-1])
    return study


def test_contrasts_are_told_apart_in_held_out_subjects(group):
    assert group.run(*STAGE, "--decoding-max-folds", 4, level="group") == 0
    rows = table(group, "predictions")
    assert (rows.groupby("participant_id")["fold"].nunique() == 1).all()
    assert rows["fold"].max() == 4
    assert summary(group)["score"] > 0.9
    assert recovery(group) > 0.95


def test_traits_are_predicted_unless_a_covariate_explains_them(group):
    flags = (*STAGE, "--decoding-method", "ridge", "--target")
    assert group.run(*flags, "side", level="group") == 0
    assert summary(group)["score"] > 0.7
    assert group.run(*flags, "score", level="group") == 0
    assert summary(group)["p_value"] < 0.01
    flags = (*flags, "score", "--covariates", "age", "--nprocs", 1)
    assert main(group.arguments(*flags, level="group")) == 0
    assert summary(group)["p_value"] > 0.05
    assert "no evidence" in (group.out / "group.html").read_text()
    (sidecar,) = group.out.rglob("*desc-decoding_summary.json")
    assert json.loads(sidecar.read_text())["Covariates"] == ["age"]


@pytest.mark.slow
def test_haxby_is_decoded_and_labels_shuffled_within_runs_are_not(real_data, study, monkeypatch):
    seen = []

    def spy(decoder, *samples, **options):
        seen.extend([decoder.mask, *samples])
        return cross_decode(decoder, *samples, **options)

    monkeypatch.setattr(stage.decoding, "cross_decode", spy)
    study.root = real_data / "haxby"
    assert study.run(*STAGE) == 0
    assert table(study, "scores")["balanced_accuracy"].mean() >= 0.75
    (mask, X, y, runs), rng, everything = seen, np.random.default_rng(0), []
    for name in planted.CLASSIFIERS:
        model, options = planted.make(name, mask), {"n_permutations": 0}
        true = cross_decode(model, X, y, runs, **options).score
        shuffles = (rng.permuted(y.reshape(12, 8), axis=1).ravel() for _ in range(8))
        scores = [cross_decode(model, X, s, runs, max_folds=3, **options).score for s in shuffles]
        print(f"{name}: {true:.2f}; shuffled {np.mean(scores):.3f} ± {stats.sem(scores):.3f}")
        assert abs(np.mean(scores) - 1 / 8) < 3 * np.sqrt(7 / 64 / 96 / 8)
        everything += scores
    assert abs(np.mean(everything) - 1 / 8) < 3 * stats.sem(everything)
