from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bidsapp.errors import BadData
from bidsapp.io.events import read_events
from bidsapp.io.inputs import Input, Kind
from bidsapp.io.settings import EventRules
from tests.study import notes_of

TABLE = """onset duration trial_type gain hand
30 1 b 4 left
-2 n/a a 1 right
10 0 a 3 left
10 2 b n/a right
20 1 n/a 9 left
n/a 1 a 9 left
50 1 b 8 right
""".replace(" ", "\t")


def events_of(path, **rules):
    source = Input(Kind.BOLD, (Path("bold"),), {"sub": "01"}, Path(), events=path)
    return read_events(source, EventRules(**rules))


@pytest.fixture
def read(tmp_path):
    def read(text=TABLE, **rules):
        (path := tmp_path / "events.tsv").write_text(text)
        return events_of(path, **rules)

    return read


def test_onsets_may_be_negative_unsorted_and_shared(read):
    events = read()
    expected = [[-2, 0, "a"], [10, 0, "a"], [10, 2, "b"], [30, 1, "b"], [50, 1, "b"]]
    assert events.trials[["onset", "duration", "trial_type"]].to_numpy().tolist() == expected
    assert events.left_out == {"without an onset": 1, "without a condition": 1}


def test_a_row_that_is_there_twice_counts_once(read):
    pd.testing.assert_frame_equal(read(TABLE + TABLE.splitlines()[1]).trials, read().trials)


def test_headers_in_another_case_are_found(read):
    shouted = TABLE.replace("onset", "Onset").replace("trial_type", "Trial Type")
    pd.testing.assert_frame_equal(read(shouted).trials, read().trials)


def test_conditions_that_look_like_numbers_or_gaps_are_text(read):
    rows = "".join(f"{t}\t1\t{name}\n" for t, name in enumerate(["None", "NA", "1", "01"]))
    trials = read("onset\tduration\ttrial_type\n" + rows).trials
    assert trials["trial_type"].tolist() == ["None", "NA", "1", "01"]


def test_without_trial_type_all_events_are_one_condition(read):
    assert read("onset\tduration\n1\t1\n5\t1\n").trials["trial_type"].tolist() == ["event"] * 2


def test_conditions_can_be_chosen_merged_and_kept(read):
    assert set(read(condition_column="hand").trials["trial_type"]) == {"left", "right"}
    assert read(merge_conditions=("both=a, b",)).trials["trial_type"].tolist() == ["both"] * 5
    assert read(keep_conditions=("b",)).trials["onset"].tolist() == [10, 30, 50]
    with pytest.raises(BadData, match=r"no column 'foot'.*hand"):
        read(condition_column="foot")


def test_a_modulator_is_centred_within_each_condition(read):
    events = read(modulators=("gain",))
    added = events.regressors()[len(events.trials) :]
    expected = [
        [-2, "a_x_gain", -1],
        [10, "a_x_gain", 1],
        [30, "b_x_gain", -2],
        [50, "b_x_gain", 2],
    ]
    assert added[["onset", "trial_type", "modulation"]].to_numpy().tolist() == expected


def test_onsets_in_milliseconds_are_refused(read):
    with pytest.raises(BadData, match="milliseconds"):
        read("onset\tduration\n0\t500\n12000\t500\n").within(300)


def test_a_negative_duration_is_refused(read):
    with pytest.raises(BadData, match=r"line 2.*negative"):
        read("onset\tduration\n0\t-1\n")


def test_start_time_moves_the_clock_and_rows_left_out_are_counted(study):
    sidecar = {"RepetitionTime": 2, "StartTime": 0.75}
    study.add_run(sidecar=sidecar, events=TABLE + "170\t1\ta\t1\tleft\n")
    job = study.job()
    (run,) = job.bold(task_model=True).runs
    assert run.events["onset"].tolist() == [-2.75, 9.25, 9.25, 29.25, 49.25]
    assert "1 events after the end of the run" in notes_of(job)
    assert job.journal.quality[run.source.name]["events_left_out"] == 3


def test_a_run_that_lacks_its_events_file_is_excluded_from_task_models(study):
    study.add_run("sub-01_task-t_run-1")
    study.add_run("sub-01_task-t_run-2", events=None)
    assert len((job := study.job()).bold(task_model=True).runs) == 1
    assert "run-2" in notes_of(job)
    assert len(study.job().bold(task_model=False).runs) == 2


def test_a_misspelt_condition_in_the_options_is_refused(study, capsys):
    study.add_run()
    assert study.run("--keep-conditions", "a", "bb") == 64
    assert "'bb'" in capsys.readouterr().err


def test_every_real_events_file_is_read_as_pandas_reads_it(real_data):
    paths = sorted((real_data / "tables").glob("*/*_events.tsv"))
    assert len(paths) > 10
    for path in paths:
        theirs = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False).drop_duplicates()
        theirs = theirs[theirs["onset"] != "n/a"]
        if "trial_type" in theirs:
            theirs = theirs[theirs["trial_type"] != "n/a"]
        trials = events_of(path).trials
        np.testing.assert_array_equal(trials["onset"], sorted(map(float, theirs["onset"])), path)
        assert sorted(trials["trial_type"]) == sorted(
            theirs.get("trial_type", ["event"] * len(theirs))
        )
        assert (trials["duration"] >= 0).all()


@pytest.mark.parametrize(
    "flags", [(), ("--keep-conditions", "a", "b"), ("--merge-conditions", "c=a")]
)
def test_two_spellings_of_a_condition_are_never_two_conditions_unasked(study, flags):
    study.add_run(events="onset\tduration\ttrial_type\n5\t1\ta\n25\t1\tA\n45\t1\tb\n")
    with pytest.raises(BadData, match="--merge-conditions"):
        study.job(*flags).conditions()
    assert study.job("--merge-conditions", "a=A", "--keep-conditions", "a").conditions() == ["a"]


def test_durations_in_milliseconds_are_refused(read):
    rows = "".join(f"{onset}\t500\n" for onset in range(0, 560, 20))
    with pytest.raises(BadData, match="durations in milliseconds"):
        read(f"onset\tduration\n{rows}").within(600)
    assert len(read("onset\tduration\n0\t9000\n").within(600).trials) == 1


def test_a_named_column_is_found_in_any_case_and_its_stray_words_are_refused(read):
    rows = "0\t1\t0.5\t0.5\ta.png\n2\t1\t0.7\t0.7\tb.png\n4\t1\t0.6\tmiss\tc.png\n"
    events = read(f"onset\tduration\tRT\tgain\tStim_File\n{rows}")
    assert events.column("rt", "--flag").tolist() == [0.5, 0.7, 0.6]
    assert events.trials["stim_file"].tolist() == ["a.png", "b.png", "c.png"]
    with pytest.raises(BadData, match="'miss' is not a number"):
        events.column("gain", "--flag")
