"""Telling groups of subjects apart by what the response of all of them leaves over."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.methods.alignment.classification import balanced_accuracies
from bidsapp.methods.alignment.forms import Form, checked_forms
from bidsapp.methods.alignment.model import SharedResponseModel
from bidsapp.methods.alignment.selection import Recipe, fit_forms
from bidsapp.methods.alignment.series import as_subjects
from bidsapp.methods.alignment.solver import FormGroup, StackGroup, alternate, leading_response
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.ranges import Interval, check_range
from bidsapp.numerics.splits import Fold, group_folds

MAX_FOLDS = 10
RESIDUAL_RANK = 30
GROUP_ITERATIONS = 3
SMALLEST_GROUP = 3


class GroupClassification(NamedTuple):
    """Each subject's held-out prediction, and how good they are together."""

    predicted: np.ndarray
    balanced_accuracy: float
    chance: float
    p_value: float


def classify_groups(
    series: Sequence[Any],
    labels: ArrayLike,
    *,
    n_shared: int = 10,
    n_components: int = 5,
    n_permutations: int = 199,
    device: str = "cpu",
    random_state: RandomState = 0,
    mapper: Mapper = map,
) -> GroupClassification:
    """Classify held-out subjects by their individual response (after Chen et al. 2015).

    In each fold, a model of all training subjects is taken out of everyone's series, and the
    leading time courses of each residual are kept. One model for each group is fitted on them,
    from equally many subjects. A held-out subject goes to the group whose response reconstructs
    more of their residual.

    Parameters
    ----------
    series : sequence of array-like of shape (n_volumes, n_voxels)
        Time-locked and z-scored.
    labels : array-like of shape (n_subjects,)
        Each group needs three subjects or more.
    n_shared : int
        The components taken out. Too many take out the groups' own responses as well.
    n_components : int
        Those of each group's model.
    n_permutations : int
        Shuffles of the labels, for each of which the groups' models are refitted.
    """
    names, codes = np.unique(np.asarray(labels), return_inverse=True)
    if codes.shape != (len(series),):
        raise ValueError(f"Give one label for each of the {len(series)} subjects.")
    if len(names) < 2 or np.bincount(codes).min() < SMALLEST_GROUP:
        raise ValueError(f"This needs two groups or more, of at least {SMALLEST_GROUP} subjects.")
    check_range("n_components", n_components, Interval(1, integer=True))
    check_range("n_permutations", n_permutations, Interval(0, integer=True))
    model = SharedResponseModel(
        n_shared, projection="orthonormal", device=device, random_state=random_state
    )
    recipe, rng = model.recipe(), np.random.default_rng(random_state)
    forms = checked_forms(list(mapper(model.reducer(), as_subjects(series))))
    labellings = np.array([codes, *(rng.permutation(codes) for _ in range(n_permutations))])
    # Folds that ignore the labels serve every permutation alike.
    folds = group_folds(rng.permutation(len(codes)), MAX_FOLDS)
    predicted = np.empty_like(labellings)
    results = mapper(partial(_predict_fold, forms, recipe, n_components, labellings), folds)
    for (_, test), result in zip(folds, results, strict=True):
        predicted[:, test] = result
    scores = balanced_accuracies(labellings, predicted)
    p_value = float(np.mean(scores >= scores[0] - 1e-12))
    return GroupClassification(names[predicted[0]], float(scores[0]), 1 / len(names), p_value)


def _predict_fold(
    forms: Sequence[Form], recipe: Recipe, n_components: int, labellings: np.ndarray, fold: Fold
) -> np.ndarray:
    train, test = fold
    space = fit_forms([forms[number] for number in train], recipe).space
    response = space.response.astype(np.float32)
    rank = min(RESIDUAL_RANK, len(response) - 1)
    residuals = (form.without(response, space.weights(form)) for form in forms)
    stack = np.array([_leading_courses(each, rank, recipe.seed) for each in residuals])
    train = np.random.default_rng(recipe.seed).permutation(train)
    predictions = []
    for codes in labellings:
        present, counts = np.unique(codes[train], return_counts=True)
        # A larger group would have a cleaner response, and draw everyone to it.
        members = [train[codes[train] == code][: counts.min()] for code in present]
        bases = [
            _group_basis(stack[each], min(n_components, rank), recipe.seed) for each in members
        ]
        explained = [np.sum((stack[test] @ basis) ** 2, axis=(1, 2)) for basis in bases]
        predictions.append(present[np.argmax(explained, axis=0)])
    return np.array(predictions)


def _leading_courses(form: Form, rank: int, seed: int) -> np.ndarray:
    """Rows of total sum of squares one, whose Gram matrix is like the form's at this rank."""
    group = FormGroup([form])
    courses = group.align(leading_response(group, rank, seed))[0].T
    return np.ascontiguousarray(courses / (np.linalg.norm(courses) or 1))


def _group_basis(stack: np.ndarray, n_components: int, seed: int) -> np.ndarray:
    group = StackGroup(stack, np.ones(len(stack)))
    start = leading_response(group, n_components, seed)
    solution = alternate(group, start, GROUP_ITERATIONS, probabilistic=False)
    return np.linalg.qr(solution.projections.mean(axis=0))[0]
