"""The shared response model, steered by labelled samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from bidsapp.methods.alignment.model import SharedResponseModel
from bidsapp.methods.alignment.refined import RefinedModel, VoxelGroup
from bidsapp.methods.alignment.series import Subject, centre
from bidsapp.methods.alignment.space import Aligner, polar
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.ranges import Interval

STEPS_PER_ITERATION = 3
MOST_BACKTRACKS = 20

Labelled = tuple[Any, ArrayLike] | None
"""A subject's samples by voxels with a label for each, if the subject has any."""


class SemiSupervisedSharedResponseModel(RefinedModel):
    """Learn the shared space together with a logistic classifier in it (Turek et al. 2017).

    Parameters
    ----------
    n_components, n_iter, random_state
        As in `SharedResponseModel`.
    supervision : float
        The weight of a labelled subject's mean logistic loss, against half that subject's
        squared error in one volume.
    C : float
        The inverse of the classifier's ℓ2 penalty.

    Attributes
    ----------
    shared_response_, maps_, means_, n_components_
        As in `SharedResponseModel`.
    classifier_ : LogisticRegression or None
        ``None`` without labelled samples, when this is the deterministic model.
    objective_ : ndarray of shape (n_iter,)
        Minus the whole loss, after each iteration.
    """

    parameter_ranges: ClassVar = {
        **Aligner.parameter_ranges,
        "supervision": Interval(0, strict=True),
        "C": Interval(0, strict=True),
    }

    def __init__(
        self,
        n_components: int = 50,
        n_iter: int = 10,
        *,
        supervision: float = 0.2,
        C: float = 1.0,
        random_state: RandomState = 0,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.supervision = supervision
        self.C = C
        self.random_state = random_state

    def fit(
        self,
        series: Sequence[Any],
        y: None = None,
        *,
        labelled: Sequence[Labelled] | None = None,
        mapper: Mapper = map,
    ) -> Self:
        """Fit on time-locked series and, for each subject, ``(samples, labels)`` or ``None``.

        The samples need not be time-locked, and are scaled like the series.
        """
        labelled = [None] * len(series) if labelled is None else labelled
        if len(labelled) != len(series):
            raise ValueError(f"labelled has {len(labelled)} items for {len(series)} subjects.")
        start = self._start(series, mapper)
        group = _SupervisedGroup(series, start, mapper, labelled, self.supervision, self.C)
        self._refine(group, start)
        self.classifier_ = group.classifier
        return self

    def predict(
        self, samples: Sequence[Any], subjects: Sequence[int] | None = None
    ) -> list[np.ndarray]:
        """The labels of each subject's samples."""
        projected = self.transform(samples, subjects)
        if self.classifier_ is None:
            raise ValueError("The model was fitted without labelled samples.")
        return [self.classifier_.predict(each) for each in projected]

    def _added_maps(
        self, series: Sequence[Any], start: SharedResponseModel, mapper: Mapper
    ) -> list[np.ndarray]:
        return list(start.projections_)


@dataclass(frozen=True, eq=False)
class _LogisticLoss:
    """One subject's weighted loss, as a function of the maps."""

    samples: np.ndarray
    codes: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    weight: float

    def __call__(self, maps: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""
        log_odds = log_softmax(self.samples @ (maps @ self.coef) + self.intercept, axis=1)
        true = np.arange(len(self.codes)), self.codes
        errors = np.exp(log_odds)
        errors[true] -= 1
        gradient = self.samples.T @ errors.astype(np.float32) @ self.coef.T
        return -self.weight * float(log_odds[true].sum()), self.weight * gradient


class _SupervisedGroup(VoxelGroup):
    def __init__(
        self,
        series: Sequence[Any],
        start: SharedResponseModel,
        mapper: Mapper,
        labelled: Sequence[Labelled],
        supervision: float,
        inverse_penalty: float,
    ) -> None:
        super().__init__(series, start, mapper)
        given = {number: item for number, item in enumerate(labelled) if item is not None}
        self.samples = {n: _read(n, *item, self.means[n]) for n, item in given.items()}
        self.labels = {number: np.asarray(labels) for number, (_, labels) in given.items()}
        count = sum(map(len, self.labels.values()))
        self.weight = supervision * len(start.shared_response_) * len(given) / max(count, 1)
        self.classifier = (
            LogisticRegression(C=inverse_penalty, max_iter=1000, warm_start=True) if given else None
        )

    def align(self, response: np.ndarray) -> np.ndarray:
        losses, penalty = self._train(self.classifier) if self.classifier else ({}, 0.0)
        tasks = [
            (subject, self.maps[number], self.means[number], losses.get(number))
            for number, subject in enumerate(self.subjects)
        ]
        results = self.mapper(partial(_step, response), tasks)
        maps, projections, energies, values = zip(*results, strict=True)
        self.maps, self.energies = list(maps), np.array(energies)
        self.further_loss = sum(values) + penalty
        return np.array(projections)

    def _train(self, classifier: LogisticRegression) -> tuple[dict[int, _LogisticLoss], float]:
        """Fit the classifier to the present maps; give each subject's loss, and the penalty."""
        projected = [samples @ self.maps[number] for number, samples in self.samples.items()]
        classifier.fit(np.concatenate(projected, dtype=float), np.hstack([*self.labels.values()]))
        # With two classes, the first has no coefficients of its own.
        absent = (len(classifier.classes_) - len(classifier.coef_), 0)
        coef = np.pad(classifier.coef_.T, ((0, 0), absent)).astype(np.float32)
        intercept = np.pad(classifier.intercept_, absent)
        losses = {}
        for number, labels in self.labels.items():
            codes = np.searchsorted(classifier.classes_, labels)
            losses[number] = _LogisticLoss(
                self.samples[number], codes, coef, intercept, self.weight
            )
        return losses, self.weight * float(np.sum(coef**2)) / (2 * classifier.C)


def _read(number: int, samples: Any, labels: ArrayLike, mean: np.ndarray) -> np.ndarray:
    opened = Subject([samples], 0, number).open().expect(n_voxels=len(mean))
    if np.shape(labels) != (opened.n_volumes,):
        raise ValueError(
            f"Subject {number} needs one label for each of {opened.n_volumes} samples."
        )
    return centre(opened.read(slice(None))[0], mean)


def _step(
    response: np.ndarray, task: tuple[Subject, np.ndarray, np.ndarray, _LogisticLoss | None]
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """New maps, the projection on them, the series' sum of squares, and the logistic loss."""
    subject, maps, mean, loss = task
    opened = subject.open()
    pull = opened.backproject(response)
    maps, value = _descend(maps, pull, loss) if loss else (polar(pull), 0.0)
    energy = sum(np.sum(centre(x, mean[at]) ** 2, dtype=float) for at, x, _ in opened.blocks())
    return maps, opened.project(maps, mean), float(energy), value


def _descend(maps: np.ndarray, pull: np.ndarray, loss: _LogisticLoss) -> tuple[np.ndarray, float]:
    """Lower ``loss(W) - <W, pull>`` over orthonormal W by linearised steps, damped as needed."""
    value, gradient = loss(maps)
    damping = 0.0
    for _ in range(STEPS_PER_ITERATION):
        for _ in range(MOST_BACKTRACKS):
            trial = polar(pull - gradient + damping * maps)
            trial_value, trial_gradient = loss(trial)
            if trial_value - value <= np.sum((trial - maps) * pull, dtype=float):
                maps, value, gradient = trial, trial_value, trial_gradient
                break
            damping = max(4 * damping, float(np.linalg.norm(gradient)))
    return maps, value
