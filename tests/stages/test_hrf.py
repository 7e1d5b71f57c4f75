import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, sosfiltfilt

from bidsapp.cli.main import main
from bidsapp.methods.hrf import design_matrix
from bidsapp.simulate import simulate_dataset
from tests.methods.hrf.planted import noise, random_events, task_signal
from tests.study import SHAPE

NAMES = ["left hand", "no-go", "café"]
SLAB = np.indices(SHAPE)[0].ravel() // 2
"""The condition, of those three, to which each voxel responds."""


def hrf(root, out, *flags):
    words = (root, out, "participant", "--stages", "hrf", "--nprocs", 1, *flags)
    return main([str(word) for word in words])


def read(folder, pattern):
    """The values of the maps with this name, in one row, whatever their format."""
    paths = sorted(p for p in folder.rglob(f"*_{pattern}_statmap.*") if p.suffix != ".json")
    images = map(nib.load, paths)
    arrays = [i.agg_data() if isinstance(i, nib.GiftiImage) else i.get_fdata() for i in images]
    return np.concatenate([array.ravel() for array in arrays])


def table(folder, pattern):
    (path,) = folder.rglob(f"*{pattern}.tsv")
    return pd.read_csv(path, sep="\t")


def add_run(study, number=1, names=NAMES, size=12.0, more=None):
    """Responses that peak at 4.5 s, on volumes that start at 1 s."""
    rng = np.random.default_rng(number)
    events = random_events(rng, 240, names)
    amplitudes = {name: size * np.equal(SLAB, NAMES.index(name)) for name in names}
    signal = task_signal(events, 120, 2.0, amplitudes, np.full(len(SLAB), 4.5))
    data = (1000 + 10 * (signal + noise(rng, 120, SHAPE))).T.reshape(*SHAPE, -1).astype("f4")
    events = pd.concat([events.assign(onset=events.onset + 1), more])
    sidecar = {"RepetitionTime": 2.0, "StartTime": 1.0}
    study.add_run(f"sub-01_task-t_run-{number}", data=data, events=events, sidecar=sidecar)
    return events


def test_defaults_map_each_condition_in_percent_and_on_the_clock_of_the_sidecar(study):
    add_run(study)
    add_run(study, 2, NAMES[:2])
    assert study.run("--stages", "hrf") == 0
    for slab, label in enumerate(["leftHand", "noGo", "cafe"]):
        effect, variance, z, kept = (
            read(study.out, f"contrast-{label}_stat-{stat}")
            for stat in ("effect", "variance", "z", "z_desc-fdr")
        )
        inside = np.equal(SLAB, slab)
        assert effect[inside].mean() == pytest.approx(12, rel=0.04)
        assert np.std(effect[~inside] / np.sqrt(variance[~inside])) == pytest.approx(1, abs=0.2)
        np.testing.assert_array_equal(kept[inside], z[inside])
        assert np.count_nonzero(kept[~inside]) < 8
        clusters = table(study.out, f"contrast-{label}_desc-fdr_clusters")
        assert clusters.peak[0] == pytest.approx(z.max(), rel=1e-5)
        assert clusters["size"][0] >= inside.sum()
    assert np.median(read(study.out, "stat-timeToPeak")) == pytest.approx(4.5, abs=0.21)
    assert np.median(read(study.out, "stat-width")) == pytest.approx(4.7, abs=0.4)
    assert not table(study.out, "run-2*_design")["café"].any()


def test_pasted_contrasts_scores_trials_and_the_report(study):
    events = add_run(study)
    flags = ["--contrast", "diff=left\u00a0hand\u00a0\u2013 no-go", "--hrf-score", "--hrf-trials"]
    flags += ["--contrast", "either=no-go; cafe\u0301", "--confounds", "none"]
    assert hrf(study.root, study.out, *flags) == 0
    z = read(study.out, "contrast-diff_stat-z")
    assert z[SLAB == 0].min() > 3 and z[SLAB == 1].max() < -3
    z = read(study.out, "contrast-either_stat-z")
    assert z[SLAB > 0].min() > 3 and abs(z[SLAB == 0].mean()) < 0.5
    assert not list(study.out.rglob("*contrast-either_stat-effect*"))
    assert table(study.out, "scores").learned[0] > 0.4

    trials = table(study.out, "desc-trials_trials")
    np.testing.assert_allclose(trials.onset, events.onset, atol=1e-4)
    maps = read(study.out, "stat-beta_desc-trials").reshape(len(SLAB), -1)
    strongest = np.argmax([maps[np.equal(SLAB, slab)].mean(axis=0) for slab in range(3)], axis=0)
    assert np.mean(np.take(NAMES, strongest) == trials.trial_type) > 0.85
    page = (study.out / "sub-01.html").read_text()
    assert "2 of 2 contrasts pass" in page
    assert "The median is 4." in page
    assert "Above the line" in page


@pytest.mark.parametrize(
    "flags",
    [
        "--hrf-method glm --hrf-basis fir",
        "--hrf-method glms --hrf-basis canonical",
        "--hrf-method r1glms --hrf-trials --hrf-trial-hrf voxel",
        "--no-hrf-shrinkage --hrf-ar-order 1",
    ],
)
def test_other_models_find_the_same_slab(study, flags):
    add_run(study)
    assert study.run("--stages", "hrf", "--contrast", "x=no-go", *flags.split()) == 0
    z = read(study.out, "contrast-x_stat-z")
    assert z[SLAB == 1].min() > 2
    assert np.mean(np.abs(z[SLAB != 1]) > 1.96) < 0.15


def test_a_modulator_has_a_contrast_of_its_own(study):
    rng = np.random.default_rng(0)
    events = random_events(rng, 240, "a").assign(rating=lambda t: np.resize([1, 3], len(t)))
    split, peaks = events.assign(trial_type=events.rating), np.full(len(SLAB), 5.0)
    signal = task_signal(split, 120, 2.0, {1: 5.0, 3: 13.0}, peaks) + noise(rng, 120, SHAPE)
    study.add_run(data=(1000 + 10 * signal).T.reshape(*SHAPE, -1).astype("f4"), events=events)
    assert study.run("--stages", "hrf", "--modulators", "rating") == 0
    assert read(study.out, "contrast-a_stat-effect").mean() == pytest.approx(9, rel=0.05)
    assert read(study.out, "contrast-aXRating_stat-effect").mean() == pytest.approx(4, rel=0.05)


def test_a_condition_past_the_end_costs_only_its_own_contrast(study, capsys):
    add_run(study, more=pd.DataFrame({"onset": [300], "duration": 1, "trial_type": "late"}))
    assert study.run("--stages", "hrf") == 0
    assert "The contrast late is left out" in capsys.readouterr().err
    assert len(list(study.out.rglob("*stat-effect_statmap.nii.gz"))) == 3


def test_a_mistyped_contrast_is_a_usage_error(study, capsys):
    add_run(study)
    assert study.run("--stages", "hrf", "--contrast", "x=cafe \u2212 no-go") == 64
    assert "is it 'café'?" in capsys.readouterr().err


def test_noise_gives_a_warning_and_a_report_without_findings(study, capsys):
    add_run(study, size=0)
    assert hrf(study.root, study.out) == 0
    assert "No location responds" in capsys.readouterr().err
    assert "0 of 3 contrasts pass" in (study.out / "sub-01.html").read_text()


def test_each_session_gets_its_own_warning(study, capsys):
    for session in ("pre", "post"):
        study.add_run(f"sub-01_ses-{session}_task-t")
    assert study.run("--stages", "hrf") == 0
    assert capsys.readouterr().err.count("No location responds") == 2


def add_denoised(study, clean):
    rng = np.random.default_rng(0)
    events = random_events(rng, 200, "a")
    data = rng.normal(size=(100, 600)) + 10 * design_matrix(events, 100, 2).to_numpy()
    data = clean(data).T.reshape(10, 10, 6, 100).astype("f4")
    study.add_run(desc="denoised", data=data, events=events)


def test_the_design_loses_what_denoising_took_from_the_data(study):
    basis = np.linalg.qr(np.c_[np.ones(100), np.random.default_rng(1).normal(size=(100, 30))])[0]
    add_denoised(study, lambda data: data - basis @ (basis.T @ data))
    assert study.run("--stages", "hrf") == 0
    assert read(study.out, "stat-effect").mean() == pytest.approx(10, rel=0.03)
    assert table(study.out, "qc")["degrees_of_freedom"].item() == 69


def test_low_passed_runs_are_refused(study, capsys):
    band = butter(2, [0.01, 0.08], "band", fs=0.5, output="sos")
    add_denoised(study, lambda data: sosfiltfilt(band, data, axis=0))
    assert study.run("--stages", "hrf") == 65
    assert "low-pass filtered" in capsys.readouterr().err


def test_an_event_that_spans_the_run_is_no_task(study, capsys):
    study.add_run(events="onset\tduration\ttrial_type\n0\t160\trest\n")
    assert study.run() == 0
    assert "hrf: skipped: each run is one event" in capsys.readouterr().out


@pytest.mark.parametrize("shift", [-6, 0, 2])
def test_shifted_onsets_give_a_warning(study, capsys, shift):
    events = add_run(study)
    study.write(next(study.root.rglob("*events.tsv")), events.assign(onset=events.onset + shift))
    assert study.run("--stages", "hrf") == 0
    assert ("onsets may be shifted" in capsys.readouterr().err) == bool(shift)


def test_workers_do_not_change_the_maps(study, monkeypatch):
    monkeypatch.setattr("bidsapp.methods.hrf.runs.CHUNK_VOXELS", 64)
    monkeypatch.setattr("bidsapp.methods.hrf.moments.BLOCK_VOXELS", 64)
    add_run(study)
    found = []
    for workers in (1, 2):
        assert study.run("--stages", "hrf", "--hrf-trials", "--overwrite", "--nprocs", workers) == 0
        found.append([read(study.out, name) for name in ("stat-z", "stat-beta_desc-trials")])
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("form", ["volume", "surface", "cifti"])
def test_simulated_foci_and_peak_times_are_found_in_every_format(tmp_path, form):
    size = {"n_subjects": 1, "n_runs": 1, "n_volumes": 150, "voxel_size": 8}
    root = simulate_dataset(tmp_path / "bids", tasks=["localizer"], form=form, **size)
    assert hrf(root, tmp_path / "out", "--no-reports", "--confounds", "simple") == 0
    z, peaks = (read(tmp_path / "out", n) for n in ("contrast-face_stat-z", "stat-timeToPeak"))
    z, peaks = z[np.isfinite(z)], peaks[np.isfinite(z)]
    effects = np.load(root / "sourcedata/truth/sub-01.npz")["effects"]
    planted = np.load(root / "sourcedata/truth/population.npz")["time_to_peak"]
    assert z[effects[0] > 3].min() > 4
    assert 0.03 < np.mean(np.abs(z[effects[0] == 0]) > 1.96) < 0.07
    strong = effects.max(axis=0) > 2
    assert np.corrcoef(peaks[strong], planted[strong])[0, 1] > 0.85


@pytest.mark.slow
def test_haxby_tells_houses_from_faces(real_data, tmp_path):
    flags = ["--contrast", "houseVsFace=house - face", "--hrf-score", "--no-reports"]
    assert hrf(real_data / "haxby", tmp_path, *flags) == 0
    assert np.nanmax(read(tmp_path, "contrast-houseVsFace_stat-z")) > 6
    scores = table(tmp_path, "scores")
    assert (scores.learned > 2 * scores.canonical).all()


@pytest.mark.slow
def test_the_localizer_hears_in_temporal_and_sees_in_occipital_cortex(real_data, tmp_path):
    heard = "calculaudio + phraseaudio + clicDaudio + clicGaudio"
    contrast = f"x={heard} - ({heard.replace('audio', 'video')})"
    flags = ["--contrast", contrast, "--confounds", "none", "--hrf-score", "--no-reports"]
    assert hrf(real_data / "localizer", tmp_path, *flags) == 0
    assert json.loads(next(tmp_path.rglob("*design.json")).read_text())["RepetitionTime"] == 2.4
    clusters = table(tmp_path, "clusters")
    auditory, visual = clusters[clusters.peak > 0][:2], clusters[clusters.peak < 0][:1]
    assert (auditory.peak > 6).all() and auditory.x.prod() < -(40**2)
    assert auditory.y.between(-45, 5).all()
    assert (visual.peak < -5).all() and (visual.y < -55).all()
    scores = table(tmp_path, "scores")
    assert (scores.learned > scores.canonical).all()
