"""Decoders beside nilearn's, with the same folds or splits, scored on 600 new samples."""

import warnings

import numpy as np

from bidsapp.methods.decoding import (
    FReMClassifier,
    GraphNetClassifier,
    SVMClassifier,
    TVL1Classifier,
)
from tests.benchmarks.timing import row, timed
from tests.methods.decoding import planted

N_TEST = 600
BRAIN = (36, 43, 34)


def compare(work, ours, peer, mask, data, share=1.0):
    """``share`` is the part of the work that the peer does, from which its time is scaled."""
    from nilearn.masking import unmask

    X, y, new, truth = data.X[:-N_TEST], data.y[:-N_TEST], data.X[-N_TEST:], data.y[-N_TEST:]
    seconds, _ = timed(lambda: ours.fit(X, y), repeats=2)
    images = unmask(X, mask)
    theirs, _ = timed(lambda: peer.fit(images, y))
    accuracies = ours.score(new, truth), np.mean(peer.predict(unmask(new, mask)) == truth)
    name = f"nilearn {type(peer).__name__}" + f", scaled from {share:.0%} of it" * (share < 1)
    quality = "accuracy {:.3f} against {:.3f}".format(*accuracies)
    row(f"{work}, {len(X)} × {X.shape[1]:,}", seconds, name, theirs / share, quality)


def main():
    from nilearn import decoding

    warnings.filterwarnings("ignore", module="nilearn|sklearn")
    mask = planted.ellipsoid(BRAIN)
    two = planted.classes(0, mask, 200 + N_TEST, 2, amplitude=0.45, radius=3)
    eight = planted.classes(1, mask, 200 + N_TEST, 8, amplitude=0.9, radius=3)
    for count, data in [(2, two), (8, eight)]:
        peer = decoding.Decoder("svc", mask=mask, cv=5)
        compare(f"SVM, 5 folds, {count} classes", SVMClassifier(), peer, mask, data)
    peer = decoding.FREMClassifier("svc", mask=mask, cv=30)
    compare("FReM, 30 splits, 2 classes", FReMClassifier(mask), peer, mask, two)
    for penalty, kind in [("tv-l1", TVL1Classifier), ("graph-net", GraphNetClassifier)]:
        peer = decoding.SpaceNetClassifier(penalty, mask=mask, cv=5, verbose=0)
        compare(f"{penalty}, 5 folds, 2 classes", kind(mask), peer, mask, two)

    small = planted.ellipsoid((20, 24, 18), voxel_size=7.0)
    many = planted.classes(2, small, 600 + N_TEST, 3, amplitude=0.5, sigma=0.7)
    peer = decoding.FREMClassifier("svc", mask=small, cv=6)
    compare("FReM, 30 splits, 3 classes", FReMClassifier(small), peer, small, many, share=0.2)
