from functools import partial

import numpy as np

from bidsapp.methods.alignment import KernelSharedResponseModel, SharedResponseModel
from tests.benchmarks.alignment_scenarios import film
from tests.gpu.case import Case


def similarity(estimator, series, n_components, device):
    """The inner products of projected volumes, which no rotation of the space changes."""
    model = estimator(n_components, projection="ridge", device=device).fit(series)
    projected = model.transform([series[0][:100]], [0])[0]
    return np.asarray(projected @ projected.T)


def cases(small):
    shape, count = ((3, 200, 40), 4) if small else ((10, 100_000, 1_000), 50)
    series = film(*shape, n_components=count, signal=shape[1] ** 0.5 / 5)
    size = "{} subjects × {:,} voxels × {:,} volumes".format(*shape)
    for name, estimator in {
        "SRM": SharedResponseModel,
        "Kernel SRM": KernelSharedResponseModel,
    }.items():
        yield Case(f"{name}, {size}", partial(similarity, estimator, series, count))
