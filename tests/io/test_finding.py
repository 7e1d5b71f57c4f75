import shutil

import pytest

from bidsapp.engine.catalogue import find_inputs
from bidsapp.engine.plan import plan
from bidsapp.errors import BadData, MissingInput, NothingSelected, UsageError
from tests.study import EVENTS, MNI


def jobs(study, *flags, stage="hrf"):
    request = study.request("--stages", stage, *flags)
    return [job for unit in plan(request, find_inputs(request)) for job in unit.jobs.values()]


def test_each_run_has_the_tr_of_its_own_sidecar(study):
    study.write(study.root / "task-t_bold.json", {"RepetitionTime": 3})
    study.add_run("sub-01_task-t", sidecar={"RepetitionTime": 2.4})
    study.add_run("sub-02_task-t", sidecar=None)
    study.add_run("sub-03_task-t", sidecar={})
    study.write(study.path("sub-03_task-t_bold.json", raw=True), {"RepetitionTime": 0.8})
    assert [item.t_r for item in study.inputs()] == [2.4, 3, 0.8]


@pytest.mark.parametrize("sidecar", [None, {"RepetitionTime": 2000}, {"RepetitionTime": "2"}, "{"])
def test_a_missing_or_absurd_tr_is_refused(study, sidecar):
    study.add_run(sidecar=sidecar)
    assert isinstance(study.inputs()[0].problem, BadData)


@pytest.mark.parametrize(
    ("sidecar", "start"),
    [
        ({}, 0.9),
        ({"StartTime": 0.2}, 0.2),
        ({"StartTime": 0}, 0),
        ({"SliceTimingCorrected": False}, 0),
    ],
)
def test_start_time_is_given_or_assumed_aloud(study, sidecar, start):
    study.write(study.root / "task-t_bold.json", {"RepetitionTime": 2, "SliceTiming": [0, 1.8, 1]})
    study.add_run(sidecar=sidecar)
    (item,) = study.inputs()
    assert item.start_time == start
    assert any("assumed" in note for note in item.notes) == (not sidecar)


def test_events_are_inherited_per_run_whatever_the_padding(study):
    for run in (1, 2, 10):
        study.add_run(f"sub-01_ses-a_task-t_run-{run}", events=None)
    expected = [
        study.write(study.path("sub-01_ses-a_task-t_run-01_events.tsv", raw=True), EVENTS),
        study.write(study.root / "task-t_events.tsv", EVENTS),
        study.write(study.root / "sub-01" / "sub-01_task-t_run-10_events.tsv", EVENTS),
    ]
    study.write(study.root / "task-other_events.tsv", EVENTS)
    assert [item.events for item in study.inputs()] == expected
    study.root = study.prep
    assert [item.events for item in study.inputs()] == expected


def test_derivatives_may_lie_elsewhere(study):
    study.add_run()
    moved = shutil.move(study.prep, study.folder / "elsewhere")
    (item,) = study.inputs("--derivatives", moved)
    assert item.events.is_relative_to(study.root) and item.confounds.is_relative_to(moved)


def test_spaces_are_preferred_in_order(study):
    for space in ["", "space-T1w", "space-MNIPediatricAsym_cohort-1", "space-MNI152NLin6Asym", MNI]:
        path = study.add_run(space=space)
        (item,) = study.inputs()
        assert item.paths == (path,)
        assert item.mask.name == path.name.replace("preproc_bold", "brain_mask")
    assert "Using MNI152NLin2009cAsym" in item.notes[0]
    assert "space" not in study.inputs("--space-label", "native")[0].entities


def test_a_tie_between_resolutions_lists_the_choices(study):
    for res in ("1", "02"):
        study.add_run(space=f"{MNI}_res-{res}")
    problem = study.inputs()[0].problem
    assert isinstance(problem, UsageError) and "res-1" in str(problem) and "res-02" in str(problem)
    (item,) = study.inputs("--space-label", "MNI152NLin2009cAsym:res-2")
    assert item.problem is None and item.entities["res"] == "02"


def test_entities_carry_into_outputs_and_only_runs_are_pooled(study):
    names = [
        "ses-1_task-t_run-1",
        "ses-1_task-t_run-2",
        "ses-2_task-t_run-1",
        "ses-2_task-u_dir-AP",
    ]
    names += ["ses-2_task-u_dir-PA", "ses-2_task-u_dir-PA_own-x"]
    for name in names:
        study.add_run(f"sub-01_{name}")
    assert [len(job.inputs) for job in jobs(study)] == [2, 1, 1, 1, 1]
    assert [job.entities.get("own") for job in jobs(study)].count("x") == 1
    assert "run" not in jobs(study)[0].entities
    pooled = jobs(study, "--pool", "ses", "dir")
    assert sorted(len(job.inputs) for job in pooled) == [1, 2, 3]
    assert "ses" not in pooled[0].entities
    assert len(jobs(study, "--session-label", "ses-2", "--task-label", "u")) == 3


def test_echoes_are_not_runs(study):
    for echo in (1, 2):
        study.add_run(f"sub-01_task-t_echo-{echo}")
    assert "echo" in str(study.inputs()[0].problem)
    combined = study.add_run(events=None)
    (item,) = study.inputs()
    assert item.paths == (combined,) and item.problem is None
    assert item.confounds.name == "sub-01_task-t_desc-confounds_timeseries.tsv"


def test_old_confounds_names_are_found(study):
    study.add_run(confounds=None)
    old = study.write(study.path("sub-01_task-t_desc-confounds_regressors.tsv"), "a\n1\n")
    assert study.inputs()[0].confounds == old


def test_datalad_links_go_by_their_own_name(study):
    link = study.add_run()
    content = link.rename(study.folder / "MD5E-s1--0a1b")
    link.symlink_to(content)
    assert study.job().bold(task_model=True).runs[0].data.shape == (80, 210)
    content.unlink()
    problem = study.inputs()[0].problem
    assert isinstance(problem, MissingInput) and "datalad get" in str(problem)


def test_other_subjects_need_not_be_valid(study):
    study.add_run("sub-1_task-t")
    study.add_run("sub-10_task-t", sidecar="not JSON")
    assert [(i.subject, i.problem) for i in study.inputs("--participant_label", "sub-1")] == [
        ("1", None)
    ]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"run": [1, "02"], "acquisition": None}, ["1", "2"]),
        ({"datatype": "func", "suffix": "bold", "acquisition": "*"}, ["3"]),
        ({"session": "a", "run": 2}, ["2"]),
        ({"acquisition": "<Query.NONE: 1>"}, ["1", "2"]),
    ],
)
def test_filter_files_work_as_in_fmriprep(study, query, expected):
    for name in ("run-1", "run-2", "acq-fast_run-3"):
        study.add_run(f"sub-01_ses-a_task-t_{name}")
    path = study.write(study.folder / "f.json", {"t1w": {"session": "z"}, "bold": query})
    assert sorted(i.entities["run"] for i in study.inputs("--bids-filter-file", path)) == expected


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ({"bold": {"run": 9}}, NothingSelected),
        ({"bold": {"sesion": "a"}}, UsageError),
        ({"run": 1}, UsageError),
    ],
)
def test_faulty_filter_files_are_refused(study, content, error):
    study.add_run("sub-01_task-t_run-1")
    with pytest.raises(error):
        study.inputs("--bids-filter-file", study.write(study.folder / "f.json", content))
