import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from bidsapp.numerics import spd


def random_matrices(seed, count, size):
    roots = np.random.default_rng(seed).normal(size=(count, size, size + 2))
    return roots @ roots.swapaxes(1, 2)


@given(st.integers(0, 99), st.integers(1, 9))
def test_functions_equal_their_definitions(seed, size):
    (matrix,) = random_matrices(seed, 1, size)
    assert np.allclose(spd.inverse(matrix), np.linalg.inv(matrix))
    assert spd.log_det(matrix) == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert np.allclose(linalg.expm(spd.map_eigenvalues(np.log, matrix)), matrix)
    assert np.allclose(spd.from_vector(spd.to_vector(matrix)), matrix)
    assert np.sum(spd.to_vector(matrix) ** 2) == pytest.approx(np.sum(matrix**2) / 2)
    assert spd.log_det(-matrix) == -np.inf


def test_the_mean_of_two_is_their_geodesic_midpoint():
    first, second = matrices = random_matrices(0, 2, 6)
    result = spd.geometric_mean(matrices, tol=1e-9, max_iter=200)
    assert result.converged
    assert np.allclose(result.mean, first @ linalg.sqrtm(np.linalg.solve(first, second)))
    assert np.allclose(result.vectors, spd.tangent_vectors(spd.power(result.mean, -0.5), matrices))


def test_the_mean_says_when_it_stopped_early():
    assert not spd.geometric_mean(random_matrices(0, 5, 6), max_iter=2).converged
