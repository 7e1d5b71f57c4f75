import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

from bidsapp.cli.main import main
from bidsapp.simulate import simulate_dataset
from bidsapp.stages.srm.aligned import Aligned
from tests.benchmarks.alignment_scenarios import shared_courses
from tests.study import MNI, SHAPE, confounds_table, noise

SUBJECTS = ("01", "02", "03")
COURSES = shared_courses(170, 3, np.random.default_rng(0))
WORSE = "is lower after alignment than without it"


def maps_of(subject):
    """Only the first half of the box responds."""
    maps = np.random.default_rng(int(subject)).normal(size=(*SHAPE, 3))
    maps[3:] = 0
    return maps


def add_run(study, subject, name, courses, space=MNI, t_r=2.0, events=None, maps=None):
    noise = np.random.default_rng([int(subject), *name.encode()]).normal(
        size=(*SHAPE, len(courses))
    )
    data = ((maps_of(subject) if maps is None else maps) @ courses.T + noise).astype("f4")
    parts = {"data": data, "sidecar": {"RepetitionTime": t_r}, "events": events, "confounds": None}
    study.add_run(f"sub-{subject}_{name}", space, "denoised", **parts)


def add_film(study, subjects=SUBJECTS, task="film", **changes):
    for subject in subjects:
        for run in (1, 2):
            add_run(
                study, subject, f"task-{task}_run-{run}", COURSES[80 * run - 80 :][:80], **changes
            )


def add_trials(study, maps=None):
    """Three conditions, in an order of each run's own."""
    for number, subject in enumerate(SUBJECTS):
        for run in (1, 2):
            order = np.random.default_rng([number, run]).permutation(12) % 3
            courses, starts = np.zeros((100, 3)), 2 + 8 * np.arange(12)
            for lag, height in enumerate([0, 0.5, 2, 2, 1, 0.3]):
                courses[starts + lag, order] = height
            events = pd.DataFrame({"onset": 2 * starts, "duration": 1, "trial_type": order})
            add_run(study, subject, f"task-objects_run-{run}", courses, events=events, maps=maps)


def srm(study, *flags):
    return study.run("--stages", "srm", *flags, level="group")


def path(study, pattern):
    (found,) = (study.out / "group").glob(pattern)
    return found


def table(study, name="srm_scores"):
    return pd.read_csv(path(study, f"*desc-{name}.tsv"), sep="\t")


def image(study, pattern):
    return nib.load(path(study, f"{pattern}.nii.gz")).get_fdata()


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def test_every_use_of_the_model_and_its_report(study):
    add_film(study)
    add_trials(study)
    source = study.write(study.folder / "sub-01_map.nii.gz", maps_of("01")[..., 0].astype("f4"))
    flags = ["--stages", "srm", "--nprocs", 1, "--task-label", "film", "--srm-components", 3]
    flags += ["--srm-denoise", "--srm-split", "--srm-transfer", source, "--srm-searchlight"]
    flags += ["--srm-searchlight-radius", 3, "--srm-decode-task", "objects"]
    assert (
        main(study.arguments(*flags, "--srm-project-task", "objects", "film", level="group")) == 0
    )

    scores = table(study)
    assert scores["participant_id"].tolist() == ["sub-01", "sub-02", "sub-03"]
    assert scores[["matching_accuracy", "new_subject_accuracy"]].min(axis=None) > 0.9
    assert scores["anatomy_accuracy"].mean() < 0.5
    decoding = table(study, "srmDecoding_scores")
    assert decoding["balanced_accuracy"].min() > 0.9 > 0.7 > decoding["anatomy_accuracy"].mean()

    signal = maps_of("02") @ (COURSES[80:160] - COURSES[80:160].mean(axis=0)).T
    denoised, shared, individual = (
        image(study, f"sub-02_task-film_run-2_*srm{name}_bold")
        for name in ("Denoised", "Shared", "Individual")
    )
    assert np.std(denoised - signal) < 0.35
    assert np.std(shared - signal) < 0.35
    assert individual.std() == pytest.approx(1, abs=0.05)
    assert correlation(image(study, "sub-03_*Transfer_statmap"), maps_of("03")[..., 0]) > 0.8
    projected = [
        pd.read_csv(path(study, f"sub-{s}_task-film_run-1_*_response.tsv"), sep="\t")
        for s in SUBJECTS
    ]
    assert correlation(*projected[:2]) > 0.9
    assert len(list(study.out.rglob("*task-objects*Projected_response.tsv"))) == 6
    accuracy = image(study, "*Searchlight_statmap")
    assert accuracy[:2].mean() > 0.5 > 0.05 > accuracy[4:].mean()
    report = (study.out / "group.html").read_text()
    assert all(text in report for text in ("Searchlights", "task-objects", "Chen PH"))
    assert WORSE not in report


def test_the_report_warns_when_anatomy_beats_alignment(study):
    """The conditions drive the same voxels in everyone, and the film drives none of those."""
    add_film(study)
    maps = np.random.default_rng(0).normal(size=(*SHAPE, 3))
    maps[:3] = 0
    add_trials(study, maps=maps / 2)
    flags = ["--stages", "srm", "--nprocs", 1, "--task-label", "film", "--srm-components", 3]
    assert main(study.arguments(*flags, "--srm-decode-task", "objects", level="group")) == 0
    decoding = table(study, "srmDecoding_scores")
    assert decoding["anatomy_accuracy"].min() > 0.9 > decoding["balanced_accuracy"].max()
    report = (study.out / "group.html").read_text()
    assert f"Balanced accuracy {WORSE}" in report
    assert f"Segment matching {WORSE}" not in report


def test_by_default_only_time_locked_tasks_are_aligned(study, capsys):
    add_film(study)
    add_film(study, task="rest")
    add_trials(study)
    assert study.run(level="group") == 0
    assert path(study, "*_scores.tsv").name.startswith("task-film")
    assert json.loads(path(study, "*srm_response.json").read_text())["Components"] in (5, 10)
    log = " ".join("".join(capsys.readouterr()).split())
    assert "rest is not time-locked" in log
    assert "--srm-align-by condition" in log


def test_stimuli_in_different_orders_align_by_condition(study):
    add_trials(study)
    assert srm(study, "--srm-align-by", "condition") == 0
    assert table(study, "srmConditions_scores")["balanced_accuracy"].min() > 0.9


@pytest.mark.parametrize("method", ["deterministic", "robust", "kernel", "semisupervised"])
def test_every_method_aligns_and_decodes(study, method):
    add_film(study)
    add_trials(study)
    flags = ["--srm-method", method, "--srm-components", 3, "--srm-iterations", 3]
    assert srm(study, *flags, "--task-label", "film", "--srm-decode-task", "objects") == 0
    assert table(study)["matching_accuracy"].min() > 0.9
    assert table(study, "srmDecoding_scores")["balanced_accuracy"].min() > 0.9


def test_a_newcomer_in_native_space_joins_a_saved_model(study):
    add_film(study, (*SUBJECTS, "04"), space="space-T1w")
    assert srm(study, "--participant-label", *SUBJECTS) == 0
    assert table(study)["anatomy_accuracy"].isna().all()
    saved, response = path(study, "*_model.npz"), table(study, "srm_response")
    study.out = study.folder / "later"
    assert srm(study, "--participant-label", "04", "--srm-model", saved) == 0
    assert table(study)["matching_accuracy"].item() > 0.9
    pd.testing.assert_frame_equal(table(study, "srm_response"), response)


def test_target_groups_are_classified(study):
    rng, subjects = np.random.default_rng(1), [f"0{number}" for number in range(1, 9)]
    own = {group: np.c_[COURSES[:80, :2], 0.5 * rng.normal(size=80)] for group in "ab"}
    groups = list("abbabaab")
    for subject, group in zip(subjects, groups, strict=True):
        add_run(study, subject, "task-film", own[group])
    rows = pd.DataFrame({"participant_id": [f"sub-{s}" for s in subjects], "story": groups})
    study.write(study.root / "participants.tsv", rows[::-1])
    flags = ["--target", "story", "--srm-shared-components", 2, "--srm-components", 2]
    assert srm(study, *flags) == 0
    assert table(study, "srmGroups_scores")["predicted"].tolist() == groups


@pytest.mark.parametrize("side", ["start", "end"])
def test_a_longer_run_is_an_error_until_it_is_trimmed(study, capsys, side):
    add_film(study)
    add_run(study, "02", "task-film_run-2", COURSES[70:160] if side == "start" else COURSES[80:])
    assert srm(study) == 65
    assert "sub-02" in (log := capsys.readouterr().err)
    assert "--srm-trim" in log
    assert srm(study, "--srm-trim", side, "--srm-components", 3) == 0
    assert table(study)["matching_accuracy"].min() > 0.9


@pytest.mark.parametrize(("remedy", "sizes"), [("drop-run", (4, 80)), ("drop-subject", (3, 160))])
def test_a_missing_run_is_an_error_until_something_is_dropped(study, capsys, remedy, sizes):
    add_film(study)
    add_run(study, "04", "task-film_run-2", COURSES[80:160])
    assert srm(study) == 65
    assert "sub-04 lacks run-1" in capsys.readouterr().err
    assert srm(study, "--srm-missing", remedy, "--srm-components", 3) == 0
    assert (len(table(study)), len(table(study, "srm_response"))) == sizes
    assert table(study)["matching_accuracy"].min() > 0.9


def test_another_repetition_time_is_refused(study, capsys):
    add_film(study)
    add_film(study, ["04"], t_r=2.5)
    assert srm(study) == 65
    assert "repetition time of 2.5 s" in capsys.readouterr().err


def test_a_subject_who_is_out_of_step_is_named(study, capsys):
    add_film(study)
    for run in (1, 2):
        add_run(study, "04", f"task-film_run-{run}", COURSES[80 * run - 70 :][:80])
    assert srm(study, "--srm-components", 3) == 0
    assert "no better than chance for sub-04" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--srm-method", "kernel", "--srm-denoise"], 64),
        (["--srm-method", "semisupervised"], 64),
        (["--srm-decode-task", "absent"], 65),
    ],
)
def test_impossible_requests_are_refused(study, flags, code):
    add_film(study)
    assert srm(study, *flags) == code


def test_workers_change_nothing(study):
    add_film(study)
    found = []
    for count in (1, 2):
        study.out = study.folder / f"out{count}"
        assert srm(study, "--nprocs", count) == 0
        found.append({k: v for k, v in study.results().items() if k.endswith((".tsv", ".nii.gz"))})
    assert found[0] == found[1] != {}


@pytest.mark.slow
def test_a_scheduler_gives_the_serial_result(study):
    add_film(study)
    add_trials(study)
    flags = ["--task-label", "film", "--srm-decode-task", "objects", "--srm-denoise"]
    flags += ["--srm-searchlight"]
    assert srm(study, *flags) == 0
    serial, study.out = study.results(), study.folder / "remote"
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        assert srm(study, *flags, "--scheduler", cluster.scheduler_address) == 0
        assert cluster.scheduler.n_tasks > 10 * len(SUBJECTS)
    remote = study.results()
    outputs = [name for name in serial if name.endswith((".tsv", ".nii.gz"))]
    assert remote.keys() == serial.keys()
    assert any("Searchlight" in name for name in outputs)
    assert [name for name in outputs if remote[name] != serial[name]] == []


def test_no_subject_s_maps_stay_in_memory(study, monkeypatch):
    add_film(study)
    held, subject_maps = [], Aligned.subject_maps

    def watched(self):
        held.extend(self.model.projections_.items + self.model.maps_.items)
        return subject_maps(self)

    monkeypatch.setattr(Aligned, "subject_maps", watched)
    assert srm(study, "--srm-components", 3) == 0
    assert len(held) == 2 * len(SUBJECTS)
    assert not any(isinstance(each, np.ndarray) for each in held)


@pytest.mark.parametrize(("form", "ending"), [("surface", ".func.gii"), ("cifti", ".dscalar.nii")])
def test_surfaces_and_grayordinates(study, form, ending):
    study.root = simulate_dataset(
        study.folder / form, n_subjects=3, voxel_size=20, n_volumes=100, tasks=["film"], form=form
    )
    assert srm(study, "--srm-components", 10) == 0
    scores = table(study).mean(numeric_only=True)
    assert scores["matching_accuracy"] > max(5 * scores["chance"], scores["anatomy_accuracy"])
    assert list(study.out.rglob(f"sub-01*desc-srm_components{ending}"))


@pytest.mark.slow
def test_sherlock_matches_several_times_as_often_as_anatomy(real_data, study):
    study.root = real_data / "sherlock"
    assert study.run(level="group") == 0
    scores = table(study).mean(numeric_only=True)
    assert scores["new_subject_accuracy"] > 5 * scores["anatomy_accuracy"] > 5 * scores["chance"]


def test_volumes_censored_in_everyone_do_not_make_noise_match(study, capsys):
    for subject in range(6):
        confounds = confounds_table(240, subject)
        confounds.loc[np.arange(240) % 30 < 8, "framewise_displacement"] = 2
        data = noise(240, subject)
        study.add_run(f"sub-{subject}_task-film", data=data, events=None, confounds=confounds)
    assert srm(study, "--confounds", "none", "--fd-threshold", 1, "--srm-components", 10) == 0
    assert "skips the 64 volumes" in capsys.readouterr().out
    scores = table(study).mean(numeric_only=True)
    assert scores["matching_accuracy"] < 1.5 * scores["chance"]
    assert len(table(study, "srm_response")) == 240
