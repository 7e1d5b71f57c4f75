"""The estimators by their names on the command line."""

from bidsapp.methods import connectivity
from bidsapp.methods.connectivity.group import GroupEstimator


def make_estimator(method: str, alpha: float | None) -> GroupEstimator:
    estimators: dict[str, GroupEstimator] = {
        "posce": connectivity.PopulationShrinkage(),
        "posce-published": connectivity.PublishedPoSCE(),
        "linear": connectivity.LinearShrinkage(),
        "ledoit-wolf": connectivity.Separately(connectivity.LedoitWolf()),
        "graphical-lasso": connectivity.IndividualLasso(alpha),
        "group-sparse": connectivity.GroupSparseCovariance(alpha),
        "reweighted": connectivity.ReweightedLasso(alpha),
        "pooled": connectivity.PooledGraph(alpha),
        "pc-dag": connectivity.Separately(connectivity.PCDAG()),
    }
    return estimators[method]
