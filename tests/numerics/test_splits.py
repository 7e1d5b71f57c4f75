import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.numerics.splits import balanced_folds, block_folds, group_folds


@given(st.integers(0, 99), st.integers(2, 9))
def test_each_group_is_tested_once_and_never_trained_on_then(seed, n_folds):
    rng = np.random.default_rng(seed)
    groups = rng.choice(list("abcdefg"), 40)
    for folds in (
        group_folds(groups, n_folds),
        balanced_folds(groups, rng.normal(size=40), n_folds, rng),
    ):
        assert len(folds) == min(n_folds, len(set(groups)))
        assert sorted(np.concatenate([test for _, test in folds])) == list(range(40))
        for train, test in folds:
            assert len(train) + len(test) == 40
            assert not set(groups[train]) & set(groups[test])


def test_balanced_folds_share_out_a_rare_class():
    classes = np.r_[np.zeros(20), np.ones(5)]
    folds = balanced_folds(np.arange(25), classes, 5, np.random.default_rng(0))
    assert [classes[test].sum() for _, test in folds] == [1] * 5


def test_blocks_keep_their_gap():
    times = np.random.default_rng(0).uniform(0, 300, 50)
    for train, test in block_folds(times, 5, gap=20):
        distance = abs(times[:, None] - times[test]).min(axis=1)
        outside = (times < times[test].min()) | (times > times[test].max())
        assert len(test) == 10
        assert list(train) == list(np.flatnonzero(outside & (distance > 20)))


def test_impossible_splits_are_refused():
    with pytest.raises(ValueError, match="at least two"):
        group_folds([1, 1, 1])
    with pytest.raises(ValueError, match="nothing to train on"):
        block_folds(np.arange(10), 2, gap=10)
