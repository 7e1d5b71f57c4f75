import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bidsapp.methods.inference import DesparsifiedLasso, MarginalTest, Relevance, cross_relevance
from bidsapp.methods.inference.design import prepare_rows


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_two_conditions_give_the_paired_t_test_and_its_exact_correction(rng):
    first, second = rng.normal(size=(2, 8, 5)) + 10 * rng.normal(size=(8, 5))
    first += [2.5, -1.5, 0, 0, 0]
    groups, y = np.tile(np.arange(8), 2), np.repeat(["b", "a"], 8)
    test = MarginalTest(20_000).fit(np.vstack([first, second]), y, groups)

    paired = stats.ttest_rel(first, second)
    np.testing.assert_allclose(test.pvalues_, paired.pvalue, rtol=1e-3)
    np.testing.assert_array_equal(np.sign(test.z_), np.sign(paired.statistic))
    flips = 1 - 2 * (np.arange(256)[:, None] >> np.arange(8) & 1)
    null = stats.ttest_1samp(flips[..., None] * (first - second), 0, axis=1).statistic
    exact = np.mean(np.abs(null).max(axis=1)[:, None] >= np.abs(paired.statistic) - 1e-9, axis=0)
    np.testing.assert_allclose(test.corrected_pvalues_, exact, atol=0.01)


def test_pooled_variances_are_corrected_as_all_flips_of_the_pooled_t_say(rng):
    differences = rng.normal(size=(8, 9)) * np.geomspace(0.1, 3, 9) + np.linspace(0.1, 3, 9)
    X, groups = np.vstack([differences, 0 * differences]), np.tile(np.arange(8), 2)
    test = MarginalTest(20_000, prior_dof=4).fit(X, np.repeat([1, 0], 8), groups)

    flipped = (1 - 2 * (np.arange(256)[:, None] >> np.arange(8) & 1))[..., None] * differences
    prior = np.median(np.mean(differences**2, axis=0))
    t = np.abs(flipped.mean(axis=1)) / np.sqrt(8 * flipped.var(axis=1) + 4 * prior)
    exact = np.mean(t.max(axis=1)[:, None] >= t[0] - 1e-9, axis=0)
    np.testing.assert_allclose(test.corrected_pvalues_, exact, atol=0.01)


def test_covariates_give_the_t_test_of_the_full_linear_model(rng):
    site, age = rng.choice(list("abc"), 30), rng.normal(size=30)
    X, y = rng.normal(size=(30, 1)) + age[:, None], rng.normal(size=30) + age + (site == "a")
    design = np.column_stack([y, np.ones(30), age, site == "a", site == "b"])
    coef, squares, *_ = np.linalg.lstsq(design, X[:, 0])
    t = coef[0] / np.sqrt(squares[0] / 25 * np.linalg.inv(design.T @ design)[0, 0])
    covariates = pd.DataFrame({"site": site, "age": age, "months": 12 * age, "same": 1})
    test = MarginalTest().fit(X, y, covariates=covariates)
    assert test.pvalues_[0] == pytest.approx(2 * stats.t.sf(abs(t), 25), rel=1e-4)


@pytest.mark.parametrize("model", [DesparsifiedLasso(), MarginalTest()])
def test_copies_of_a_subjects_sample_add_nothing(rng, model):
    X = rng.normal(size=(30, 20))
    y, groups = X[:, 0] + rng.normal(size=30), np.repeat(np.arange(30), rng.integers(1, 6, 30))
    once = model.fit(X, y).z_
    np.testing.assert_allclose(model.fit(X[groups], y[groups], groups).z_, once, atol=1e-3)
    assert model.fit(X[groups], y[groups]).z_[0] > 1.3 * once[0]


@pytest.mark.parametrize("between", [0, 1.5], ids=["within", "pooled"])
def test_dependent_samples_inflate_nothing_when_the_target_varies_within_subjects(rng, between):
    groups, grouped, naive = np.repeat(np.arange(15), 8), [], []
    for _ in range(100):
        y = rng.normal(size=120) + between * rng.normal(size=15)[groups]
        X = y[:, None] * rng.normal(size=(15, 10))[groups] + rng.normal(size=(120, 10))
        grouped.append(DesparsifiedLasso().fit(X, y, groups).pvalues_)
        naive.append(DesparsifiedLasso().fit(X, y).pvalues_)
    assert np.mean(np.less(grouped, 0.05)) < 0.075
    assert np.mean(np.less(grouped, 0.005)) < 0.012
    assert np.mean(np.less(naive, 0.05)) > 0.2


def test_units_offsets_and_constant_columns_change_nothing(rng):
    X = rng.normal(size=(20, 6))
    y = X[:, 0] + rng.normal(size=20)
    plain = DesparsifiedLasso().fit(X, y)
    moved = np.column_stack([np.full(20, 7.0), (X + 1e7) * [1e-60, 1, 1e60, 1, 1, 1]])
    model = DesparsifiedLasso().fit(moved, 1e-9 * y + 1)
    np.testing.assert_allclose(model.z_, [0, *plain.z_], atol=1e-3)
    assert model.corrected_pvalues_[0] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.full((9, 2), np.nan)}, "NaN"),
        ({"X": np.ones((9, 2))}, "No column"),
        ({"X": np.ones((8, 2))}, "a row for each"),
        ({"y": np.ones(9)}, "two values"),
        ({"y": [np.nan, *range(8)]}, "missing"),
        ({"y": list("abc") * 3}, "3 labels"),
        ({"groups": [1, 2]}, "each of the 9"),
        ({"groups": np.zeros(9)}, "Too few"),
        ({"groups": np.arange(9) // 3}, "Too few"),
        ({"covariates": 2 * np.arange(9)}, "whole target"),
        ({"covariates": [np.nan, *range(8)]}, "missing"),
    ],
)
def test_bad_input_is_refused(rng, change, message):
    sound = {"X": rng.normal(size=(9, 2)), "y": np.arange(9), "groups": None, "covariates": None}
    with pytest.raises(ValueError, match=message):
        prepare_rows(**sound | change, independent=False)


def test_a_chain_and_a_collider_get_weichwalds_cases(rng):
    stimulus = rng.integers(2, size=400)
    state, noise, unrelated, own = rng.normal(size=(4, 400))
    effect = 2 * stimulus + state + 0.5 * own
    X = np.column_stack([effect, effect + noise, state, unrelated])
    found = [
        m.fit(X, stimulus).corrected_pvalues_ < 0.01 for m in (MarginalTest(), DesparsifiedLasso())
    ]
    expected = ["BOTH", "ENCODING_ONLY", "DECODING_ONLY", "NEITHER"]
    assert [Relevance(case).name for case in cross_relevance(*found)] == expected
