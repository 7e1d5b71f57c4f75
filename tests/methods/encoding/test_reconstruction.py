import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import multivariate_normal
from sklearn.linear_model import orthogonal_mp

from bidsapp.methods import encoding
from bidsapp.methods.encoding import LayerEncoder, LibraryDecoder, MultiscaleDecoder, local


def test_oracle_patch_values_return_the_image():
    pixels = np.random.default_rng(0).integers(2, size=(80, 100)) - 0.5
    patches = local.patch_indicators(10, 10)
    assert patches.shape == (361, 100)
    values = pixels @ patches.T / patches.sum(axis=1)
    weights = local.combination_weights(values, patches, pixels)
    assert weights.min() >= 0
    np.testing.assert_allclose((values * weights) @ patches, pixels, atol=0.01)


def test_matching_pursuit_equals_scikit_learn():
    rng = np.random.default_rng(0)
    x, targets = rng.normal(size=(40, 60)), rng.normal(size=(40, 7))
    x /= np.linalg.norm(x, axis=0)
    expected = orthogonal_mp(x, targets, n_nonzero_coefs=5)
    np.testing.assert_allclose(local.matching_pursuit(x, targets, 5), expected, atol=1e-4)


def test_decoders_trained_on_random_patterns_draw_a_shape():
    rng = np.random.default_rng(0)
    cross = np.zeros((1, 6, 6))
    cross[:, 2:4], cross[:, :, 2:4] = 1, 1
    images = np.concatenate([rng.integers(2, size=(200, 6, 6)), cross])
    fields = local.patch_indicators(6, 6).toarray()
    responses = 50 + images.reshape(201, -1) @ fields.T + 0.4 * rng.normal(size=(201, len(fields)))
    responses[:, 0] = 3
    model = MultiscaleDecoder().fit(responses[:-1], images[:-1], np.arange(200) // 50)
    np.testing.assert_array_equal(model.predict(responses[-1:]) > 0.5, cross)


def test_reconstructions_from_two_noisy_runs_keep_their_contrast():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(300, 12))
    images = gaussian_filter(rng.normal(size=(12, 10, 10)), (0, 1.5, 1.5))
    images = np.tensordot(causes, images, axes=1)
    responses = np.tile(causes, 10) + 1.5 * rng.normal(size=(300, 120))
    model = MultiscaleDecoder().fit(responses[:80], images[:80], np.arange(80) // 40)
    found = model.predict(responses[80:])
    # A decoder that is neither too bold nor too timid has a slope of one.
    assert np.polyfit(found.ravel(), images[80:].ravel(), 1)[0] == pytest.approx(1, abs=0.2)


def test_candidates_are_ranked_by_their_likelihood():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6))
    predicted, images = rng.normal(size=(50, 6)), rng.random((50, 3, 3))
    model = LibraryDecoder(n_best=2).fit(residuals, residuals.var(axis=0))
    (order,) = model.rank(predicted[[17]], predicted)
    assert order[0] == 17
    likelihood = multivariate_normal(predicted[17], model.covariance_).logpdf(predicted)
    np.testing.assert_array_equal(order, np.argsort(-likelihood))
    found = model.reconstruct(predicted[[17]], predicted, images)
    np.testing.assert_allclose(found[0], images[order[:2]].mean(axis=0))


@pytest.mark.slow
def test_digits_are_identified_and_reconstructed(real_data):
    with np.load(real_data / "digits" / "digits.npz") as data:
        images, responses, labels = data["images"] / 255, data["responses"], data["labels"]
    layers = encoding.gabor_energy(images)
    train, test = ({k: v[rows] for k, v in layers.items()} for rows in (np.s_[:90], np.s_[90:]))
    model = LayerEncoder().fit(train, responses[:90])
    voxels = model.best_voxels(500)
    known, unknown = responses[:90, voxels], responses[90:, voxels]
    seen, expected = (
        (rows - known.mean(axis=0)) / known.std(axis=0)
        for rows in (unknown, model.predict(test, voxels))
    )
    hits = np.sum(encoding.identify(seen, expected) == np.arange(10))
    print(f"Identified {hits} of 10")
    assert hits >= 6

    fitted = model.predict(train, voxels)
    ranking = LibraryDecoder().fit(known - fitted, model.ridge_.noise_variance_[voxels])
    found = {
        "local": MultiscaleDecoder().fit(known, images[:90]).predict(unknown),
        "library": ranking.reconstruct(unknown, fitted, images[:90]),
    }
    for name, pictures in found.items():
        scores = encoding.reconstruction_scores(images[90:], pictures, images[:90].mean(axis=0))
        print(f"{name}: correlation {scores[0]:.2f}, R2 {scores[1]:.2f}")
        nearest = encoding.identify(pictures.reshape(10, -1), images[:90].reshape(90, -1))
        np.testing.assert_array_equal(labels[nearest], labels[90:])
        assert scores[1] > 0.25
