import numpy as np
import pytest

from bidsapp.errors import BadData, Excluded, MissingInput, UsageError
from tests.study import MOTION, confounds_table, noise, notes_of


def only_run(study, *flags, task_model=False):
    (run,) = study.job(*flags).bold(task_model=task_model).runs
    return run


def with_movement(*volumes):
    table = confounds_table()
    table.loc[list(volumes), "framewise_displacement"] = 0.8
    return table


def with_compcor(study, masks):
    table = confounds_table()
    table[list(masks)] = np.random.default_rng(0).normal(size=(80, len(masks)))
    described = {name: {"Mask": mask, "Retained": True} for name, mask in masks.items()}
    study.write(study.path("sub-01_task-t_desc-confounds_timeseries.json"), described)
    return table


@pytest.mark.parametrize("preset", ["simple", "scrubbing", "compcor"])
def test_presets_mean_what_they_do_in_nilearn(study, preset):
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    table = with_compcor(study, {"a_comp_cor_00": "combined", "w_comp_cor_00": "WM"})
    table.loc[[3, 40, 44, 60], "framewise_displacement"] = 0.8
    table.loc[20, "std_dvars"] = 2
    theirs, kept = load_confounds_strategy(str(study.add_run(confounds=table)), preset)
    run = only_run(study, "--confounds", preset)
    assert {*run.model.confounds, "cosine00"} == set(theirs.columns)
    np.testing.assert_array_equal(np.flatnonzero(run.keep), np.arange(80) if kept is None else kept)
    design = np.c_[theirs, np.ones(80)][run.keep]
    data = run.data[run.keep]
    expected = data - design @ np.linalg.lstsq(design, data)[0]
    np.testing.assert_allclose(run.cleaned()[run.keep], expected, atol=1e-4)


def test_defaults_depend_on_the_model_and_columns_add_to_presets(study):
    study.add_run()
    assert list(only_run(study, task_model=True).model.confounds) == MOTION
    assert len(only_run(study).model.confounds) == 26
    run = only_run(study, "--confounds", "motion", "csf", "--global-signal")
    assert list(run.model.confounds) == [*MOTION, "csf", "global_signal"]


def test_compcor_before_version_21_is_told_apart_by_its_sidecar(study):
    table = with_compcor(study, {"a_comp_cor_00": "CSF", "a_comp_cor_01": "combined"})
    study.add_run(confounds=table)
    run = only_run(study, "--confounds", "compcor")
    assert [name for name in run.model.confounds if "comp" in name] == ["a_comp_cor_01"]
    assert run.model.basis.shape[1] == 1 + 1 + 24 + 1
    with pytest.raises(UsageError, match="own cosines"):
        only_run(study, "--confounds", "compcor", "--high-pass", 0.01)


def test_flagged_and_dummy_volumes_are_censored_and_the_clock_is_kept(study):
    study.add_run(confounds=confounds_table().assign(non_steady_state_outlier00=np.eye(80)[0]))
    assert np.flatnonzero(~only_run(study, "--confounds", "none").keep).tolist() == [0]
    run = only_run(study, "--dummy-scans", 3)
    assert np.flatnonzero(~run.keep).tolist() == [0, 1, 2]
    assert len(run.data) == 80
    assert run.events["onset"][0] == 6


def test_scrubbing_thresholds_can_be_set(study):
    study.add_run(confounds=with_movement(30))
    assert only_run(study, "--confounds", "scrubbing", "--fd-threshold", 0.9).keep.all()
    assert np.flatnonzero(~only_run(study, "--fd-threshold", 0.7).keep).tolist() == [30]


def test_changing_a_censored_volume_changes_nothing(study):
    flags = [
        "--confounds",
        "motion",
        "--fd-threshold",
        0.5,
        "--low-pass",
        0.15,
        "--smoothing-fwhm",
        4,
    ]
    data, table = noise(), with_movement(30, 50)
    study.add_run(data=data, confounds=table)
    before = only_run(study, *flags).cleaned()
    data[..., 30], data[..., 50], table.loc[30, "trans_x"] = np.nan, 1e9, 1e6
    study.add_run(data=data, confounds=table)
    np.testing.assert_array_equal(only_run(study, *flags).cleaned(), before)


def test_filters_and_confounds_are_removed_jointly(study):
    times = 2.0 * (np.arange(200) + 0.5)
    slow, wanted, fast = (np.cos(2 * np.pi * hz * times) for hz in (0.005, 0.05, 0.2))
    table = confounds_table(200)
    series = 1000 + 10 * (slow + wanted + fast + table["trans_x"].to_numpy())
    study.add_run(data=np.tile(series, (2, 2, 2, 1)).astype("f4"), confounds=table)
    flags = ["--confounds", "trans_x", "--high-pass", 0.01, "--low-pass", 0.1]
    cleaned = only_run(study, *flags).cleaned()[:, 0]
    assert np.corrcoef(cleaned, wanted)[0, 1] > 0.97
    np.testing.assert_allclose(cleaned @ np.c_[slow, fast, table["trans_x"]], 0, atol=1e-3)
    assert only_run(study, *flags, task_model=True).cleaned()[:, 0] @ fast > 50


def test_without_a_table_drifts_are_still_removed(study):
    drift = 50 * np.cos(2 * np.pi * (np.arange(80) + 0.5) / 80)
    study.add_run(data=noise() + drift.astype("f4"), confounds=None)
    assert only_run(study, "--confounds", "none").cleaned().std() < 1.05
    with pytest.raises(MissingInput, match="--confounds none"):
        only_run(study)


def test_denoised_runs_are_not_cleaned_again(study):
    study.add_run(desc="denoised", data=(data := noise() - 1000), confounds=None)
    expected = (data - data.mean(axis=-1, keepdims=True)).reshape(-1, 80).T
    np.testing.assert_allclose(only_run(study).cleaned(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda table: table.drop(columns="csf"), "no column 'csf'.*--confounds none"),
        (
            lambda table: table.assign(rot_y=table["rot_y"].mask(table.index == 7)),
            "'rot_y': line 9",
        ),
        (lambda table: table.assign(csf=table["csf"].shift()), "'csf': line 2"),
        (lambda table: table[:-1], "79 rows.*80 volumes"),
    ],
)
def test_a_faulty_table_is_named_with_its_column(study, damage, message):
    study.add_run(confounds=damage(confounds_table()))
    with pytest.raises(BadData, match=f"confounds_timeseries.tsv.*{message}"):
        only_run(study)


def test_runs_with_too_little_left_are_excluded_and_the_rest_go_on(study):
    study.add_run("sub-01_task-t_run-1")
    study.add_run("sub-01_task-t_run-2", confounds=with_movement(*range(10, 80)))
    study.add_run("sub-01_task-t_run-3", confounds=with_movement(*range(40, 80)))
    job = study.job("--confounds", "scrubbing")
    assert [run.entities["run"] for run in job.bold(task_model=False).runs] == ["1"]
    assert "20 s of data are left" in notes_of(job)
    assert "6 degrees of freedom are left" in notes_of(job)
    first = next(iter(job.journal.quality.values()))
    assert (first["volumes_kept"], first["regressors"], first["degrees_of_freedom"]) == (80, 34, 46)
    assert first["mean_framewise_displacement"] == pytest.approx(0.1)
    with pytest.raises(Excluded):
        study.job("--min-seconds", 999).bold(task_model=False)
