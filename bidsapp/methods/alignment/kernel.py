"""The shared response model in a feature space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.alignment.forms import (
    GramForm,
    Reduced,
    centre_kernel,
    check_form,
    checked_forms,
    reduce_to_gram,
)
from bidsapp.methods.alignment.model import PROJECTIONS
from bidsapp.methods.alignment.selection import Recipe, fit_forms
from bidsapp.methods.alignment.series import OpenSubject, Subject, as_subjects, centre
from bidsapp.methods.alignment.space import Aligner, Projector, open_unchanged
from bidsapp.numerics.device import DEVICES, resolve_device
from bidsapp.numerics.fanout import Mapper, RandomState, spawn_seeds
from bidsapp.numerics.ranges import Interval


@dataclass(frozen=True, eq=False)
class GaussianKernel:
    """The kernel with one subject's training volumes, whose squared lengths are ``squares``."""

    squares: np.ndarray
    width: float

    def __call__(self, products: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """The kernel less one, scaled so that it tends to the linear one as it widens."""
        variance = self.width**2 * 2 * float(self.squares.mean())
        distances = squares[:, None] + self.squares - 2 * products
        return variance * np.expm1(-distances / (2 * variance))


@dataclass(frozen=True, eq=False)
class KernelReduced(Reduced):
    """A subject in the feature space, with what it takes to bring new volumes there."""

    kernel: GaussianKernel
    kernel_means: np.ndarray


class KernelSharedResponseModel(Aligner):
    """Align subjects in the feature space of a Gaussian kernel between their volumes.

    This is the deterministic model on kernel matrices. It has no maps, and `transform` reads
    the training series again, which must therefore stay as they are.

    Parameters
    ----------
    n_components, n_iter, projection, device, random_state
        As in `SharedResponseModel`.
    width : float
        The kernel's standard deviation, over the root mean square distance between a
        subject's volumes. A wide kernel gives the linear model.

    Attributes
    ----------
    shared_response_, n_components_, penalty_, objective_, component_curve_
        As in `SharedResponseModel`.
    """

    parameter_ranges: ClassVar = {
        **Aligner.parameter_ranges,
        "n_components": Interval(1, integer=True, optional=True),
        "width": Interval(0, strict=True),
        "projection": PROJECTIONS,
        "device": DEVICES,
    }

    def __init__(
        self,
        n_components: int | None = 50,
        n_iter: int = 10,
        *,
        width: float = 1.0,
        projection: str = "auto",
        device: str = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.width = width
        self.projection = projection
        self.device = device
        self.random_state = random_state

    def recipe(self) -> Recipe:
        """The checked settings, as the solver takes them."""
        self.check_parameters()
        seed = spawn_seeds(self.random_state, 1)[0]
        return Recipe(self.n_components, self.n_iter, False, self.projection, seed)

    def reducer(self) -> Callable[[Subject], KernelReduced]:
        """The function that gives a subject's centred kernel matrix."""
        return partial(_reduce, self.width, resolve_device(self.device))

    def fit(self, series: Sequence[Any], y: None = None, *, mapper: Mapper = map) -> Self:
        """Fit on a sequence with one matrix of volumes by voxels for each subject."""
        recipe, subjects = self.recipe(), as_subjects(series)
        reduced = list(mapper(self.reducer(), subjects))
        fit = fit_forms(checked_forms(reduced), recipe, mapper)
        self._keep(fit.solution, fit.space)
        self.component_curve_ = fit.curve
        self.means_ = [subject.mean for subject in reduced]
        self.projectors_ = list(map(_projector, subjects, reduced, fit.weights))
        return self

    def add_subjects(self, series: Sequence[Any], *, mapper: Mapper = map) -> Self:
        check_is_fitted(self)
        subjects = as_subjects(series)
        reduced = list(mapper(self.reducer(), subjects))
        for number, subject in enumerate(reduced):
            check_form(subject, number, len(self.shared_response_))
        weights = [self.space_.weights(subject.form) for subject in reduced]
        self.means_ += [subject.mean for subject in reduced]
        self.projectors_ += map(_projector, subjects, reduced, weights)
        return self

    def _projector(self, number: int) -> Projector:
        return self.projectors_[number]


def _reduce(width: float, device: str, subject: Subject) -> KernelReduced:
    linear = reduce_to_gram(subject.open(), device)
    gram = linear.form.matrix
    check_form(linear, subject.number, len(gram))
    kernel = GaussianKernel(gram.diagonal().copy(), width)
    matrix = kernel(gram, kernel.squares)
    means = matrix.mean(axis=0)
    form = GramForm(centre_kernel(matrix, means), n_voxels=len(gram))
    return KernelReduced(form, linear.mean, linear.signature, kernel, means)


@dataclass(frozen=True, eq=False)
class _KernelProjector:
    training: Subject
    signature: np.ndarray
    mean: np.ndarray
    kernel: GaussianKernel
    kernel_means: np.ndarray
    weights: np.ndarray

    def __call__(self, new: OpenSubject) -> np.ndarray:
        training = open_unchanged(self.training, self.signature)
        products = np.zeros((new.n_volumes, training.n_volumes), np.float32)
        squares = np.zeros(new.n_volumes, np.float32)
        for at, block, _ in new.expect(n_voxels=training.n_voxels).blocks():
            values = centre(block, self.mean[at])
            products += values @ centre(training.read(at)[0], self.mean[at]).T
            squares += np.vecdot(values, values)
        return centre_kernel(self.kernel(products, squares), self.kernel_means) @ self.weights


def _projector(subject: Subject, known: KernelReduced, weights: np.ndarray) -> Projector:
    return _KernelProjector(
        subject, known.signature, known.mean, known.kernel, known.kernel_means, weights
    )
