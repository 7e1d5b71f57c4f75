import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bidsapp.cli.groups import GROUPS, OPTIONS
from bidsapp.cli.main import main
from bidsapp.engine.failures import explain
from bidsapp.errors import UsageError
from tests.study import confounds_table


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--participant-label", "01", "99"], 18, "99: no such subject"),
        (["--task-label", "nap"], 18, "nap matches nothing"),
        (["--session-label", "2"], 18, "no sessions"),
        (["--space-label", "T1w"], 18, "MNI152NLin2009cAsym"),
        (["--smoothing-fwm", "4"], 64, "Did you mean --smoothing-fwhm"),
        (["--smoothing-fwhm", "-1"], 64, "at least 0"),
        (["--smoothing-fwhm", "4,5"], 64, "decimal point"),
        (["--stages", "barycenter"], 64, "participant level"),
        (["--low-pass", "0.01", "--high-pass", "0.1"], 64, "must lie above"),
        (["--mask", "nowhere.nii"], 66, "nowhere.nii"),
        (["--config", "nowhere.toml"], 66, "nowhere.toml"),
        (["--confounds", "pulse"], 65, "no column 'pulse'"),
    ],
)
def test_bad_options_get_one_message_and_their_code(study, capsys, flags, code, message):
    study.add_run()
    assert study.run("--atlas", study.add_atlas(), *flags) == code
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_bad_folders_and_levels_get_their_codes(study, capsys):
    assert study.run(level="session") == 17
    assert study.run() == 66
    assert "Run fMRIPrep" in capsys.readouterr().err
    study.add_run()
    assert study.run(level="group") == 66
    assert "participant level first" in capsys.readouterr().err
    shutil.rmtree(study.root)
    assert study.run() == 66
    study.root.mkdir()
    assert study.run() == 16


def test_one_subjects_failure_does_not_stop_the_others(study, capsys):
    broken = study.add_run("sub-01_task-t")
    broken.write_bytes(broken.read_bytes()[:5000])
    study.add_run("sub-02_task-t", confounds=confounds_table().drop(columns="rot_x"))
    study.add_run("sub-03_task-t")
    assert study.run("--stages", "hrf") == 65
    assert "2 of 3 subjects failed: sub-01, sub-02" in capsys.readouterr().err
    assert {path.name[:6] for path in study.out.rglob("*.nii.gz")} == {"sub-03"}


def test_a_stage_that_does_not_suit_is_skipped_unless_it_is_named(study, capsys):
    study.add_run(events=None)
    assert study.run("--atlas", study.add_atlas()) == 0
    assert "hrf: skipped:" in capsys.readouterr().out
    assert study.run("--stages", "hrf") == 65


def test_dry_run_opens_no_image_and_no_confounds(study, capsys):
    study.add_run(confounds="\0").write_bytes(b"")
    assert study.run("--dry-run") == 0
    assert "stages: hrf, connectome" in capsys.readouterr().out
    assert not study.out.exists()


CONFIG = """
smoothing_fwhm = 4
participant-label = ["01", 2]
mask = "roi.nii"
stages = ["hrf", "barycenter"]
[contrast]
aVsB = "é - b"
[hrf]
basis = "FIR"
"""


@pytest.mark.parametrize(
    "text",
    [
        CONFIG,
        "\ufeff" + CONFIG.replace("\n", " \r\n\r\n"),
        CONFIG.replace("smoothing", "Smoothing").replace("[hrf]", "[HRF]"),
    ],
)
def test_the_configuration_file_sets_what_flags_do_and_flags_win(study, text):
    roi = study.write(study.folder / "roi.nii", "")
    path = study.write(study.folder / "c.toml", text)
    flags = [
        "--smoothing_fwhm",
        4,
        "--participant-label",
        "01",
        "2",
        "--mask",
        roi,
        "--stages",
        "hrf",
    ]
    assert study.request("--config", path) == study.request(
        *flags, "--contrast", "aVsB=é - b", "--hrf-basis=fir"
    )
    assert (
        study.request("--config", path, "--smoothing-fwhm", 6).settings.cleaning.smoothing_fwhm == 6
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("smoothing-fwhm = 4,5", "decimal point"),
        ("smothing-fwhm = 4", "Did you mean"),
        ("nprocs = 1.5", "whole number"),
        ('global-signal = "no"', "true or false"),
        ("dummy-scans = 1\ndummy_scans = 2", "twice"),
    ],
)
def test_a_faulty_configuration_is_refused(study, text, cause):
    with pytest.raises(UsageError, match=f"c.toml.*{cause}"):
        study.request("--config", study.write(study.folder / "c.toml", text))


def test_no_two_options_share_a_flag():
    assert len(OPTIONS) == sum(len(group.options) for group in GROUPS)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bidsapp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--participant-label" in done.stdout
    assert "numpy" not in done.stderr


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.startswith("bidsapp 0.")


@pytest.mark.parametrize(
    ("flags", "hint"), [(("--pool", "sessions"), "ses, acq"), (("--high-pass", 128), "0.00781")]
)
def test_an_unknown_entity_or_a_filter_in_seconds_is_not_passed_over(study, capsys, flags, hint):
    study.add_run("sub-01_ses-1_task-t")
    assert study.run(*flags) == 64
    assert hint in capsys.readouterr().err


def test_paths_lose_their_dots_and_links_keep_their_names(study, monkeypatch):
    link = study.folder / "space-X_mask.nii.gz"
    link.symlink_to(study.add_atlas())
    monkeypatch.chdir(study.root)
    settings = study.request("--mask", f"../{link.name}", "--derivatives", "../other").settings
    assert settings.locations.mask == (link,)
    assert settings.selection.derivatives == (study.folder / "other",)


def test_input_without_permission_is_told_from_output_without_it(study, monkeypatch, capsys):
    # The superuser may read any file, so the refusal is staged.
    access = os.access
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode, **more: (
            (Path(path), mode) != (study.prep, os.R_OK) and access(path, mode, **more)
        ),
    )
    for path, code in [(study.prep / "file", 66), (study.out / "file", 73)]:
        error = PermissionError(errno.EACCES, "Permission denied", str(path))
        assert explain(error, debug=False).exit_code == code
    assert study.run() == 66
    assert f"No permission to read {study.prep}" in capsys.readouterr().err
