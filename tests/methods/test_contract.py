"""What every estimator promises, whatever it estimates."""

import copy
import inspect
import pickle
import pkgutil
from importlib import import_module

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import bidsapp.methods
from bidsapp.methods.base import Estimator

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MASK = nib.Nifti1Image(np.ones((4, 4, 4), "u1"), np.diag([3.0, 3, 3, 1]))
# Values for parameters without a default, and small ones for those that set the cost.
SETTINGS = {
    "mask": MASK,
    "t_r": 2.0,
    "fibres": np.ones((6, 6)),
    "n_components": 3,
    "n_clusters": 12,
    "n_clusterings": 3,
    "n_splits": 4,
    "n_repeats": 5,
    "n_alphas": 3,
    "n_permutations": 19,
    "n_flips": 19,
}


def exported():
    for package in pkgutil.iter_modules(bidsapp.methods.__path__):
        family = import_module(f"bidsapp.methods.{package.name}")
        for name in getattr(family, "__all__", ()):
            kind = getattr(family, name)
            concrete = inspect.isclass(kind) and not inspect.isabstract(kind)
            if concrete and hasattr(kind, "fit"):
                yield pytest.param(kind, id=f"{package.name}-{name}")


def build(kind):
    accepted = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in SETTINGS.items() if name in accepted})


def arguments_for(estimator):
    """Small data for each argument of ``fit`` that it needs, by that argument's name."""
    rng = np.random.default_rng(0)
    family, labels = type(estimator).__module__.split(".")[2], np.arange(48) % 2
    samples = rng.normal(size=(48, 64)) + np.outer(labels, np.arange(64) < 16)
    shared, mixing = rng.normal(size=(100, 3)), rng.normal(size=(6, 6)) + 2 * np.eye(6)
    regional = [rng.normal(size=(100, 6)) @ mixing for _ in range(12)]
    voxels = [shared @ rng.normal(size=(3, 64)) + rng.normal(size=(100, 64)) for _ in range(3)]
    events = pd.DataFrame({"onset": np.arange(10) * 17.0, "duration": 1, "trial_type": [*"ab"] * 5})
    data = {
        "X": samples,
        "y": labels if is_classifier(estimator) else labels + rng.normal(size=48) / 2,
        "series": regional[0] if family == "connectivity" else voxels,
        "subjects": regional,
        "target": labels[:12],
        "groups": labels[:12],
        "covariances": np.array([np.cov(series.T) for series in regional]),
        "edges": samples[:12],
        "graph": np.abs(np.corrcoef(samples.T)),
        "runs": voxels[:2],
        "events": [events, events],
        "maps": np.abs(samples[:3]),
        "features": samples[:, :5] + rng.normal(size=(48, 5)),
        "layers": {"early": samples[:, :5], "late": samples[:, 20:25]},
        "responses": samples,
        "images": samples[:, :16].reshape(48, 4, 4) + rng.normal(size=(48, 4, 4)),
        "residuals": samples,
        "variances": samples.var(axis=0),
    }
    parameters = inspect.signature(estimator.fit).parameters.values()
    needed = {p.name: data[p.name] for p in parameters if p.default is p.empty}
    if "labelled" in inspect.signature(estimator.fit).parameters:
        needed["labelled"] = [(samples, labels)] * 3
    if family == "decoding":
        needed.setdefault("y", labels)
    return needed


def fitted_arrays(estimator):
    found = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
    return {name: v for name, v in found.items() if isinstance(v, np.ndarray | float | int)}


def distant_map(function, items):
    """As workers would: on copies, and in another order."""
    import cloudpickle

    jobs = [cloudpickle.dumps((function, item)) for item in items]
    return [call(item) for call, item in map(pickle.loads, jobs[::-1])][::-1]


def spoil(value):
    if isinstance(value, list):
        return [spoil(value[0]), *value[1:]]
    if isinstance(value, dict):
        return {name: spoil(item) for name, item in value.items()}
    value = value.copy()
    value.flat[1] = np.nan
    return value


@pytest.mark.parametrize("kind", list(exported()))
class TestEveryEstimator:
    def test_is_documented_and_declares_its_parameters(self, kind):
        estimator = clone(build(kind))
        assert isinstance(estimator, Estimator) and kind.__doc__
        assert kind.parameter_ranges.keys() <= estimator.get_params().keys()
        assert fitted_arrays(estimator) == {}

    def test_fit_touches_nothing_and_is_repeatable_with_any_mapper(self, kind):
        estimator = build(kind)
        data, parameters = arguments_for(estimator), estimator.get_params()
        original = copy.deepcopy(data)
        assert estimator.fit(**data) is estimator
        assert all(value is parameters[name] for name, value in estimator.get_params().items())
        assert pickle.dumps(copy.deepcopy(data)) == pickle.dumps(original)
        assert any(name.endswith("_") for name in vars(estimator))

        first = copy.deepcopy(fitted_arrays(estimator))
        if "mapper" in inspect.signature(estimator.fit).parameters:
            data["mapper"] = distant_map
        np.testing.assert_equal(fitted_arrays(estimator.fit(**data)), first)

    def test_bad_parameters_and_missing_values_are_refused(self, kind):
        data = arguments_for(build(kind))
        for name in kind.parameter_ranges:
            with pytest.raises(ValueError, match=name):
                build(kind).set_params(**{name: "nonsense"}).fit(**data)
        first = next(iter(data))
        with pytest.raises(ValueError, match=r"NaN|finite|missing"):
            build(kind).fit(**data | {first: spoil(data[first])})

    def test_use_before_fit_says_so(self, kind):
        estimator = build(kind)
        data = arguments_for(estimator)
        for name in {"predict", "transform"} & set(dir(estimator)):
            method = getattr(estimator, name)
            needed = [
                p for p in inspect.signature(method).parameters.values() if p.default is p.empty
            ]
            with pytest.raises(NotFittedError):
                method(*(data.get(p.name, next(iter(data.values()))) for p in needed))
