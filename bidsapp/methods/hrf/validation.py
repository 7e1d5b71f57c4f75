"""How well a task model predicts volumes that it has not seen."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bidsapp.methods.hrf.batched import dot
from bidsapp.methods.hrf.model import TaskModel
from bidsapp.methods.hrf.runs import Run, check_runs, voxel_chunks
from bidsapp.numerics.fanout import Mapper

MOST_FOLDS = 4
GAP_SECONDS = 10.0


def held_out_scores(
    model: TaskModel,
    runs: Sequence[Any],
    events: Sequence[pd.DataFrame],
    confounds: Sequence[Any] | None = None,
    *,
    mapper: Mapper = map,
) -> np.ndarray:
    """For each voxel, the correlation of held-out data with the prediction, both without nuisance.

    Copies of ``model`` are fitted with whole runs left out, in up to four folds. A single run is
    cut in two, with a gap of 10 s. The arguments are those of ``RankOneGLM.fit``.
    """
    model.check_parameters()
    checked = check_runs(runs, events, confounds, model.t_r, model.high_pass)
    sums = np.zeros((3, checked[0].data.shape[1]))
    for training, testing in _folds(checked):
        fitted = clone(model).fit_runs(training, mapper)
        for run in testing:
            known = run.events[run.events["trial_type"].isin(fitted.conditions_)]
            design = run.clean(run.with_events(known).regressors(fitted.conditions_, fitted.basis_))
            for voxels in voxel_chunks(checked):
                seen = run.clean(run.columns(voxels).centred())
                predicted = np.tensordot(design, fitted.response_weights(voxels))
                sums[:, voxels] += dot(seen, predicted), dot(seen, seen), dot(predicted, predicted)
    return sums[0] / (np.sqrt(sums[1] * sums[2]) + np.finfo(float).tiny)


def _folds(runs: list[Run]) -> Iterator[tuple[list[Run], list[Run]]]:
    if len(runs) > 1:
        for fold in range(min(len(runs), MOST_FOLDS)):
            testing = runs[fold::MOST_FOLDS]
            yield [run for run in runs if run not in testing], testing
        return
    (run,) = runs
    seconds = (np.arange(run.n_volumes) - np.median(np.flatnonzero(~run.censored))) * run.t_r
    first, second = run.censor(seconds > -GAP_SECONDS / 2), run.censor(seconds < GAP_SECONDS / 2)
    yield [first], [second]
    yield [second], [first]


def compare_scores(learned: np.ndarray, canonical: np.ndarray) -> pd.DataFrame:
    """Mean held-out scores and the share of voxels that gain: in all, and in responsive ones.

    A voxel is responsive if the mean of its two scores, which favours neither, exceeds what
    99% of the negative ones reach in magnitude.
    """
    both, gains = (learned + canonical) / 2, learned > canonical
    chance = -np.quantile(both[both <= 0], 0.01) if (both <= 0).any() else 0
    rows = [
        (name, which.sum(), learned[which].mean(), canonical[which].mean(), gains[which].mean())
        for name, which in {"all": np.ones(len(both), bool), "responsive": both > chance}.items()
        if which.any()
    ]
    return pd.DataFrame(rows, columns=["locations", "count", "learned", "canonical", "improved"])
