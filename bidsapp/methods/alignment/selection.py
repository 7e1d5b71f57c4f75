"""Fitting in the reduced forms, and choosing the projection and the dimension inside the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsapp.methods.alignment.forms import Form, GramForm
from bidsapp.methods.alignment.matching import Products, match_segments
from bidsapp.methods.alignment.series import zscore
from bidsapp.methods.alignment.solver import (
    FormGroup,
    Solution,
    alternate,
    balance,
    leading_response,
    principal_response,
)
from bidsapp.numerics.fanout import Mapper

PENALTIES = (1 / 256, 1 / 64, 1 / 16, 1 / 4, 1.0, 4.0, 16.0, math.inf)
USUAL_PENALTY = PENALTIES.index(1.0)
BALANCE_FLOORS = (0.1, 1.0, 30.0)
WHITE_STRUCTURE = 2.0
COMPONENTS = (1, 2, 5, 10, 20, 35, 50, 100)
WINDOW = 6
CURVE_WINDOWS = (WINDOW, 3, 1)
SATURATED = 0.8

# The penalty depends little on the amount of data, so a sample decides it.
PROBE_SUBJECTS = 3
PROBE_VOLUMES_IN_ALL = 1500
PROBE_VOLUMES = 800
PROBE_ITERATIONS = 3
PROBE_COMPONENTS = 20
MIN_VOLUMES = 24
MIN_VOLUMES_FOR_CURVE = 12


class Choice(NamedTuple):
    """A projection: the ridge penalty, or ``None`` for orthonormal maps, and `balance`'s floor."""

    penalty: float | None
    floor: float


ORTHONORMAL = Choice(None, math.inf)
PLAIN = Choice(math.inf, BALANCE_FLOORS[-1])
USUAL = Choice(PENALTIES[USUAL_PENALTY], 1.0)


@dataclass(frozen=True)
class Recipe:
    """The settings of a fit. Validation chooses ``n_components`` and ``choice`` if not given."""

    n_components: int | None
    n_iter: int
    probabilistic: bool
    projection: str
    seed: int
    choice: Choice | None = None


class ComponentCurve(NamedTuple):
    """Inner-validation matching accuracy, of shape (candidates, subjects), and the choice."""

    n_components: np.ndarray
    accuracy: np.ndarray
    window: int
    chosen: int

    def to_frame(self) -> pd.DataFrame:
        """Mean accuracy, and the standard error of its difference from the best."""
        return pd.DataFrame(
            {
                "n_components": self.n_components,
                "matching_accuracy": self.accuracy.mean(axis=1),
                "standard_error": _losses(self.accuracy)[1],
            }
        )


class Space(NamedTuple):
    """All that a new subject is aligned to.

    With a ``penalty``, voxels learn to predict ``reference``, the mean projection, by ridge;
    without one they are projected on orthonormal maps. Either is then multiplied by ``balance``.
    """

    response: np.ndarray
    reference: np.ndarray
    penalty: float | None
    balance: np.ndarray

    def weights(self, form: Form) -> np.ndarray:
        """The projection weights of a subject who took no part in the fit."""
        if self.penalty is not None:
            return form.ridge(self.reference, self.penalty) @ self.balance
        group = FormGroup([form])
        group.align(self.response)
        return group.weights()[0]


class Fit(NamedTuple):
    """A solution, its space, the projection weights of each form, and the completed recipe."""

    solution: Solution
    space: Space
    weights: list[np.ndarray]
    curve: ComponentCurve | None
    recipe: Recipe


def most_components(forms: Sequence[Form]) -> int:
    """The rank that every centred series can have."""
    return min(len(forms[0].matrix) - 1, *(form.n_voxels for form in forms))


def solve(forms: Sequence[Form], recipe: Recipe) -> tuple[Solution, list[np.ndarray]]:
    """The solution for a given number of components, and the weights of its orthonormal maps."""
    assert recipe.n_components is not None
    n_components = min(recipe.n_components, most_components(forms))
    group = FormGroup(forms)
    grams = [form for form in forms if isinstance(form, GramForm) and form.energy > 0]
    if 2 * len(grams) > len(forms):
        start = principal_response(grams, n_components)
    else:
        # Orthonormal projections keep the axes of the start, which should then suit everyone.
        starters = group if recipe.projection == "orthonormal" else FormGroup(_probes(forms))
        start = leading_response(starters, n_components, recipe.seed)
    return alternate(group, start, recipe.n_iter, recipe.probabilistic), group.weights()


def fit_forms(forms: Sequence[Form], recipe: Recipe, mapper: Mapper = map) -> Fit:
    """Choose what the recipe leaves open, then fit."""
    curve = None
    if recipe.n_components is None:
        curve = validate_components(forms, recipe, mapper)
        recipe = replace(recipe, n_components=curve.chosen)
    penalty, floor = choice = recipe.choice or choose_projection(forms, recipe)
    if penalty is None:
        solution, weights = solve(forms, replace(recipe, projection="orthonormal"))
        scaling = np.eye(len(solution.covariance), dtype=np.float32)
    else:
        solution = solve(forms, recipe)[0]
        scaling = balance(solution.response, floor)
        weights = [each @ scaling for each in ridge_weights(forms, solution, penalty)]
    space = Space(solution.response, solution.projections.mean(axis=0), penalty, scaling)
    return Fit(solution, space, weights, curve, replace(recipe, choice=choice))


def ridge_weights(forms: Sequence[Form], solution: Solution, penalty: float) -> list[np.ndarray]:
    """Regress the others' mean projection on each subject, so that none learns its own noise."""
    total, others = solution.projections.sum(axis=0), len(forms) - 1
    pairs = zip(forms, solution.projections, strict=True)
    return [form.ridge((total - own) / others, penalty) for form, own in pairs]


def choose_projection(forms: Sequence[Form], recipe: Recipe) -> Choice:
    """The projection that does best on the last volumes.

    The model is refitted without them: a response that has seen them favours small penalties.
    """
    n_volumes = len(forms[0].matrix)
    if recipe.projection == "orthonormal":
        return ORTHONORMAL
    if n_volumes < MIN_VOLUMES:
        return ORTHONORMAL if recipe.projection == "auto" else USUAL
    inner, held = _hold_out(_probes(forms), max(0, n_volumes - PROBE_VOLUMES), n_volumes)
    if not all(form.energy > 0 for form in inner):
        return USUAL
    solution, orthonormal = solve(inner, replace(recipe, n_iter=PROBE_ITERATIONS))
    scalings = {floor: balance(solution.response, floor) for floor in BALANCE_FLOORS}

    @cache
    def projected(penalty: float) -> np.ndarray:
        return project(held, ridge_weights(inner, solution, penalty))

    @cache
    def separation(choice: Choice) -> np.ndarray:
        if choice.penalty is None:
            return _separation(project(held, orthonormal))
        return _separation(projected(choice.penalty) @ scalings[choice.floor])

    def score(choice: Choice) -> float:
        return float(separation(choice).mean())

    def best_at(step: int) -> Choice:
        return max((Choice(PENALTIES[step], floor) for floor in BALANCE_FLOORS), key=score)

    step = USUAL_PENALTY
    for direction in (-1, 1):
        while 0 <= (to := step + direction) < len(PENALTIES):
            if score(best_at(to)) <= score(best_at(step)):
                break
            step = to
    # Where the probe sees little, a choice by noise could halve the accuracy. So the projection
    # that the spectrum suggests stands, unless it is beaten by more than the error.
    white = np.mean([form.structure() for form in inner]) < WHITE_STRUCTURE
    best, n_independent = PLAIN if white else USUAL, len(held[0]) / _window(len(held[0]))
    for rival in [best_at(step), *[ORTHONORMAL] * (recipe.projection == "auto")]:
        gains = separation(rival) - separation(best)
        if gains.mean() > gains.std() / math.sqrt(n_independent):
            best = rival
    return best


def validate_components(forms: Sequence[Form], recipe: Recipe, mapper: Mapper) -> ComponentCurve:
    """The fewest components within one standard error of the best matching of the last volumes."""
    n_volumes = len(forms[0].matrix)
    if n_volumes < MIN_VOLUMES_FOR_CURVE:
        raise ValueError(
            f"Choosing the number of components needs {MIN_VOLUMES_FOR_CURVE} volumes or more; "
            f"got {n_volumes}. Give the number."
        )
    inner, held = _hold_out(forms, 0, n_volumes)
    candidates = np.unique(np.minimum(COMPONENTS, most_components(inner)))
    brief = replace(
        recipe,
        n_iter=min(recipe.n_iter, PROBE_ITERATIONS),
        choice=choose_projection(inner, replace(recipe, n_components=PROBE_COMPONENTS)),
    )
    recipes = [replace(brief, n_components=int(count)) for count in candidates]
    projected = list(mapper(partial(_project_held, inner, held), recipes))
    # Where long segments all match, too few components would pass for enough.
    for longest in CURVE_WINDOWS:
        window = min(longest, _window(len(held[0])))
        accuracy = np.array([match_segments(each, window) for each in projected])
        if accuracy.mean(axis=1).max() < SATURATED:
            break
    close = np.less_equal(*_losses(accuracy))
    return ComponentCurve(candidates, accuracy, window, int(candidates[close.argmax()]))


def project(held: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
    """Each subject's held-out volumes in the shared space."""
    return np.array(list(map(np.matmul, held, weights)))


def split_forms(
    forms: Sequence[Form], train: slice, test: slice
) -> tuple[list[Form], list[np.ndarray]]:
    """The forms of the training volumes, and the matrices of the held-out ones."""
    pairs = [form.split(train, test) for form in forms]
    return [form for form, _ in pairs], [held for _, held in pairs]


def _project_held(inner: Sequence[Form], held: Sequence[np.ndarray], recipe: Recipe) -> np.ndarray:
    return project(held, fit_forms(inner, recipe).weights)


def _hold_out(forms: Sequence[Form], start: int, stop: int) -> tuple[list[Form], list[np.ndarray]]:
    """Hold out the last quarter, after a gap that covers the haemodynamic response."""
    cut, gap = stop - (stop - start) // 4, min(WINDOW, (stop - start) // 20)
    return split_forms(forms, slice(start, cut - gap), slice(cut, stop))


def _window(n_volumes: int) -> int:
    return min(WINDOW, n_volumes // 3)


def _losses(accuracy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each candidate is from the best, and the standard error of that."""
    # Subjects differ far more than candidates do, so the differences are paired.
    losses = accuracy[accuracy.mean(axis=1).argmax()] - accuracy
    return losses.mean(axis=1), losses.std(axis=1, ddof=1) / np.sqrt(losses.shape[1])


def _probes(forms: Sequence[Form]) -> list[Form]:
    count = max(PROBE_SUBJECTS, PROBE_VOLUMES_IN_ALL // len(forms[0].matrix))
    spread = np.linspace(0, len(forms) - 1, min(count, len(forms)))
    return [forms[index] for index in spread.astype(int)]


def _separation(projected: np.ndarray) -> np.ndarray:
    """By how many standard deviations each true window stands out: a smooth matching accuracy."""
    scores, separations = zscore(projected), []
    total, window = scores.sum(axis=0), _window(scores.shape[1])
    for own in scores:
        alike = Products.of(own, total - own).correlations(window)
        separations.append((alike.diagonal() - alike.mean()) / max(alike.std(), 1e-12))
    return np.mean(separations, axis=0)
