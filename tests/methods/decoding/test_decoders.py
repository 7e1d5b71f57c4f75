import numpy as np
import pytest
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.metrics import average_precision_score

from bidsapp.methods import decoding
from bidsapp.methods.decoding.features import effects, standardise
from bidsapp.methods.decoding.targets import Classes
from bidsapp.numerics.domain import Domain
from tests.io.test_surfaces import FACES, VERTICES
from tests.methods.decoding import planted

MASK = planted.ellipsoid((11, 12, 10))


@pytest.fixture(scope="module")
def three():
    return planted.classes(0, MASK, 240, 3, amplitude=1.6)


@pytest.fixture(scope="module")
def value():
    return planted.values(0, MASK, 260)


def recovery(support, weights):
    return average_precision_score(support, abs(np.atleast_2d(weights)).max(axis=0))


@pytest.mark.parametrize("name", planted.CLASSIFIERS)
def test_classifiers_learn_named_classes_in_any_units(name, three):
    X, y = 1e-4 * three.X + 0.01, np.array(["x", "None", "é"])[three.y]
    X[:, 5] = 3
    model = planted.make(name, MASK).fit(X[:60], y[:60], np.arange(60) // 15)
    assert model.score(X[60:], y[60:]) > 0.85
    assert model.coef_.shape == (3, X.shape[1])
    assert not model.coef_[:, 5].any()
    by_hand = (X @ model.coef_.T + model.intercept_).argmax(axis=1)
    np.testing.assert_array_equal(model.predict(X), model.classes_[by_hand])


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("unit", [1e-50, 1e50])
def test_units_beyond_single_precision_standardise_alike(three, unit, scale):
    X = three.X.astype(float)
    np.testing.assert_allclose(standardise(unit * X, scale)[0], standardise(X, scale)[0], atol=1e-5)


@pytest.mark.parametrize("name", planted.REGRESSORS)
def test_regressors_predict_in_the_units_of_the_target(name, value):
    X, y = 50 * value.X + 1000, 7 * value.y + 100
    assert planted.make(name, MASK).fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.65


@pytest.mark.parametrize("name", planted.CLASSIFIERS)
def test_a_rare_class_is_predicted_too(name):
    shares, gains = [], []
    for seed in range(3):
        X, y, _ = planted.classes(seed, MASK, 400, amplitude=0.9)
        train = np.flatnonzero((np.arange(200) < 30) | (y[:200] == 0))
        predictions = planted.make(name, MASK).fit(X[train], y[train]).predict(X[200:])
        peer = LogisticRegression(class_weight="balanced").fit(X[train], y[train])
        shares.append(predictions.mean())
        gains.append(np.mean(predictions == y[200:]) - peer.score(X[200:], y[200:]))
    assert 0.4 < np.mean(shares) < 0.6
    assert np.mean(gains) > 0


@pytest.mark.parametrize("n_features", [10, 200])
def test_ridge_is_scikit_learns_at_the_chosen_penalty(n_features, value):
    X, y = value.X[:80, :n_features].astype(float), value.y[:80] + value.X[:80, 0]
    X /= X.std(axis=0)
    model = decoding.RidgeRegressor().fit(X, y)
    peer = Ridge(model.alpha_ * n_features).fit(X, y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-3)


def test_screening_is_the_f_test_of_the_training_samples(three):
    train = np.arange(50)
    parts = effects(standardise(three.X)[0], train, Classes(three.y).directions(train))
    share = np.sum(parts**2, axis=1)
    expected = f_classif(three.X[train].astype(float), three.y[train])[0]
    np.testing.assert_allclose(share / (1 - share) * 47 / 2, expected, rtol=1e-3, atol=1e-4)


def test_spatial_methods_recover_regions_better_than_the_lasso(value):
    X, y, support = value.X[:80], value.y[:80], value.support
    lasso = recovery(support, LassoCV(alphas=15, eps=0.02, cv=3, tol=1e-3).fit(X, y).coef_)
    for name in ("TVL1", "GraphNet", "SparseVariation", "FReM"):
        model = planted.make(f"{name}Regressor", MASK).fit(X, y)
        assert recovery(support, model.coef_) > lasso + 0.1, name
    selector = decoding.RandomizedClusteredLasso(MASK, n_repeats=20).fit(X, y)
    assert recovery(support, selector.frequencies_) > lasso + 0.1


def test_selection_frequencies_cover_the_regions_of_every_class(three):
    selector = decoding.RandomizedClusteredLasso(MASK, n_repeats=15, n_clusters=80)
    selector.fit(three.X[:90], three.y[:90])
    assert len(selector.alphas_) == 3
    assert recovery(three.support, selector.frequencies_) > 2 * three.support.mean()


def test_the_ensemble_is_stabler_than_one_member(value):
    def agreement(n_splits):
        model = decoding.FReMRegressor(MASK, n_splits=n_splits, refine=False)
        maps = [model.fit(value.X[half::2], value.y[half::2]).coef_ for half in (0, 1)]
        return np.corrcoef(maps)[0, 1]

    assert agreement(30) > agreement(1) + 0.1


def test_refining_finds_a_fine_pattern_in_a_small_region():
    region = planted.ellipsoid((6, 6, 6))
    X, y, _ = planted.patterns(0, region, 300, amplitude=0.15)
    plain, refined = (
        decoding.FReMClassifier(region, refine=refine).fit(X[:80], y[:80]).score(X[80:], y[80:])
        for refine in (False, True)
    )
    assert refined > max(plain + 0.15, 0.85)


@pytest.mark.parametrize("name", ["FReM", "TVL1", "GraphNet", "SparseVariation"])
def test_a_patch_of_a_mesh_is_found(name):
    patch, y = np.linalg.norm(VERTICES - [4, 4, 0], axis=1) < 4, np.arange(80) % 2
    X = np.random.default_rng(0).normal(size=(80, len(patch))) + np.outer(y, patch)
    model = planted.make(f"{name}Classifier", Domain.from_mesh(VERTICES, FACES)).fit(X, y)
    assert average_precision_score(patch, model.coef_[0]) > 0.9


@pytest.mark.parametrize("kind", [decoding.ReNA, decoding.Ward])
def test_transformers_project_on_cluster_means(kind, three):
    model = kind(MASK, n_clusters=40).fit(three.X[:30])
    phi = model.inverse_transform(np.eye(40))
    np.testing.assert_allclose(phi @ phi.T, np.eye(40), atol=1e-12)
    means = np.bincount(model.labels_, three.X[0]) / np.bincount(model.labels_)
    smoothed = model.inverse_transform(model.transform(three.X[:1]))
    np.testing.assert_allclose(smoothed[0], means[model.labels_], atol=1e-5)


def test_bad_input_is_named(three):
    model, X, y = decoding.FReMClassifier(MASK), three.X[:20], three.y[:20]
    for arguments, message in [
        ((X[:, 1:], y), "but the mask has"),
        ((X, 0 * y), "two classes"),
        ((X, y, [1, 2]), "groups has shape"),
        ((0 * X, y), "constant"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
