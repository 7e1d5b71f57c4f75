from functools import partial

from bidsapp.methods.encoding import VoxelwiseRidge
from tests.benchmarks.encoding_scenarios import ALPHAS, five_runs, ridge_problem
from tests.gpu.case import Case


def predictions(problem, groups, device):
    features, responses, new, _ = problem
    return VoxelwiseRidge(ALPHAS, device).fit(features, responses, groups).predict(new)


def cases(small):
    shapes = [(60, 10, 20), (60, 200, 20)] if small else [(1750, 5000, 20_000), (3600, 2000, 10**5)]
    for shape in shapes:
        # In float32, rounding can tip a voxel between two penalties that are as good.
        problem = [part.astype(float) if small else part for part in ridge_problem(*shape)]
        size = "{:,} × {:,} features × {:,} voxels".format(*shape)
        for name, groups in {"independent samples": None, "5 runs": five_runs(shape[0])}.items():
            yield Case(f"Ridge, {size}, {name}", partial(predictions, problem, groups), 1e-6)
