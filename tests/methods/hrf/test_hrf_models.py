"""The estimates, against planted responses, least squares, a general optimiser and nilearn."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.hrf import (
    GLM,
    TIMES,
    RankOneGLM,
    canonical_hrf,
    compare_scores,
    design_matrix,
    held_out_scores,
)
from tests.methods.hrf.planted import (
    LAGS,
    box_mask,
    double_gamma,
    noise,
    random_events,
    study,
    task_signal,
)

PLAIN = {"high_pass": None, "ar_order": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def responding(rng, count=60, size=8.0, conditions="abc", **options):
    peaks = rng.choice(np.linspace(4, 6.5, 11), count)
    amplitudes = {name: size * rng.uniform(0.5, 1.5, count) for name in conditions}
    return *study(rng, amplitudes, peaks, **options), peaks


def full_design(model, events, n_volumes=160):
    """Centred regressors of shape (volumes, conditions, curves)."""
    columns = [design_matrix(events, n_volumes, 2.0, hrf=curve) for curve in model.basis_.curves.T]
    design = np.stack(columns, axis=-1)
    return design - design.mean(axis=0)


def test_the_canonical_hrf_is_the_double_gamma():
    np.testing.assert_allclose(canonical_hrf(LAGS), double_gamma(), atol=1e-5)


def test_regressors_are_convolutions_whatever_the_durations_and_the_order(rng):
    events = random_events(rng, 200, spacing=12).assign(duration=np.resize([0.5, 3, 20], 15))
    expected = task_signal(events, 100, 2.0, {"a": 1.0}, np.array([5.0]))[:, 0]
    found = design_matrix(events.sample(frac=1, random_state=0), 100, 2.0)
    np.testing.assert_allclose(found["a"], expected, atol=2e-3)
    early = design_matrix(events.assign(onset=events.onset - 20, modulation=-2), 90, 2.0)
    np.testing.assert_allclose(early["a"], -2 * expected[10:], atol=4e-3)


def test_an_impulse_weighs_as_much_as_one_second():
    impulse = design_matrix(pd.DataFrame({"onset": [10.5], "duration": [np.nan]}), 50, 1.0)
    second = design_matrix(pd.DataFrame({"onset": [10.0], "duration": [1.0]}), 50, 1.0)
    np.testing.assert_allclose(impulse, second, atol=3e-3)


@pytest.mark.parametrize("basis", ["3hrf", "fir"])
@pytest.mark.parametrize(
    "make",
    [
        lambda basis: RankOneGLM(2.0, basis),
        lambda basis: RankOneGLM(2.0, basis, shrinkage=False),
        lambda basis: RankOneGLM(2.0, basis, separate=True),
        lambda basis: RankOneGLM(2.0, basis, shrinkage=False, separate=True),
        lambda basis: GLM(2.0, basis),
        lambda basis: GLM(2.0, basis, separate=True),
    ],
    ids=["shrunk", "r1glm", "shrunk-r1glms", "r1glms", "glm", "glms"],
)
def test_every_model_recovers_nearly_noiseless_responses(rng, make, basis):
    peaks = np.repeat([4.5, 5.0, 5.5], 10)
    amplitudes = {"a": np.resize([400.0, -400.0], 30), "b": np.full(30, 200.0)}
    runs, events = study(rng, amplitudes, peaks, n_runs=2)
    model = make(basis).fit(runs, events)
    np.testing.assert_allclose(model.coef_, list(amplitudes.values()), rtol=0.06)
    np.testing.assert_allclose(model.time_to_peak_, peaks, atol=0.25)
    np.testing.assert_allclose(model.width_, 5.26 * peaks / 5, rtol=0.1)
    unseen = random_events(rng, 200)
    expected = task_signal(unseen, 100, 2.0, amplitudes, peaks)
    assert np.std(model.predict(unseen, 100) - expected) < 0.1 * expected.std()
    assert (np.sign(model.contrast("a - b").z) == np.sign(amplitudes["a"])).all()


@pytest.mark.parametrize("basis", ["3hrf", "fir"])
@pytest.mark.parametrize("shrinkage", [True, False])
def test_hrfs_peak_at_one_and_lean_toward_the_canonical(rng, basis, shrinkage):
    runs, events, _ = responding(rng, 200, size=np.resize([0, 6, -6], 200))
    curves = RankOneGLM(2.0, basis, shrinkage=shrinkage).fit(runs, events).hrf_curves(slice(None))
    np.testing.assert_allclose(np.abs(curves).max(axis=1), 1)
    assert (curves @ canonical_hrf(TIMES) > 0).all()


def test_a_very_early_hrf_keeps_its_sign_in_every_voxel(rng):
    """Some of these HRFs have a negative inner product with the canonical one."""
    events = random_events(rng, 800, "a")
    shapes = [canonical_hrf(TIMES), np.gradient(canonical_hrf(TIMES), TIMES)]
    level, slope = (design_matrix(events, 400, 2.0, hrf=shape).to_numpy() for shape in shapes)
    data = 40 * (slope + level * np.linspace(-0.03, 0.15, 200)) + noise(rng, 400, 200)
    model = RankOneGLM(2.0).fit([data], [events])
    assert (model.contrast("a").z > 5).all()
    assert (model.time_to_peak_ < 3.5).all()
    assert (model.hrf_curves(slice(None)) @ shapes[0] > 0).all()


@pytest.mark.parametrize("separate", [False, True])
def test_the_published_estimators_reach_the_minimum_of_their_objectives(rng, separate):
    (run,), events, _ = responding(rng, 8, size=5)
    model = RankOneGLM(2.0, shrinkage=False, separate=separate, **PLAIN).fit([run], events)
    design = full_design(model, events[0])

    def fit_at(hrf, y):
        own = design @ hrf
        pairs = [np.c_[column, own.sum(axis=1) - column] for column in own.T]
        fits = [np.linalg.lstsq(matrix, y) for matrix in (pairs if separate else [own])]
        return sum(fit[1][0] for fit in fits), [fit[0][0] for fit in fits] if separate else fits[0][
            0
        ]

    for y, hrf, coef in zip(
        (run - run.mean(0)).T, model.hrf_weights_.T, model.coef_.T, strict=True
    ):
        best = optimize.minimize(lambda h, y: fit_at(np.r_[1, h], y)[0], [0, 0], args=(y,))
        residual, amplitudes = fit_at(hrf, y)
        assert residual <= best.fun * (1 + 1e-6)
        np.testing.assert_allclose(coef, amplitudes, atol=1e-4)


def test_the_glm_is_least_squares_with_its_f_test(rng):
    (run,), events, _ = responding(rng, 20, size=2)
    model = GLM(2.0, "3hrf", **PLAIN).fit([run], events)
    design, data = full_design(model, events[0]), run - run.mean(axis=0)
    weights, full = np.linalg.lstsq(design.reshape(160, 9), data)[:2]
    np.testing.assert_allclose(model.response_weights_.reshape(9, -1), weights, atol=1e-3)
    reduced = np.linalg.lstsq(np.c_[design[:, 0] + design[:, 1], design[:, 2]], data)[1]
    expected = stats.f.sf((reduced - full) / 3 / (full / 150), 3, 150)
    np.testing.assert_allclose(model.contrast("a - b").p, expected, rtol=1e-3)


@pytest.mark.parametrize("separate", [False, True])
def test_with_one_curve_the_rank_one_model_is_the_glm(rng, separate):
    runs, events, _ = responding(rng)
    first, second = (
        model(2.0, "canonical", separate=separate).fit(runs, events).contrast("a - c")
        for model in (RankOneGLM, GLM)
    )
    for name in ("effect", "variance", "z"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), 1e-4, 1e-4)


def test_a_canonical_fit_on_white_noise_agrees_with_nilearn(rng):
    from nilearn.glm import compute_contrast
    from nilearn.glm.first_level import make_first_level_design_matrix, run_glm

    (run,), events, _ = responding(rng, 300, size=4, rho=0)
    confounds = rng.normal(size=(160, 3))
    design = make_first_level_design_matrix(
        np.arange(160) * 2.0, events[0], "spm", high_pass=1 / 128, add_regs=confounds
    )
    fit, identity = run_glm(run, design.to_numpy(), noise_model="ols"), np.eye(design.shape[1])
    model = RankOneGLM(2.0, "canonical").fit([run], events, [confounds])
    expected, found = compute_contrast(*fit, identity[0] - identity[1]), model.contrast("a - b")
    np.testing.assert_allclose(found.effect, expected.effect_size(), atol=0.2)
    np.testing.assert_allclose(found.variance, expected.effect_variance(), rtol=0.08)
    np.testing.assert_allclose(found.z, expected.z_score(), atol=0.15)
    expected = compute_contrast(*fit, identity[:2], "F")
    np.testing.assert_allclose(model.contrast("a; b").z, expected.z_score(), atol=0.2)


@pytest.mark.parametrize("basis", ["3hrf", "fir"])
def test_planted_peak_times_are_recovered(rng, basis):
    runs, events, peaks = responding(rng, 500)
    found = RankOneGLM(2.0, basis).fit(runs, events).time_to_peak_
    assert np.corrcoef(found, peaks)[0, 1] > 0.85


@pytest.mark.parametrize(("basis", "delay"), [("3hrf", -3), ("fir", -3.5), ("fir", 4), ("fir", 6)])
def test_a_response_that_the_canonical_hrf_misses_is_found(rng, basis, delay):
    runs, (events,) = study(rng, {"a": 8.0, "b": 4.0}, np.full(300, 5.0), n_volumes=200)
    shifted = [events.assign(onset=events.onset - delay)]
    assert np.median(GLM(2.0).fit(runs, shifted).contrast("a").z) < 2
    model = RankOneGLM(2.0, basis).fit(runs, shifted)
    assert np.median(model.contrast("a").z) > 4
    # No basis can follow a response that starts before its onset; it can only peak early.
    peak = np.median(model.time_to_peak_)
    assert peak < 3.5 if delay < 0 else peak == pytest.approx(5 + delay, abs=0.5)


@pytest.mark.parametrize("smooth", [True, False])
def test_neighbours_count_as_far_as_they_share_an_hrf(rng, smooth):
    shape, peaks = (11, 12, 12), np.repeat(np.linspace(4, 6.5, 11), 144)
    peaks = peaks if smooth else rng.permutation(peaks)
    runs, events = study(rng, {"a": 5.0, "b": 5.0}, peaks)
    near, alone, plain = (
        np.std(RankOneGLM(2.0, **options).fit(runs, events).time_to_peak_ - peaks)
        for options in ({"mask": box_mask(shape)}, {}, {"shrinkage": False})
    )
    assert near < (0.6 if smooth else 1.02) * alone
    assert alone < plain


def test_censored_volumes_and_confounds_change_nothing(rng):
    (run,), events, _ = responding(rng)
    motion = rng.normal(size=(160, 2))
    confounds = [np.c_[motion, motion[:, 0], np.eye(160)[:, [0, 50, 51]]]]
    spoilt = run + motion @ rng.normal(0, 20, (2, 60))
    spoilt[[0, 50, 51]] = np.nan
    first, second = (RankOneGLM(2.0).fit([data], events, confounds) for data in (run, spoilt))
    np.testing.assert_allclose(first.contrast("a").z, second.contrast("a").z, atol=1e-3)


def test_runs_may_differ_in_timing_noise_and_conditions(rng):
    peaks = np.full(300, 5.0)
    (first,), (early,) = study(rng, {"a": 6.0, "b": 2.0}, peaks)
    (second,), (late,) = study(rng, {"a": 6.0, "c": 4.0}, peaks, n_volumes=300, t_r=1.0)
    second += noise(rng, 300, 300)
    model = RankOneGLM([2.0, 1.0]).fit([first, second], [early, late])
    np.testing.assert_allclose(model.coef_.mean(axis=1), [6, 2, 4], atol=0.35)
    contrast = model.contrast("c - b")
    assert contrast.effect.var() == pytest.approx(contrast.variance.mean(), rel=0.2)
    with pytest.raises(ValueError, match="predict needs one"):
        model.predict(early, 160)


def test_a_condition_that_cannot_be_estimated_spoils_only_its_own_contrasts(rng):
    runs, (events,), _ = responding(rng)
    twin = events[events.trial_type == "c"].assign(trial_type="twin")
    late = pd.DataFrame({"onset": [330.0], "duration": 1.0, "trial_type": "late"})
    model = RankOneGLM(2.0).fit(runs, [pd.concat([events, twin, late])])
    expected = RankOneGLM(2.0).fit(runs, [events]).contrast("a - b").z
    assert np.std(model.contrast("a - b").z - expected) < 0.2
    assert model.is_estimable("c + twin")
    for contrast in ("c - twin", "late"):
        with pytest.raises(ValueError, match="cannot be estimated"):
            model.contrast(contrast)


@pytest.mark.parametrize("model", [RankOneGLM(2.0), RankOneGLM(2.0, shrinkage=False), GLM(2.0)])
def test_units_do_not_matter_and_a_constant_voxel_is_no_effect(rng, model):
    (run,), events, _ = responding(rng)
    run[:, 0] = 7
    z = model.fit([run], events).contrast("a").z
    assert z[0] == 0
    for scale in (1e-8, 1e8):
        np.testing.assert_allclose(model.fit([run * scale], events).contrast("a").z, z, atol=1e-3)


@pytest.mark.parametrize("n_runs", [1, 3])
def test_held_out_scores_reward_a_true_hrf_and_not_noise(rng, n_runs):
    amplitude = np.repeat([10.0, 0.0], 200)
    runs, events = study(rng, {"a": amplitude, "b": amplitude}, np.full(400, 3.8), n_runs)
    learned, fixed = (held_out_scores(m, runs, events) for m in (RankOneGLM(2.0), GLM(2.0)))
    assert abs(learned[200:].mean()) < 0.03
    table = compare_scores(learned, fixed).set_index("locations")
    assert 195 <= table.loc["responsive", "count"] <= 210
    assert table.loc["responsive", "improved"] > 0.9


def test_too_few_steps_are_reported(rng):
    runs, events, _ = responding(rng)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        RankOneGLM(2.0, max_iter=1).fit(runs, events)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda run, events: (run, events), "lists with an item per run"),
        (lambda run, events: ([run, run], [events]), "1 items for 2 runs"),
        (lambda run, events: ([run, run[:, 1:]], [events] * 2), "number of voxels"),
        (lambda run, events: ([run], [events.assign(onset=events.onset * 1e3)]), "milliseconds"),
        (lambda run, events: ([run], [events.assign(onset=np.nan)]), "finite number as its onset"),
        (lambda run, events: ([run], [events.assign(duration=-1)]), "negative duration"),
        (lambda run, events: ([run], [events.assign(onset=400)]), "No event has a response"),
        (lambda run, events: ([run], [events[:0]]), "no events"),
        (lambda run, events: ([run], [events], [run[1:, :2]]), "do not fit 160 volumes"),
        (lambda run, events: ([0 * run], [events]), "No voxel varies"),
        (lambda run, events: ([run[:20]], [events.assign(trial_type=events.index)]), "degrees of"),
    ],
)
def test_bad_input_is_named(rng, spoil, message):
    (run,), (events,), _ = responding(rng, 5)
    with pytest.raises(ValueError, match=message):
        RankOneGLM(2.0).fit(*spoil(run, events))
