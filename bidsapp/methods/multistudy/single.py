"""The baseline: each study by itself."""

import numpy as np

from bidsapp.methods.multistudy.base import Linear, Study, StudyDecoder
from bidsapp.numerics.ridge import fit_ridge
from bidsapp.numerics.splits import group_folds

ALPHAS = np.geomspace(1e-2, 1e2, 9)
MOST_FOLDS = 200


class SingleStudyClassifier(StudyDecoder):
    """Ridge regression on class indicators, for each study alone.

    The penalty is that with the least error on left-out subjects. Each class is measured
    from its share of the samples and against it, so that rare ones are not passed over.
    See :class:`StudyDecoder` for ``fit`` and the attributes.
    """

    def _solve(self, studies: list[Study], unlabelled: np.ndarray | None) -> list[Linear]:
        return [_ridge(study) for study in studies]


def _ridge(study: Study) -> Linear:
    folds = None
    if len(set(study.groups.tolist())) not in (1, len(study.groups)):
        folds = [test for _, test in group_folds(study.groups, MOST_FOLDS)]
    targets = study.indicators / study.indicators.mean(axis=0)
    alphas = (ALPHAS * max(study.X.shape)).tolist()
    weights = fit_ridge(study.X, targets, alphas, folds, per_target=False)[0]
    # Each class's decision is zero halfway between its own mean and that of all classes.
    centres = targets.T @ study.X @ weights / len(targets)
    return weights, -(centres.diagonal() + centres.mean(axis=0)) / 2
