import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from bidsapp.numerics.domain import Domain
from bidsapp.report.brains import brain_map, glass_brain, glass_graph
from bidsapp.report.figures import matrix, new_figure, to_png
from bidsapp.simulate.anatomy import make_brain

NAMES = {"title": r"$\oops{$", "unit": r"$\oops{$"}


def pixels(figure):
    return np.asarray(Image.open(io.BytesIO(to_png(figure)))).astype(int)


def red_columns(image):
    return np.nonzero(image[..., 0] > image[..., 2].astype(int) + 60)[1]


def focus(brain, centre):
    return 5.0 * (brain.distances(centre) < 12)


def flipped(values, domain):
    """The same map stored with its first two axes swapped, and one of them reversed."""
    (grid,) = domain.parts
    volume = grid.expand(values)[::-1].transpose(1, 0, 2)
    to_original = [[0, -1, 0, len(grid.mask) - 1], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    inside = ~np.isnan(volume)
    return volume[inside], Domain.from_mask(inside, grid.affine @ to_original)


@pytest.mark.parametrize("draw", [brain_map, glass_brain])
def test_a_picture_does_not_depend_on_how_the_volume_is_stored(draw):
    brain = make_brain("volume", 8.0)
    values, style = focus(brain, (40, -60, 20)), {"threshold": 1, "template": True} | NAMES
    first = pixels(draw(values, brain.domain, **style))
    assert np.array_equal(first, pixels(draw(*flipped(values, brain.domain), **style)))


def test_a_slice_goes_through_the_peak_with_left_on_the_left():
    brain = make_brain("volume", 8.0)
    values = 5.0 * (np.arange(brain.domain.size) == brain.distances((-45, -20, 33)).argmin())
    (axes, _) = brain_map(values, brain.domain, threshold=1, **NAMES).axes
    label = next(text for text in axes.texts if text.get_text() == "z = 34")
    assert -60 < red_columns(axes.images[0].get_array()).mean() - label.get_position()[0] < -30


def test_the_glass_brain_puts_a_focus_at_its_coordinates():
    brain = make_brain("volume", 8.0)
    figure = glass_brain(focus(brain, (40, -60, 20)), brain.domain, template=True, **NAMES)
    sagittal = figure.axes[0].images[0]
    colours, (left, right, bottom, top) = sagittal.get_array(), sagittal.get_extent()
    rows, columns = np.nonzero((colours[..., 0] > 0.9) & (colours[..., 3] > 0))
    assert left + (columns.mean() + 0.5) / colours.shape[1] * (right - left) == pytest.approx(
        -60, abs=4
    )
    assert bottom + (rows.mean() + 0.5) / len(colours) * (top - bottom) == pytest.approx(20, abs=4)


def test_a_surface_focus_shows_on_its_own_hemisphere_and_side():
    brain = make_brain("cifti", 8.0)
    (axes, _) = glass_brain(focus(brain, (55, 5, 25)), brain.domain, threshold=1, **NAMES).axes
    centres = {text.get_text(): text.get_position()[0] for text in axes.texts}
    # The front of the right hemisphere is on the right, seen from outside.
    assert 0 < np.median(red_columns(axes.images[0].get_array())) - centres["R lateral"] < 100


def awkward_domains():
    cortex = make_brain("surface", 8.0).domain
    yield Domain.from_mask(np.ones((1, 9, 7)), np.diag([3, 3, 4, 1]))
    yield Domain.from_mask(np.ones((1, 1, 1)), np.eye(4))
    yield Domain.from_mask(np.zeros((2, 2, 2)), np.eye(4))
    yield Domain(tuple(replace(part, vertices=None, faces=None) for part in cortex.parts))
    yield Domain.from_mesh(np.eye(3), [[0, 1, 2]])


@pytest.mark.parametrize("domain", list(awkward_domains()))
def test_awkward_domains_and_values_are_drawn(domain):
    values = np.resize([2.0, np.nan, np.inf, 0.0], domain.size)
    assert pixels(glass_brain(values, domain, threshold=1, template=True, **NAMES)).std() > 0


def test_a_map_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        brain_map(np.zeros(3), make_brain("volume", 8.0).domain, **NAMES)


def test_a_matrix_is_grouped_by_network():
    networks = np.array(["b", r"$\a{$", "b", r"$\a{$"])
    figure = matrix(networks[:, None] == networks, networks=networks, diagonal=True, **NAMES)
    bright = figure.axes[0].images[0].get_array()[..., 0] > 0.9
    assert np.array_equal(bright, np.kron(np.eye(2), np.ones((2, 2))))
    assert pixels(figure).std() > 0


def test_a_graph_keeps_its_strongest_edges():
    weights = np.array([[9, 0.1, -0.5], [0.1, 9, np.nan], [-0.5, np.nan, 9]])
    points = np.array([[0, 10, 20], [0, 30, 40], [0, -50, 60]])
    figure = glass_graph(weights, points, networks=[1, 2, 2], n_edges=1, **NAMES)
    assert np.array_equal(figure.axes[0].collections[1].get_segments(), [points[[0, 2], 1:]])
    assert pixels(glass_graph(np.eye(3), points, **NAMES)).std() > 0


def test_only_logarithmic_ticks_are_formulas():
    figure, axes = new_figure()
    axes.bar([r"$\oops{$", "b"], [1, 1000], label=r"$\oops{$", log=True)
    axes.legend()
    to_png(figure)
    assert all(label.get_parse_math() for label in axes.get_yticklabels())
    assert not axes.get_xticklabels()[0].get_parse_math()
