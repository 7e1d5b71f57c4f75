"""The shared response model."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.alignment.forms import (
    GramForm,
    Reduced,
    check_form,
    checked_forms,
    reduce_subject,
)
from bidsapp.methods.alignment.selection import Recipe, Space, fit_forms
from bidsapp.methods.alignment.series import Subject, as_subjects
from bidsapp.methods.alignment.space import (
    SUBJECT_ARRAYS,
    Aligner,
    DeferredMaps,
    MappedSpace,
    Source,
    fit_maps,
)
from bidsapp.numerics.device import DEVICES, resolve_device
from bidsapp.numerics.fanout import Mapper, RandomState, spawn_seeds
from bidsapp.numerics.ranges import Interval

MODELS = ("probabilistic", "deterministic")
PROJECTIONS = ("auto", "ridge", "orthonormal")


class SharedResponseModel(MappedSpace):
    """Align subjects who had the same stimulus at the same time points (Chen et al. 2015).

    Each subject's series is one shared response times orthonormal maps, plus noise. Subjects
    may have different voxels. Voxels are centred but not scaled: z-score them first. A subject
    with more voxels than volumes is reduced to its Gram matrix (Richard and Thirion 2023), so
    a lazy sequence is read one subject at a time, twice.

    Parameters
    ----------
    n_components : int or None
        The dimension of the shared space; lowered, with a warning, to what the data can have.
        ``None`` chooses it by segment matching on the last quarter of the volumes.
    n_iter : int
        The number of iterations.
    model : {"probabilistic", "deterministic"}
        The probabilistic model gives less weight to noisy subjects.
    projection : {"auto", "ridge", "orthonormal"}
        How `transform` goes to the shared space: by ridge regression from a subject's voxels to
        the others' response, or by the orthonormal maps. ``"auto"`` takes whichever does better
        on volumes held out of the training data, where the ridge penalty is chosen too.
    device : {"cpu", "cuda", "auto"}
        Where the products over voxels are computed.
    folder : path, optional
        Where to keep the projections, which are then read when asked for, so that memory does
        not grow with subjects times voxels. Workers must see it, and the caller empties it.
    random_state : int, Generator or None
        Seeds the start in voxel space. That from Gram matrices is exact.

    Attributes
    ----------
    shared_response_ : ndarray of shape (n_volumes, n_components_)
        Defined up to a rotation.
    projections_ : sequence of ndarray of shape (n_voxels, n_components_)
        What `transform` multiplies each centred series by.
    maps_ : sequence of ndarray of shape (n_voxels, n_components_)
        The orthonormal maps. Under a ridge projection each is computed when asked for, from
        the training series, which must therefore stay as they are. A pickle holds the maps.
    means_ : list of ndarray of shape (n_voxels,)
    n_components_ : int
    penalty_ : float or None
        The ridge penalty over the summed variance of the voxels; ``None`` if orthonormal.
    space_ : Space
        What new subjects are aligned to. Under a ridge projection, `transform` estimates
        ``shared_response_ @ space_.balance``, in which strong components do not drown the rest.
    noise_variance_ : ndarray of shape (n_subjects,)
        Of the subjects who took part in the fit.
    response_covariance_ : ndarray of shape (n_components_, n_components_)
    objective_ : ndarray of shape (n_iter,)
        The log-likelihood, or minus half the squared error, after each iteration.
    component_curve_ : ComponentCurve or None
        The validation behind ``n_components=None``.
    """

    parameter_ranges: ClassVar = {
        **Aligner.parameter_ranges,
        "n_components": Interval(1, integer=True, optional=True),
        "model": MODELS,
        "projection": PROJECTIONS,
        "device": DEVICES,
    }

    def __init__(
        self,
        n_components: int | None = 50,
        n_iter: int = 10,
        *,
        model: str = "probabilistic",
        projection: str = "auto",
        device: str = "cpu",
        folder: str | Path | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.model = model
        self.projection = projection
        self.device = device
        self.folder = folder
        self.random_state = random_state

    def recipe(self) -> Recipe:
        """The checked settings, as the solver takes them."""
        self.check_parameters()
        seed = spawn_seeds(self.random_state, 1)[0]
        probabilistic = self.model == "probabilistic"
        return Recipe(self.n_components, self.n_iter, probabilistic, self.projection, seed)

    def reducer(self) -> Callable[[Subject], Reduced]:
        """The function that gives the form in which the solver sees a subject."""
        return partial(reduce_subject, device=resolve_device(self.device))

    def fit(self, series: Sequence[Any], y: None = None, *, mapper: Mapper = map) -> Self:
        """Fit on a sequence with one matrix of volumes by voxels for each subject."""
        recipe, subjects = self.recipe(), as_subjects(series)
        reduced = list(mapper(self.reducer(), subjects))
        fit = fit_forms(checked_forms(reduced), recipe, mapper)
        self._keep(fit.solution, fit.space)
        self.component_curve_ = fit.curve
        self.means_, self.projections_, self.maps_ = [], DeferredMaps([]), DeferredMaps([])
        return self._append(subjects, reduced, fit.weights, mapper)

    def add_subjects(self, series: Sequence[Any], *, mapper: Mapper = map) -> Self:
        """Align more subjects, who had the training stimulus, and leave the space as it is."""
        check_is_fitted(self)
        subjects, weights = as_subjects(series), []
        reduced = list(mapper(self.reducer(), subjects))
        for number, subject in enumerate(reduced):
            check_form(subject, number, len(self.shared_response_))
            if subject.form.n_voxels < self.n_components_:
                raise ValueError(
                    f"Subject {number} has {subject.form.n_voxels} voxels, fewer than the "
                    f"model's {self.n_components_} components."
                )
            weights.append(self.space_.weights(subject.form))
        return self._append(subjects, reduced, weights, mapper)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The fitted model that `to_arrays` gave, for example from ``numpy.load``."""
        if missing := [name for name in Space._fields if name not in arrays]:
            raise ValueError(f"This is no shared response model: it lacks {', '.join(missing)}.")
        response, reference, penalty, balance = (arrays[name] for name in Space._fields)
        if response.ndim != 2 or not (
            reference.shape == response.shape and balance.shape == (response.shape[1],) * 2
        ):
            raise ValueError("The arrays of this shared response model do not fit together.")
        model = cls(response.shape[1])
        model.space_ = Space(response, reference, float(penalty) or None, balance)
        count = sum(name.startswith("means_") for name in arrays)
        means, projections, maps = (
            [arrays[f"{name}_{number}"] for number in range(count)] for name in SUBJECT_ARRAYS
        )
        model.projections_, model.maps_ = DeferredMaps(projections), DeferredMaps(maps)
        model.means_ = means
        return model

    def _append(
        self,
        subjects: list[Subject],
        reduced: list[Reduced],
        weights: list[np.ndarray],
        mapper: Mapper,
    ) -> Self:
        dual = [isinstance(subject.form, GramForm) for subject in reduced]
        tasks = zip(subjects, weights, dual, strict=True)
        to_voxels = partial(_to_voxels, resolve_device(self.device), self.folder)
        projections = list(mapper(to_voxels, tasks))
        deferred = [
            partial(fit_maps, subject, self.shared_response_, known.signature)
            for subject, known in zip(subjects, reduced, strict=True)
        ]
        self.maps_ += DeferredMaps(projections if self.penalty_ is None else deferred)
        self.projections_ += DeferredMaps(projections)
        self.means_ = self.means_ + [subject.mean for subject in reduced]
        return self


def _to_voxels(
    device: str, folder: str | Path | None, task: tuple[Subject, np.ndarray, bool]
) -> Source:
    subject, weights, dual = task
    projection = subject.open().backproject(weights, device) if dual else weights
    if folder is None:
        return projection
    np.save(path := Path(folder, f"{uuid.uuid4().hex}.npy"), projection)
    return partial(np.load, path)
