"""Decoders beside nilearn's, with as many folds or splits, scored on new samples."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.methods.decoding import FReMClassifier, SVMClassifier
from tests.benchmarks.timing import row, timed, timed_command
from tests.methods.decoding import planted

N_TEST = 600
BRAIN = planted.ellipsoid((36, 43, 34))


def brain_data(n_classes):
    amplitude, seed = (0.45, 0) if n_classes == 2 else (0.9, 1)
    return planted.classes(seed, BRAIN, 200 + N_TEST, n_classes, amplitude, radius=3)


def compare(work, ours, peer, mask, data, share=1.0, n_test=N_TEST):
    """``share`` is the part of the work that the peer does, from which its time is scaled."""
    from nilearn.masking import unmask

    warnings.filterwarnings("ignore", module="nilearn|sklearn|tests")
    X, y, new, truth = data.X[:-n_test], data.y[:-n_test], data.X[-n_test:], data.y[-n_test:]
    seconds, _ = timed(lambda: ours.fit(X, y), repeats=2)
    work = f"{work}, {len(ours.classes_)} classes, {len(X):,} × {X.shape[1]:,}"
    quality = f"accuracy {ours.score(new, truth):.3f}"
    if peer is None:
        return row(work, seconds, quality=quality)
    images = unmask(X, mask)
    theirs, _ = timed(lambda: peer.fit(images, y))
    name = f"nilearn {type(peer).__name__}" + f", scaled from {share:.0%} of it" * (share < 1)
    quality += f" against {np.mean(peer.predict(unmask(new, mask)) == truth):.3f}"
    return row(work, seconds, name, theirs / share, quality)


def command_line(voxel_size):
    with tempfile.TemporaryDirectory() as folder:
        bids, out = Path(folder, "bids"), Path(folder, "out")
        design = ["--n-subjects", 1, "--voxel-size", voxel_size, "--tasks", "localizer"]
        timed_command(sys.executable, "-m", "bidsapp.simulate", bids, *design)
        flags = ["participant", "--stages", "decoding", "--nprocs", 1]
        seconds, peak = timed_command(sys.executable, "-m", "bidsapp", bids, out, *flags)
        found = pd.read_csv(next(out.rglob("*_summary.tsv")), sep="\t").iloc[0]
    work = f"`--stages decoding` with its report, 3 runs at {voxel_size:g} mm, 999 shuffles"
    row(work, seconds, quality=f"balanced accuracy {found['score']:.2f}; peak {peak:.0f} MB")


def main():
    from nilearn import decoding

    command_line(6.0)
    two, eight = brain_data(2), brain_data(8)
    for data in (two, eight):
        peer = decoding.Decoder("svc", mask=BRAIN, cv=5)
        compare("SVM, 5 folds", SVMClassifier(), peer, BRAIN, data)
    peer = decoding.FREMClassifier("svc", mask=BRAIN, cv=30)
    compare("FReM, 30 splits", FReMClassifier(BRAIN), peer, BRAIN, two)
