import json
import re
import shutil
from itertools import product
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from bidsapp.cli.main import main
from bidsapp.engine import provenance
from bidsapp.engine.catalogue import find_inputs
from tests.study import EVENTS, MNI, confounds_table, noise


@pytest.fixture
def started(capsys):
    """The jobs that did any work since the last call."""
    return lambda: re.findall(r"^(\S+) .*?(\w+): started", capsys.readouterr().out, re.MULTILINE)


def test_a_rerun_redoes_just_what_depends_on_a_change(study, started, monkeypatch):
    study.add_run("sub-01_task-t")
    study.add_run("sub-02_task-t")
    flags = ["--stages", "hrf", "connectome", "--atlas", study.add_atlas()]

    def redone(*more):
        assert study.run(*flags, *more) == 0
        return [" ".join(job) for job in started()]

    assert len(redone()) == 4
    assert redone() == redone("--nprocs", 1, "--target", "age") == []
    study.add_run("sub-02_task-t", events=EVENTS + "140\t1\ta\n")
    assert redone() == ["sub-02 hrf"]
    study.add_run("sub-01_task-t", confounds=confounds_table(seed=5))
    assert redone() == ["sub-01 hrf", "sub-01 connectome"]
    next(study.out.glob("sub-02/func/*_relmat.tsv")).unlink()
    assert redone() == ["sub-02 connectome"]
    assert redone("--contrast", "d=a - b") == ["sub-01 hrf", "sub-02 hrf"]
    assert {re.search(r"contrast-(\w+?)_", p.name)[1] for p in study.out.rglob("*contrast*")} == {
        "d"
    }
    monkeypatch.setattr(provenance, "__version__", "99")
    assert len(redone("--contrast", "d=a - b")) == 4


def test_added_or_repooled_runs_leave_no_stale_file(study):
    flags = ["--stages", "connectome", "--atlas", study.add_atlas()]

    def series(*more):
        assert study.run(*flags, *more) == 0
        return sorted(path.name.split("_space")[0] for path in study.out.rglob("*_timeseries.tsv"))

    study.add_run("sub-01_ses-1_task-t_run-1")
    assert series() == ["sub-01_ses-1_task-t_run-1"]
    study.add_run("sub-01_ses-1_task-t_run-2")
    study.add_run("sub-01_ses-2_task-t")
    assert series() == ["sub-01_ses-1_task-t", "sub-01_ses-2_task-t"]
    assert series("--pool", "ses") == ["sub-01_task-t"]
    assert series("--session-label", 2) == ["sub-01_ses-2_task-t"]


def test_a_failed_rerun_loses_nothing_but_the_group_leaves_it_out(trio, capsys, started):
    trio.run(*trio.flags)
    before = trio.results()
    assert trio.run(*trio.flags, "--participant-label", "02", "--confounds", "slip") == 65
    assert trio.results().keys() == before.keys()
    assert trio.run("--stages", "covariance", level="group") == 0
    assert "Excluded sub-02" in capsys.readouterr().err
    assert trio.run(*trio.flags) == 0
    assert started() == []
    assert before.items() <= trio.results().items()


def test_an_exclusion_removes_earlier_results_and_is_no_failure(trio):
    trio.run(*trio.flags)
    trio.add_run("sub-02_task-t", data=noise(15))
    assert trio.run(*trio.flags) == 0
    assert [path.name[-6:] for path in trio.out.glob("sub-02/func/*.tsv")] == ["qc.tsv"]


def test_the_group_refuses_subjects_with_other_settings(trio, capsys):
    trio.run(*trio.flags)
    trio.run(*trio.flags, "--participant-label", "03", "--global-signal")
    assert trio.run("--stages", "covariance", level="group") == 65
    assert re.search(r"sub-03: .*other settings.*--global-signal", capsys.readouterr().err)


def test_a_group_that_fails_still_names_the_missing_subjects(trio, capsys):
    trio.run(*trio.flags, "--participant-label", "01")
    trio.run(*trio.flags, "--participant-label", "03", "--global-signal")
    assert trio.run("--stages", "covariance", level="group") == 65
    assert "Excluded sub-02" in capsys.readouterr().err


def test_the_group_never_mixes_our_results_with_those_in_the_input(trio, capsys):
    trio.run(*trio.flags, "--participant-label", "01", "02")
    (ours,) = trio.out.glob("sub-01/func/*_timeseries.tsv")
    trio.write(trio.path(ours.name.replace("sub-01", "sub-03")), ours.read_text())
    assert trio.run("--stages", "covariance", level="group") == 0
    assert "Excluded sub-03" in capsys.readouterr().err
    assert len(list(trio.out.glob("group/*desc-posce_relmat.tsv"))) == 2


def test_every_output_says_how_it_was_made(trio):
    trio.run(*trio.flags, "--random-seed", 7, "--smoothing-fwhm", 3)
    for path in trio.out.glob("sub-01/func/*.tsv"):
        sidecar = json.loads(path.with_suffix(".json").read_text())
        assert (sidecar["FormatVersion"], sidecar["RandomSeed"]) == (1, 7)
        assert sidecar["AppVersion"] and sidecar["Method"] and sidecar["Parameters"]
        assert sidecar["SharedParameters"]["smoothing_fwhm"] == 3
        assert sidecar["Sources"][0] == (
            f"bids:input:derivatives/fmriprep/sub-01/func/sub-01_task-t_{MNI}_desc-preproc_bold.nii.gz"
        )
    assert path.name.startswith(f"sub-01_task-t_{MNI}_")


def test_results_of_a_later_format_are_left_alone(trio):
    trio.run(*trio.flags)
    (path,) = trio.out.glob("sub-01/log/*.json")
    trio.write(path, json.loads(path.read_text()) | {"format_version": 2})
    before = trio.results()
    assert trio.run(*trio.flags, "--overwrite") == 73
    assert trio.results() == before


def test_a_lost_sidecar_is_written_again(trio):
    trio.run(*trio.flags)
    before = trio.results()
    next(trio.out.glob("sub-02/func/*_timeseries.json")).unlink()
    assert trio.run(*trio.flags) == 0
    assert trio.results() == before


def results_for_the_group(study):
    inputs = find_inputs(study.request(level="group")).inputs
    return {item.name.split("_space")[0] for item in inputs if item.root == study.out}


def test_results_of_a_removed_session_do_not_reach_the_group(study, capsys):
    flags = ["--stages", "connectome", "--atlas", study.add_atlas()]
    both = {"sub-01_ses-1_task-t", "sub-01_ses-2_task-t"}
    for name in both:
        study.add_run(name)
    study.run(*flags)
    study.run(*flags, "--session-label", 1)
    assert results_for_the_group(study) == both
    shutil.rmtree(study.prep / "sub-01" / "ses-2")
    assert study.run(*flags) == 0
    assert "no longer in the input" in capsys.readouterr().err
    assert results_for_the_group(study) == {"sub-01_ses-1_task-t"}
    study.add_run("sub-01_ses-2_task-t")
    study.run(*flags)
    assert results_for_the_group(study) == both


def test_maps_whose_events_were_removed_do_not_reach_the_group(study):
    study.add_run()
    study.run("--stages", "hrf")
    study.path("sub-01_task-t_events.tsv", raw=True).unlink()
    study.run("--stages", "hrf")
    assert results_for_the_group(study) == set()
    study.add_run()
    study.run("--stages", "hrf")
    assert results_for_the_group(study) == {"sub-01_task-t"}


def test_the_group_names_a_subject_who_has_left_the_input(trio, capsys):
    trio.run(*trio.flags)
    for root in (trio.root, trio.prep):
        shutil.rmtree(root / "sub-03")
    assert trio.run("--stages", "covariance", level="group") == 0
    assert "results of sub-03 are used" in capsys.readouterr().err


@pytest.mark.parametrize("entity", ["run", "ses"])
def test_one_selection_serves_both_levels_though_its_entity_is_pooled(study, entity, capsys):
    def selecting(*values):
        if entity == "ses":
            return ["--session-label", *values]
        query = {"bold": {"run": values, "desc": "preproc"}}
        return ["--bids-filter-file", study.write(study.folder / "filter.json", query)]

    name = "sub-0{}_task-t_run-{}" if entity == "run" else "sub-0{}_ses-{}_task-t"
    for subject, number in product((1, 2, 3), repeat=2):
        study.add_run(name.format(subject, number))
    flags = ["--stages", "connectome", "--atlas", study.add_atlas(), "--pool", "ses"]
    assert study.run(*flags, *selecting(1, 2)) == 0
    assert study.run("--stages", "covariance", *selecting(1, 2), level="group") == 0
    assert len(list(study.out.glob("group/*desc-posce_relmat.tsv"))) == 3
    assert study.run("--stages", "covariance", *selecting(1), level="group") == 64
    assert "same selection" in capsys.readouterr().err


def test_every_source_can_be_found_through_the_dataset_links(study):
    study.add_run()
    study.root = study.prep
    assert study.run("--stages", "connectome", "--atlas", study.add_atlas()) == 0
    links = json.loads((study.out / "dataset_description.json").read_text())["DatasetLinks"]
    sidecar = json.loads(next(study.out.rglob("*_timeseries.json")).read_text())
    sources = [uri.split(":")[1:] for uri in sidecar["Sources"]]
    assert {name for name, _ in sources} == {"input", "raw"}
    assert all(Path(unquote(urlparse(links[name]).path), path).is_file() for name, path in sources)


def test_reports_only_refuses_a_subject_without_results(trio, capsys):
    trio.run(*trio.flags)
    assert main(trio.arguments("--reports-only", "--participant-label", "01", "77")) == 18
    assert "sub-77" in capsys.readouterr().err
