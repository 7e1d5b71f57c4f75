import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine
from scipy.signal import butter, sosfiltfilt

from bidsapp.cli.main import main
from bidsapp.io.images import open_image
from bidsapp.numerics.domain import Domain
from bidsapp.simulate import simulate_dataset
from bidsapp.simulate.signals import hrf
from bidsapp.simulate.truth import FOCI
from tests.study import AFFINE, MNI, SHAPE, noise

FOCUS = np.zeros(SHAPE, bool)
FOCUS[:2, :2, :2] = True
FAR = np.indices(SHAPE).sum(axis=0) > 8
QUICK = ("--ecdl-n-clusterings", 5)


def ecdl(study, *flags, level="group"):
    return study.run("--stages", "ecdl", *QUICK, *flags, level=level)


def statmap(folder, stat, desc="ecdl"):
    (path,) = folder.rglob(f"*stat-{stat}_desc-{desc}_statmap.nii.gz")
    return nib.load(path).get_fdata()


def regions(folder):
    (path,) = folder.rglob("*desc-ecdl_regions.tsv")
    return pd.read_csv(path, sep="\t"), json.loads(path.with_suffix(".json").read_text())


def add_pairs(study, count=16, effect=4):
    """Contrasts a and b, which differ in the focus and share a strong pattern of the subject."""
    rng = np.random.default_rng(0)
    for subject in range(count):
        own, first, second = rng.normal(size=(3, *SHAPE))
        study.add_map(f"{subject:02}", 9 * own + first + effect * FOCUS)
        study.add_map(f"{subject:02}", 9 * own + second, f"task-t_{MNI}_contrast-b")


@pytest.fixture
def cohort(study):
    """The focus grows with age, and so with a score that is age plus noise."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=30)
    for subject, value in enumerate(age):
        study.add_map(f"{subject:02}", rng.normal(size=SHAPE) + 3 * value * FOCUS)
    table = pd.DataFrame({"participant_id": [f"sub-{n:02}" for n in range(30)], "age": age})
    table = table.assign(
        score=age + 0.2 * rng.normal(size=30),
        group=np.where(age > 0, "old", "young"),
        site=list("xyz") * 10,
        same=1,
        rare=["case"] * 2 + ["control"] * 28,
    )
    table.loc[3, "score"] = np.nan
    study.write(study.root / "participants.tsv", table[::-1])


def test_two_conditions_give_signed_regions_their_tolerance_and_a_report(study):
    add_pairs(study)
    assert main(study.arguments("--stages", "ecdl", "--nprocs", 1, level="group")) == 0
    p, z = statmap(study.out, "p"), statmap(study.out, "z")
    assert 0 < p[FOCUS].max() <= 0.05 < p[FAR].min()
    assert z[FOCUS].min() > 3
    np.testing.assert_array_equal(statmap(study.out, "z", "selected"), np.where(p <= 0.05, z, 0))
    relevance = statmap(study.out, "relevance")
    assert set(relevance[FOCUS]) == {3}
    assert set(relevance[FAR]) == {0}

    table, about = regions(study.out)
    assert len(table) == 1
    peak = apply_affine(np.linalg.inv(AFFINE), table.loc[0, ["x", "y", "z"]].to_numpy(float))
    assert FOCUS[tuple(peak.round().astype(int))]
    assert about["PositiveMeans"] == "a"
    assert about["DeltaMm"] == pytest.approx(statmap(study.out, "delta").max())
    page = (study.out / "group.html").read_text()
    assert f"δ = {about['DeltaMm']:.0f} mm: 1." in page
    assert "Not a direct cause" in page


@pytest.mark.parametrize("method", ["cdl", "ridge", "multisplit"])
def test_other_methods_find_the_focus_with_the_sign_of_the_order_given(study, method):
    add_pairs(study, 24)
    assert ecdl(study, "--ecdl-method", method, "--ecdl-conditions", "b", "a") == 0
    selected = statmap(study.out, "z", "selected")
    assert selected[FOCUS].max() < -2
    assert not selected[FAR].any()


def test_knockoffs_select_nothing_from_a_single_focus_and_state_their_error_rate(study):
    add_pairs(study)
    assert ecdl(study, "--ecdl-method", "ecko") == 0
    table, about = regions(study.out)
    assert table.empty
    assert about["ErrorRate"] == "false discovery rate"


def test_noise_gives_a_report_without_findings(study):
    add_pairs(study, effect=0)
    assert main(study.arguments("--stages", "ecdl", "--nprocs", 1, *QUICK, level="group")) == 0
    assert not statmap(study.out, "relevance").any()
    assert "no evidence of absence" in (study.out / "group.html").read_text()


def test_sessions_do_not_count_as_subjects(study):
    for subject in range(4):
        for session in range(5):
            values = noise(1, 5 * subject + session)[..., 0]
            for name in "ab":
                study.add_map(subject, values, f"ses-{session}_task-t_{MNI}_contrast-{name}")
    assert ecdl(study) != 0
    assert not list(study.out.rglob("*ecdl_statmap*"))


@pytest.mark.usefixtures("cohort")
def test_a_target_joins_on_the_id_and_a_covariate_explains_it_away(study):
    assert ecdl(study, "--target", "score", "--covariates", "site") == 0
    assert statmap(study.out, "z", "selected")[FOCUS].min() > 3
    assert len(regions(study.out)[1]["Subjects"]) == 29
    assert ecdl(study, "--target", "score", "--covariates", "age") == 0
    assert regions(study.out)[0].empty


@pytest.mark.usefixtures("cohort")
def test_of_two_groups_the_last_is_positive(study):
    assert ecdl(study, "--target", "group") == 0
    assert regions(study.out)[1]["PositiveMeans"] == "young"
    assert statmap(study.out, "z", "selected")[FOCUS].max() < -3


@pytest.mark.usefixtures("cohort")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "two contrasts to tell apart"),
        (("--target", "site"), "has 3 groups"),
        (("--target", "same"), "the same for every subject"),
        (("--target", "age", "--ecdl-conditions", "c"), "names c"),
        (("--ecdl-conditions", "a", "a"), "needs 2 different names"),
    ],
)
def test_questions_that_cannot_be_answered_are_refused(study, capsys, flags, message):
    assert ecdl(study, *flags) != 0
    assert message in capsys.readouterr().err


def test_workers_do_not_change_the_maps(study):
    add_pairs(study, 8)
    assert ecdl(study) == 0
    flags = ["--stages", "ecdl", "--no-reports", "--nprocs", 2, *QUICK]
    assert main(list(map(str, [study.root, study.folder / "other", "group", *flags]))) == 0
    for stat, desc in [("z", "ecdl"), ("p", "marginal")]:
        np.testing.assert_array_equal(
            statmap(study.out, stat, desc), statmap(study.folder / "other", stat, desc)
        )


@pytest.mark.parametrize("extension", [".func.gii", ".dscalar.nii"])
def test_a_patch_of_cortex_is_found(study, extension):
    from nilearn.datasets import load_fsaverage

    from bidsapp.numerics.geometry import Mesh

    vertices = load_fsaverage()["pial"].parts["left"].coordinates
    distances = np.linalg.norm(vertices - vertices[0], axis=1)
    inside = distances < 25
    patch = distances[inside] < 6
    if extension == ".func.gii":
        domain, space = Domain((Mesh(inside, "L"),)), "hemi-L_space-fsaverage5"
    else:
        axis = nib.cifti2.BrainModelAxis.from_mask(inside, "CortexLeft")
        domain, space = Domain.from_brain_models(axis), "space-fsaverage_den-10k"
    rng = np.random.default_rng(0)
    for subject, (name, effect) in [(s, c) for s in range(16) for c in [("a", 4), ("b", 0)]]:
        path = study.path(f"sub-{subject}_task-t_{space}_contrast-{name}_stat-effect_statmap")
        path.parent.mkdir(parents=True, exist_ok=True)
        (image,) = domain.to_images(rng.normal(size=domain.size) + effect * patch).values()
        image.to_filename(f"{path}{extension}")
    assert main(study.arguments("--stages", "ecdl", "--nprocs", 1, *QUICK, level="group")) == 0
    (path,) = study.out.rglob(f"*stat-p_desc-ecdl_statmap{extension}")
    (p,) = open_image([path]).read()
    p = p[np.isfinite(p)]
    assert np.median(p[patch]) <= 0.05 < p[distances[inside] > 20].min()


@pytest.mark.parametrize("flags", [(), ("--ecdl-trial-target", "size")], ids=["types", "column"])
def test_one_subjects_trials_give_the_focus(study, flags):
    rng, onsets = np.random.default_rng(0), np.arange(6.0, 220, 9)
    for run in (1, 2):
        types = rng.permutation(np.resize(["a", "b"], len(onsets)))
        sizes = (types == "a") + 0.1 * rng.normal(size=len(onsets))
        signal = hrf(2 * np.arange(120)[:, None] - onsets, 5) @ sizes
        study.add_run(
            f"sub-01_task-t_run-{run}",
            data=noise(120, run) + (200 * FOCUS[..., None] * signal).astype("f4"),
            events=pd.DataFrame(
                {"onset": onsets, "duration": 0, "trial_type": types, "size": sizes}
            ),
        )
    assert ecdl(study, *flags, level="participant") == 0
    selected = statmap(study.out, "z", "selected")
    assert selected[FOCUS].min() > 3
    assert not selected[FAR].any()


def test_a_modulation_does_not_turn_a_common_response_into_a_difference(study):
    rng, onsets = np.random.default_rng(0), np.arange(6.0, 220, 9)
    signal = hrf(2 * np.arange(120)[:, None] - onsets, 5).sum(axis=1)
    for run in (1, 2):
        types = rng.permutation(np.resize(["a", "b"], len(onsets)))
        events = pd.DataFrame({"onset": onsets, "duration": 0, "trial_type": types})
        study.add_run(
            f"sub-01_task-t_run-{run}",
            data=noise(120, run) + (400 * FOCUS[..., None] * signal).astype("f4"),
            events=events.assign(modulation=1 + 2 * (types == "a")),
        )
    assert ecdl(study, level="participant") == 0
    assert statmap(study.out, "p", "marginal")[FOCUS].min() > 0.05


def test_low_passed_runs_stop_only_the_test_of_two_conditions(study, capsys):
    rng, onsets = np.random.default_rng(0), np.arange(6.0, 220, 9)
    events = pd.DataFrame({"onset": onsets, "duration": 0, "size": rng.normal(size=24)})
    data = sosfiltfilt(butter(2, [0.01, 0.08], "band", fs=0.5, output="sos"), noise(120))
    events["trial_type"] = rng.permutation(["a", "b"] * 12)
    study.add_run(desc="denoised", data=data.astype("f4"), events=events)
    assert ecdl(study, level="participant") == 65
    assert "low-pass filtered" in capsys.readouterr().err
    assert ecdl(study, "--ecdl-trial-target", "size", level="participant") == 0
    assert study.run("--stages", "decoding", "--decoding-method", "ridge") == 0


@pytest.mark.parametrize("stage", ["ecdl", "decoding"])
def test_copies_of_one_map_are_refused(study, capsys, stage):
    rng = np.random.default_rng(0)
    table = {"participant_id": [f"sub-{n}" for n in range(8)], "age": range(8)}
    study.write(study.root / "participants.tsv", pd.DataFrame(table))
    first, second, *own = rng.normal(size=(10, *SHAPE))
    for subject, values in enumerate(own):
        for name, given in zip("abcd", (first, second, values, values), strict=True):
            study.add_map(subject, given, f"task-t_{MNI}_contrast-{name}")
    for flags, message in [
        (("a", "b"), "All 8 subjects have identical maps"),
        (("a", "--target", "age"), "All 8 subjects have identical maps"),
        (("c", "d"), "the same map for c"),
    ]:
        assert study.run("--stages", stage, f"--{stage}-conditions", *flags, level="group") == 65
        assert message in " ".join(capsys.readouterr().err.split())


def test_a_slow_trial_target_is_filtered(study):
    onsets = np.arange(6.0, 220, 4)
    events = pd.DataFrame({"onset": onsets, "duration": 0, "trial_type": "a"})
    study.add_run(data=noise(120), events=events.assign(value=np.sin(onsets / 12)))
    assert ecdl(study, "--ecdl-trial-target", "value", level="participant") == 0
    assert "autoregression" in next(study.out.rglob("log/*ecdl.json")).read_text()


@pytest.mark.slow
def test_the_demos_foci_are_relevant_and_nothing_else_is(tmp_path):
    root = simulate_dataset(tmp_path / "bids", tasks=("localizer",))
    for level, stage in [("participant", "hrf"), ("group", "ecdl")]:
        flags = ["--stages", stage, "--nprocs", "1", *["--no-reports"] * (stage == "hrf")]
        assert main([str(root), str(tmp_path / "out"), level, *flags]) == 0
    assert "has not shown the power" in (tmp_path / "out/group.html").read_text()
    image = nib.load(next(tmp_path.glob("out/group/*stat-relevance*.nii.gz")))
    found = apply_affine(image.affine, np.argwhere(image.get_fdata() > 0))
    distances = np.linalg.norm(found[:, None] - [*FOCI["face"], *FOCI["house"]], axis=2)
    assert distances.min(axis=0).max() < 8
    assert distances.min(axis=1).max() < 24


@pytest.mark.usefixtures("cohort")
def test_a_handful_of_subjects_beside_many_is_refused(study, capsys):
    assert ecdl(study, "--target", "rare") == 65
    assert "5 subjects in each group, and rare case has 2" in capsys.readouterr().err


@pytest.mark.usefixtures("cohort")
def test_a_subject_without_a_value_does_not_shrink_the_mask(study):
    study.add_map("03", np.where(FOCUS, np.nan, 1.0))
    flags = ["--stages", "ecdl", "decoding", "--decoding-method", "ridge", "--target", "score"]
    assert ecdl(study, *flags) == 0
    assert statmap(study.out, "z", "selected")[FOCUS].min() > 3
    assert statmap(study.out, "weight", "decoding")[FOCUS].min() > 0
