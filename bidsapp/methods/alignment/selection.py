"""Fitting in the reduced forms, and choosing the projection and the dimension inside the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bidsapp.methods.alignment.forms import Form
from bidsapp.methods.alignment.matching import match_segments, shortest_series
from bidsapp.methods.alignment.series import zscore
from bidsapp.methods.alignment.solver import FormGroup, Solution, alternate, leading_response
from bidsapp.numerics.fanout import Mapper

PENALTIES = (1 / 256, 1 / 64, 1 / 16, 1 / 4, 1.0, 4.0, 16.0)
USUAL_PENALTY = PENALTIES.index(1.0)
COMPONENTS = (1, 2, 3, 5, 10, 20, 30, 50, 75, 100)
WINDOW = 6

# The start and the penalty depend little on the amount of data, so a sample decides them.
PROBE_SUBJECTS = 3
PROBE_VOLUMES = 800
PROBE_ITERATIONS = 3
MIN_VOLUMES = 16


@dataclass(frozen=True)
class Recipe:
    """The settings of a fit. Without ``n_components``, validation chooses."""

    n_components: int | None
    n_iter: int
    probabilistic: bool
    projection: str
    seed: int


class ComponentCurve(NamedTuple):
    """Inner-validation matching accuracy, of shape (candidates, subjects), and the choice."""

    n_components: np.ndarray
    accuracy: np.ndarray
    chosen: int


class Fit(NamedTuple):
    """A solution with each form's projection weights. No penalty means orthonormal maps."""

    solution: Solution
    weights: list[np.ndarray]
    penalty: float | None
    curve: ComponentCurve | None

    @property
    def reference(self) -> np.ndarray:
        """The mean projection, which the voxels of a new subject learn to predict."""
        return self.solution.projections.mean(axis=0)


def most_components(forms: Sequence[Form]) -> int:
    """The rank that every centred series can have."""
    return min(len(forms[0].matrix) - 1, *(form.n_voxels for form in forms))


def solve(forms: Sequence[Form], recipe: Recipe) -> tuple[Solution, list[np.ndarray]]:
    """The solution for a given number of components, and the weights of its orthonormal maps."""
    assert recipe.n_components is not None
    n_components = min(recipe.n_components, most_components(forms))
    start = leading_response(FormGroup(_probes(forms)), n_components, recipe.seed)
    group = FormGroup(forms)
    return alternate(group, start, recipe.n_iter, recipe.probabilistic), group.weights()


def fit_forms(forms: Sequence[Form], recipe: Recipe, mapper: Mapper = map) -> Fit:
    """Choose what the recipe leaves open, then fit."""
    curve = None
    if recipe.n_components is None:
        curve = validate_components(forms, recipe, mapper)
        recipe = replace(recipe, n_components=curve.chosen)
    penalty = choose_penalty(forms, recipe)
    solution, weights = solve(forms, recipe)
    if penalty is not None:
        weights = ridge_weights(forms, solution, penalty)
    return Fit(solution, weights, penalty, curve)


def ridge_weights(forms: Sequence[Form], solution: Solution, penalty: float) -> list[np.ndarray]:
    """Regress the others' mean projection on each subject, so that none learns its own noise."""
    total, others = solution.projections.sum(axis=0), len(forms) - 1
    pairs = zip(forms, solution.projections, strict=True)
    return [form.ridge((total - own) / others, penalty) for form, own in pairs]


def added_weights(
    form: Form, response: np.ndarray, reference: np.ndarray, penalty: float | None
) -> np.ndarray:
    """The projection weights of a subject who took no part in the fit."""
    if penalty is not None:
        return form.ridge(reference, penalty)
    group = FormGroup([form])
    group.align(response)
    return group.weights()[0]


def choose_penalty(forms: Sequence[Form], recipe: Recipe) -> float | None:
    """The ridge penalty, or ``None`` for orthonormal maps, that does best on the last volumes.

    The model is refitted without them: a response that has seen them favours small penalties.
    """
    if recipe.projection == "orthonormal":
        return None
    n_volumes = len(forms[0].matrix)
    if n_volumes < MIN_VOLUMES:
        return None if recipe.projection == "auto" else PENALTIES[USUAL_PENALTY]
    inner, held = _hold_out(_probes(forms), max(0, n_volumes - PROBE_VOLUMES), n_volumes)
    if not all(form.energy > 0 for form in inner):
        return PENALTIES[USUAL_PENALTY]
    solution, orthonormal = solve(inner, replace(recipe, n_iter=PROBE_ITERATIONS))

    @cache
    def score(step: int) -> float:
        return _separation(project(held, ridge_weights(inner, solution, PENALTIES[step])))

    best = USUAL_PENALTY
    for direction in (-1, 1):
        while 0 <= best + direction < len(PENALTIES) and score(best + direction) > score(best):
            best += direction
    if recipe.projection == "auto" and _separation(project(held, orthonormal)) >= score(best):
        return None
    return PENALTIES[best]


def validate_components(forms: Sequence[Form], recipe: Recipe, mapper: Mapper) -> ComponentCurve:
    """The fewest components within one standard error of the best matching of the last volumes."""
    n_volumes = len(forms[0].matrix)
    if n_volumes // 4 < shortest_series(WINDOW):
        raise ValueError(
            f"Choosing the number of components needs {4 * shortest_series(WINDOW)} volumes or "
            f"more; got {n_volumes}. Give the number."
        )
    inner, held = _hold_out(forms, 0, n_volumes)
    candidates = np.unique(np.minimum(COMPONENTS, most_components(inner)))
    recipes = [replace(recipe, n_components=int(count)) for count in candidates]
    accuracy = np.array(list(mapper(partial(_validate, inner, held), recipes)))
    # Subjects differ far more than candidates do, so the error is that of paired differences.
    losses = accuracy[accuracy.mean(axis=1).argmax()] - accuracy
    close = losses.mean(axis=1) <= losses.std(axis=1, ddof=1) / np.sqrt(len(forms))
    return ComponentCurve(candidates, accuracy, int(candidates[close.argmax()]))


def project(held: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
    """Each subject's held-out volumes in the shared space."""
    return np.array(list(map(np.matmul, held, weights)))


def split_forms(
    forms: Sequence[Form], train: slice, test: slice
) -> tuple[list[Form], list[np.ndarray]]:
    """The forms of the training volumes, and the matrices of the held-out ones."""
    pairs = [form.split(train, test) for form in forms]
    return [form for form, _ in pairs], [held for _, held in pairs]


def _validate(inner: Sequence[Form], held: Sequence[np.ndarray], recipe: Recipe) -> np.ndarray:
    return match_segments(project(held, fit_forms(inner, recipe).weights), WINDOW)


def _hold_out(forms: Sequence[Form], start: int, stop: int) -> tuple[list[Form], list[np.ndarray]]:
    """Hold out the last quarter, after a gap that covers the haemodynamic response."""
    cut, gap = stop - (stop - start) // 4, min(WINDOW, (stop - start) // 20)
    return split_forms(forms, slice(start, cut - gap), slice(cut, stop))


def _probes(forms: Sequence[Form]) -> list[Form]:
    spread = np.linspace(0, len(forms) - 1, min(PROBE_SUBJECTS, len(forms)))
    return [forms[index] for index in spread.astype(int)]


def _separation(projected: np.ndarray) -> float:
    """How far a volume's likeness to the others' same volume stands out: smooth matching."""
    own = zscore(projected)
    others = own.sum(axis=0) - own
    spread = np.sqrt(np.sum((own.mT @ own) * (others.mT @ others), axis=(1, 2)))
    return float(np.mean(np.sum(own * others, axis=(1, 2)) / np.maximum(spread, 1e-12)))
