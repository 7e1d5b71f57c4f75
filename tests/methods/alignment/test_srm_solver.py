import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

from bidsapp.methods.alignment import SharedResponseModel
from bidsapp.methods.alignment.forms import GramForm, VoxelForm, reduce_subject
from bidsapp.methods.alignment.series import as_subjects
from bidsapp.methods.alignment.solver import FormGroup, alternate
from tests.benchmarks.alignment_scenarios import film, shared_courses
from tests.methods.alignment import textbook

WIDTHS = (20, 90, 35, 150)


def forms_of(series):
    return [reduce_subject(subject).form for subject in as_subjects(series)]


def test_each_subject_takes_the_smaller_form():
    forms = forms_of(film(4, WIDTHS, 60))
    assert [type(form) for form in forms] == [VoxelForm, GramForm] * 2
    assert [form.matrix.shape for form in forms] == [(60, 20), (60, 60), (60, 35), (60, 60)]


@pytest.mark.parametrize("probabilistic", [True, False])
def test_iterates_are_those_of_the_voxel_space_formulas(probabilistic):
    series = [3 + (n + 1) * x for n, x in enumerate(film(4, WIDTHS, 60, n_components=4, signal=3))]
    start = textbook.centred([np.random.default_rng(0).normal(size=(60, 4))])[0]
    found = alternate(FormGroup(forms_of(series)), start, 6, probabilistic)
    response, _, noise, covariance = textbook.iterate(
        textbook.centred(series), start, 6, probabilistic
    )
    np.testing.assert_allclose(found.response, response, atol=1e-3)
    np.testing.assert_allclose(found.noise, noise, rtol=1e-4)
    np.testing.assert_allclose(found.covariance, covariance, atol=1e-3)


@pytest.mark.parametrize("name", ["SRM", "DetSRM"])
def test_iterates_agree_with_brainiak_from_its_start(name):
    peer = getattr(pytest.importorskip("brainiak.funcalign.srm"), name)
    series = textbook.centred(film(4, WIDTHS, 60, n_components=4, signal=3))
    data, probabilistic = [x.T for x in series], name == "SRM"
    first, last = (peer(n_iter=n, features=4).fit(data) for n in (1, 10))
    # BrainIAK's first E-step has unit noise and covariance.
    uncertainty = np.eye(4) / (1 + len(series)) if probabilistic else 0.0
    group = FormGroup(forms_of(series))
    found = alternate(group, first.s_.T, 10, probabilistic, uncertainty)
    assert abs(found.response - last.s_.T).max() < 1e-4 * abs(last.s_).max()
    if probabilistic:
        np.testing.assert_allclose(found.noise, last.rho2_, rtol=1e-4)
        np.testing.assert_allclose(group.weights()[0], last.w_[0], atol=1e-4)


def test_the_objective_is_the_gaussian_log_likelihood():
    series = film(3, (8, 50, 12), 40, n_components=2, signal=2)
    model = SharedResponseModel(2, projection="orthonormal").fit(series)
    maps = np.concatenate(model.maps_)
    noise = np.repeat(model.noise_variance_, (8, 50, 12))
    law = multivariate_normal(cov=maps @ model.response_covariance_ @ maps.T + np.diag(noise))
    assert model.objective_[-1] == pytest.approx(law.logpdf(np.hstack(series)).sum(), rel=1e-5)


@pytest.mark.parametrize("model", ["probabilistic", "deterministic"])
@pytest.mark.parametrize("signal", [0, 3])
def test_the_objective_never_falls(model, signal):
    series = film(4, WIDTHS, 60, n_components=4, signal=signal)
    objective = SharedResponseModel(6, 40, model=model).fit(series).objective_
    assert np.diff(objective).min() > -1e-6 * abs(objective[0])
    assert objective[-1] > objective[0]


@pytest.mark.parametrize("projection", ["auto", "ridge", "orthonormal"])
@pytest.mark.parametrize("n_components", [3, 6])
def test_noiseless_series_are_recovered(projection, n_components):
    rng = np.random.default_rng(0)
    response = rng.normal(size=(60, 3)) * [5, 2, 1]
    series = [7 + response @ np.linalg.qr(rng.normal(size=(v, 3)))[0].T for v in WIDTHS]
    model = SharedResponseModel(n_components, projection=projection).fit(series)
    for own, residual in zip(series, model.individual_response(series), strict=True):
        assert abs(residual).max() < 1e-2 * own.std()
    assert textbook.match(model.transform(series)).min() == 1


def test_a_weak_response_in_many_voxels_is_found_as_well_as_by_pca():
    series = film(6, 3000, 100, n_components=3, signal=3)
    truth = shared_courses(100, 3, np.random.default_rng(0))
    pca = np.linalg.eigh(sum(x @ x.T for x in series))[1][:, -3:]
    found = SharedResponseModel(3).fit(series).shared_response_
    assert subspace_angles(found, truth).max() < 1.1 * subspace_angles(pca, truth).max() < 0.6


def test_noisy_subjects_are_found_out():
    rng = np.random.default_rng(0)
    response, noise = 4 * rng.normal(size=(300, 2)), np.array([0.5, 1, 2])
    maps = [np.linalg.qr(rng.normal(size=(100, 2)))[0] for _ in noise]
    series = [
        response @ w.T + s * rng.normal(size=(300, 100)) for w, s in zip(maps, noise, strict=True)
    ]
    found = SharedResponseModel(2).fit(series).noise_variance_
    np.testing.assert_allclose(found, noise**2, rtol=0.05)
