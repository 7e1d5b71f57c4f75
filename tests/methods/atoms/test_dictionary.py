import tracemalloc

import numpy as np
import pytest
from scipy.optimize import brentq

from bidsapp.methods.atoms import OnlineDictionary, learn_scales, match_atoms
from bidsapp.methods.atoms.online import OnlineFactorisation
from tests.benchmarks.atoms_scenarios import PlantedRuns

SHAPE = (12, 12, 10)


def projected(values, radius, positive):
    sizes = values.clip(0) if positive else abs(values)
    if sizes.sum() > radius:
        level = brentq(lambda t: (sizes - t).clip(0).sum() - radius, 0, sizes.max())
        sizes = (sizes - level).clip(0)
    return sizes * np.sign(values)


@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("reduction", [1, 3])
def test_steps_equal_dense_online_learning(positive, reduction):
    rng = np.random.default_rng(0)
    atoms = rng.random((4, 90)) ** 3
    atoms /= atoms.sum(axis=1, keepdims=True)
    learner = OnlineFactorisation(atoms.astype("f4"), 0.01, positive, rng)
    code_products, data_products = np.zeros((4, 4)), np.zeros((4, 90))
    for step in range(1, 7):
        batch = rng.standard_normal((20, 90), np.float32)
        inside = rng.permutation(90) % reduction == 0
        learner.step(batch, np.flatnonzero(inside).astype(np.uint32))
        codes = np.linalg.solve(atoms @ atoms.T + 0.01 * np.eye(4), atoms @ batch.T)
        code_products += step**-0.92 * (codes @ codes.T / 20 - code_products)
        data_products += step**-0.92 * (codes @ batch / 20 - data_products)
        for k, atom in enumerate(atoms):
            free = atom + (data_products[k] - code_products[k] @ atoms) / code_products[k, k]
            atom[inside] = projected(free[inside], 1 - abs(atom[~inside]).sum(), positive)
    assert np.allclose(learner.atoms, atoms, atol=1e-5)
    assert np.allclose(learner.gram, atoms @ atoms.T, atol=1e-5)


def test_a_dead_atom_is_restarted():
    rng = np.random.default_rng(0)
    atoms = np.float32([np.full(50, 0.02), np.zeros(50)])
    learner = OnlineFactorisation(atoms, 0.01, True, rng)
    learner.step(rng.standard_normal((20, 50), np.float32), np.arange(50, dtype=np.uint32))
    assert atoms[1].sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("parameters", [{}, {"reduction": 8}, {"positive": False}])
def test_planted_atoms_are_recovered(parameters):
    planted = PlantedRuns(6, 100, SHAPE, 8)
    model = OnlineDictionary(8, **parameters).fit(planted)
    assert planted.recovery(model.components_).min() > 0.9
    assert np.allclose(model.components_.max(axis=1), 1)
    assert np.mean(model.components_ != 0) < 0.3


def test_offsets_scales_and_constant_voxels_change_nothing():
    runs = [np.c_[run, np.ones(60)] for run in PlantedRuns(2, 60, SHAPE, 4)]
    plain = OnlineDictionary(4).fit(runs).components_
    moved = OnlineDictionary(4).fit([1e9 + 50 * runs[0], runs[1] / 100]).components_
    assert np.allclose(plain, moved, atol=1e-2)
    assert not plain[:, -1].any()


def test_transform_and_score_are_least_squares():
    planted = PlantedRuns(3, 60, SHAPE, 4)
    model, run = OnlineDictionary(4).fit(planted), planted[0].astype(float)
    scaled = (run - run.mean(axis=0)) / run.std(axis=0)
    codes, residuals = np.linalg.lstsq(model.components_.T, scaled.T)[:2]
    assert np.allclose(model.transform([run])[0], codes.T, atol=1e-4)
    assert model.score([run]) == pytest.approx(1 - residuals.sum() / scaled.size, abs=1e-4)


def test_memory_is_flat_in_the_number_of_runs():
    def peak(n_runs):
        tracemalloc.start()
        OnlineDictionary(4, n_epochs=1).fit(PlantedRuns(n_runs, 50, SHAPE, 4))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    OnlineDictionary(4).fit(PlantedRuns(1, 50, SHAPE, 4))
    assert peak(60) < 1.1 * peak(6)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([], "at least one"),
        (iter([np.eye(5)]), "sequence"),
        ([np.eye(9), np.eye(8)], "voxels, not"),
        ([np.eye(3)], "fewer atoms"),
    ],
)
def test_bad_runs_are_named(runs, message):
    with pytest.raises(ValueError, match=message):
        OnlineDictionary(4).fit(runs)


@pytest.mark.parametrize("signal", [1, 0])
def test_halves_agree_on_signal_and_not_on_noise(signal):
    planted = PlantedRuns(6, 100, SHAPE, 8, signal)
    (scale,) = learn_scales(OnlineDictionary(), planted, [8], groups=[0, 0, 1, 1, 2, 3])
    if signal:
        assert scale.reproducibility.min() > 0.8
        assert scale.held_out_variance > 0.05
    else:
        assert np.median(scale.reproducibility) < 0.1
        assert scale.held_out_variance == pytest.approx(8 / np.prod(SHAPE), rel=0.15)


def test_halves_that_are_too_short_leave_the_atoms_unchecked():
    (scale,) = learn_scales(OnlineDictionary(), PlantedRuns(2, 10, SHAPE, 3), [12], groups=[0, 1])
    assert scale.atoms.shape[0] == 12
    assert np.isnan(scale.reproducibility).all()


def test_matching_ignores_order_and_sign():
    atoms = np.random.default_rng(0).normal(size=(4, 30))
    order, correlations = match_atoms(atoms, -atoms[[2, 0, 3, 1]])
    assert order.tolist() == [1, 3, 0, 2]
    assert np.allclose(correlations, 1)
