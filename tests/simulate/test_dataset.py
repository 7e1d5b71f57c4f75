import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bidsapp.simulate import simulate_dataset
from bidsapp.simulate.__main__ import main
from bidsapp.simulate.signals import hrf

SPACE = "space-MNI152NLin2009cAsym"
TINY = {"n_subjects": 1, "n_volumes": 32, "voxel_size": 20}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return simulate_dataset(tmp_path_factory.mktemp("study"), n_subjects=2, voxel_size=10)


def truth(root, name):
    return np.load(root / "sourcedata" / "truth" / f"{name}.npz")


def read(root, run, subject="sub-01"):
    """A run in percent and its confounds."""
    stem = root / "derivatives" / "fmriprep" / subject / "func" / f"{subject}_task-{run}"
    mask = nib.load(f"{stem}_{SPACE}_desc-brain_mask.nii.gz").get_fdata() > 0
    bold = nib.load(f"{stem}_{SPACE}_desc-preproc_bold.nii.gz").get_fdata()[mask].T
    return bold / 10, pd.read_csv(f"{stem}_desc-confounds_timeseries.tsv", sep="\t")


def nuisance(confounds):
    chosen = confounds.filter(regex=r"^((trans|rot)_.|csf|white_matter|cosine.*|.*_outlier.*)$")
    return chosen.assign(intercept=1.0).to_numpy()


def residual(values, design):
    return values - design @ (np.linalg.pinv(design) @ values)


@pytest.mark.parametrize("peak", [4.0, 5.0, 6.5])
def test_the_hrf_peaks_when_it_should(peak):
    times = np.arange(0, 30, 0.01)
    assert times[hrf(times, peak).argmax()] == pytest.approx(peak, abs=0.02)


def test_nilearn_finds_the_foci_and_the_late_hrf_fits_where_it_was_planted(root):
    from nilearn.glm.first_level import compute_regressor

    population, effects = truth(root, "population"), truth(root, "sub-01")["effects"]
    shifts, errors, betas = np.arange(-2, 2.1, 0.25), 0, 0
    for run in (1, 2, 3):
        bold, confounds = read(root, f"localizer_run-{run}")
        name = f"sub-01/func/sub-01_task-localizer_run-{run}_events.tsv"
        trials = pd.read_csv(root / name, sep="\t").assign(height=1.0).groupby("trial_type")
        timings = [rows[["onset", "duration", "height"]].to_numpy().T for _, rows in trials]
        fits = []
        for shift in shifts:
            times = 0.75 + 2.0 * np.arange(150) - shift
            task = [compute_regressor(timing, "spm", times)[0] for timing in timings]
            design = np.hstack([*task, nuisance(confounds)])
            fits.append((np.linalg.pinv(design) @ bold)[:3])
            errors += (shifts == shift)[:, None] * (residual(bold, design) ** 2).sum(axis=0)
        betas += fits[len(shifts) // 2]
    assert (effects[range(3), betas.argmax(axis=1)] > 0.9 * effects.max(axis=1)).all()
    strong = effects.max(axis=0) > 2.5
    planted = population["time_to_peak"][strong]
    assert np.ptp(planted) > 2
    assert abs(5 + shifts[errors.argmin(axis=0)][strong] - planted).mean() < 0.4


def test_subjects_differ_in_trial_order_and_foci(root):
    first, second = (
        pd.read_csv(next(root.glob(f"{name}/func/*run-1_events.tsv")), sep="\t")
        for name in ("sub-01", "sub-02")
    )
    assert first["trial_type"].value_counts().nunique() == 1
    assert not first["trial_type"].equals(second["trial_type"])
    assert not np.array_equal(truth(root, "sub-01")["foci"], truth(root, "sub-02")["foci"])


def test_the_graph_appears_once_the_confounds_are_removed(root):
    population = truth(root, "population")
    distances = population["coordinates"][:, None] - population["region_coordinates"]
    voxels = np.linalg.norm(distances, axis=2).argmin(axis=0)
    regions, pairs = population["regions"][voxels], np.triu_indices(300, 1)
    planted = np.linalg.inv(truth(root, "sub-01")["precision"])[np.ix_(regions, regions)][pairs]
    bold, confounds = read(root, "rest")
    dirty = np.corrcoef(bold[:, voxels].T)[pairs]
    clean = np.corrcoef(residual(bold[:, voxels], nuisance(confounds)).T)[pairs]
    assert np.corrcoef(clean, planted)[0, 1] > 0.7
    assert abs(clean[planted == 0].mean()) < 0.05 < 0.25 < dirty[planted == 0].mean()


def test_only_patients_have_the_extra_edges(root):
    population = truth(root, "population")
    for name, extra in (("sub-01", False), ("sub-02", population["patient_edges"])):
        linked = (truth(root, name)["precision"] != 0) & ~np.eye(300, dtype=bool)
        assert np.array_equal(linked, population["edges"] | extra)


def test_the_film_is_shared_through_each_subjects_own_topography(root):
    shared = truth(root, "population")["shared_response"][1]
    bold, confounds = read(root, "film_run-2", "sub-02")
    bold, shared = (residual(values, nuisance(confounds)) for values in (bold, shared))
    found = np.linalg.lstsq(shared, bold)[0].ravel()
    own, other = (truth(root, name)["topography"].ravel() for name in ("sub-02", "sub-01"))
    assert np.corrcoef(found, own)[0, 1] > 0.8
    assert np.corrcoef(found, other)[0, 1] < 0.1


@pytest.mark.parametrize("strategy", ["simple", "scrubbing", "compcor"])
def test_nilearn_reads_the_confounds(root, strategy):
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    image = next(root.glob("derivatives/fmriprep/sub-01/func/*rest*preproc_bold.nii.gz"))
    confounds, kept = load_confounds_strategy(str(image), strategy)
    assert confounds.shape[1] >= 29
    assert 0 not in kept
    assert (len(kept) < 147) == (strategy == "scrubbing")


def test_the_validator_accepts_the_raw_dataset(root, validator_errors):
    assert validator_errors(root) == []


@pytest.mark.parametrize(("form", "pattern"), [("surface", "*.gii"), ("cifti", "*.dtseries.nii")])
def test_surface_forms_hold_the_locations_of_the_truth(tmp_path, form, pattern):
    simulate_dataset(tmp_path, form=form, tasks=["rest"], **TINY)
    images = [nib.load(path) for path in tmp_path.rglob(pattern)]
    data = np.hstack([i.agg_data().T if form == "surface" else i.get_fdata() for i in images])
    assert len(data) == 32
    assert np.isfinite(data).all(axis=0).sum() == len(truth(tmp_path, "population")["regions"])


def test_a_run_depends_on_the_seed_and_not_on_the_other_tasks(tmp_path):
    choices = {"all": {}, "film": {"tasks": ["film"]}, "other": {"tasks": ["film"], "seed": 1}}
    content = {}
    for name, options in choices.items():
        folder = simulate_dataset(tmp_path / name, **TINY, **options)
        content[name] = next(folder.rglob("*film_run-2*preproc_bold.nii.gz")).read_bytes()
    assert content["all"] == content["film"] != content["other"]


def test_the_command_passes_its_flags_and_leaves_a_used_folder_alone(tmp_path, capsys):
    arguments = [str(tmp_path), "--n-subjects", "1", "--voxel-size", "25", "--tasks", "rest"]
    main(arguments)
    study = tmp_path / "sourcedata" / "truth" / "study.json"
    with pytest.raises(SystemExit, match="73"):
        main([*arguments, "--seed", "3"])
    assert "not an empty folder" in capsys.readouterr().err
    assert json.loads(study.read_text()).items() >= {"voxel_size": 25, "seed": 0}.items()


@pytest.mark.parametrize("bad", [{"n_volumes": 5}, {"tasks": ["nap"]}, {"voxel_size": 0}])
def test_bad_options_write_nothing(tmp_path, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        simulate_dataset(tmp_path / "new", **bad)
    assert not (tmp_path / "new").exists()
