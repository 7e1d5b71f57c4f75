"""What a small study gains from a large one, against scikit-learn on the small one alone."""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bidsapp.methods import multistudy
from bidsapp.simulate import simulate_dataset
from tests.benchmarks.multistudy_scenarios import PlantedStudies, small_accuracy
from tests.benchmarks.timing import row, timed, timed_command

SEEDS = range(100, 108)


def logistic_accuracy(pair):
    """Fits each study by itself, as a user of scikit-learn would."""
    (X, y, studies, _), tested = pair
    with warnings.catch_warnings(action="ignore"):
        for study in ("large", "small"):
            peer = make_pipeline(StandardScaler(), LogisticRegressionCV())
            peer.fit(X[studies == study], y[studies == study])
    return peer.score(*tested)


def transfer_row(related, n_large):
    pairs = [PlantedStudies(seed).pair(related, 8, n_large) for seed in SEEDS]
    seconds, shared = timed(lambda: small_accuracy(multistudy.MultiStudyClassifier(), pairs))
    alone = small_accuracy(multistudy.SingleStudyClassifier(), pairs)
    # The peer is slow on the large study, so it gets the first pair only.
    theirs, expected = timed(lambda: logistic_accuracy(pairs[0]))
    error = np.std(shared - alone, ddof=1) / len(pairs) ** 0.5
    row(
        f"Shared layer, 8 subjects beside {n_large} {'related' if related else 'unrelated'} ones",
        seconds / len(pairs),
        "scikit-learn LogisticRegressionCV on each study",
        theirs,
        f"small study {shared.mean():.3f}, alone {alone.mean():.3f} (± {error:.3f}); first pair "
        f"{shared[0]:.3f}, peer {expected:.3f}",
    )


def command_row(n_studies, n_subjects):
    with TemporaryDirectory() as folder:
        size = {"studies": n_studies, "n_subjects": n_subjects, "voxel_size": 8}
        bids, out = simulate_dataset(Path(folder, "bids"), tasks=(), **size), Path(folder, "out")
        flags = ["--stages", "multistudy", "--multistudy-terms", bids / "derivatives/terms.tsv"]
        command = [sys.executable, "-m", "bidsapp", bids, out, "group", "--nprocs", 1]
        seconds, memory = timed_command(*command, *flags, "--no-reports")
        scores = pd.read_csv(next(out.rglob("*multistudy_scores.tsv")), sep="\t")
    means = scores.groupby("decoder")["balanced_accuracy"].mean()
    n_maps = (scores["subjects"] * scores["classes"]).sum() // 2
    row(
        f"`multistudy` command with terms, {n_studies} studies, {n_maps:,} maps of 3,645 voxels",
        seconds,
        quality=f"accuracy {means['shared']:.3f}, alone {means['single']:.3f}; "
        f"peak memory {memory:.0f} MB",
    )


def main():
    for n_large in (100, 1000):
        for related in (True, False):
            transfer_row(related, n_large)
    command_row(3, 4)
    command_row(12, 20)
