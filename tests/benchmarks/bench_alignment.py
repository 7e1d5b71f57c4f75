"""The shared response model against BrainIAK and FastSRM."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from brainiak.funcalign.srm import SRM
from fastsrm.identifiable_srm import IdentifiableFastSRM

from bidsapp.methods.alignment import (
    SearchlightSharedResponse,
    SharedResponseModel,
    match_segments,
    zscore,
)
from bidsapp.simulate import simulate_dataset
from tests.benchmarks.alignment_scenarios import brainiak_matching, film, sherlock
from tests.benchmarks.timing import row, timed, timed_command
from tests.benchmarks.transport_scenarios import box

N_TEST = 200


def fit_brainiak(data):
    return SRM(n_iter=10, features=50).fit(data).w_


def fit_fastsrm(data):
    model = IdentifiableFastSRM(n_components=50, n_iter=10, tol=0, verbose=False, use_pca=True)
    return model.fit(data).basis_list


def compare_fits(n_voxels, n_volumes, signal, peers):
    series = film(10, n_voxels, n_volumes + N_TEST, signal=signal)
    train, test = [zscore(x[:n_volumes]) for x in series], [x[n_volumes:] for x in series]
    ours, model = timed(lambda: SharedResponseModel(50, 10).fit(train), 3)
    accuracy = match_segments(model.transform(test)).mean()
    data = [np.ascontiguousarray(each.T) for each in train]
    for name, fit in peers.items():
        theirs, maps = timed(lambda fit=fit: fit(data))
        expected = match_segments(list(map(np.matmul, test, maps))).mean()
        work = f"SRM, 10 subjects × {n_voxels:,} voxels × {n_volumes:,} volumes, k=50"
        row(work, ours, name, theirs, f"held-out matching {accuracy:.3f}; peer {expected:.3f}")


def compare_searchlights(side, signal, n_volumes=600, n_sampled=12):
    domain = box((side,) * 3)
    series = film(10, domain.size, n_volumes, n_components=10, signal=signal)
    SearchlightSharedResponse(box((3,) * 3)).fit([each[:, :27] for each in series])
    ours, model = timed(lambda: SearchlightSharedResponse(domain).fit(series), 2)
    centres = np.random.default_rng(0).choice(domain.size, n_sampled, replace=False)

    def score(centre):
        around = abs(domain.coordinates - domain.coordinates[centre]).max(axis=1) <= 6
        halves = [[zscore(np.split(x[:, around], 2)[n]) for x in series] for n in (0, 1)]
        return np.mean([brainiak_matching(*fold, 10) for fold in (halves, halves[::-1])])

    theirs, expected = timed(lambda: np.mean([score(centre) for centre in centres]), 2)
    row(
        f"SRM in {domain.size:,} searchlights of 5³ voxels, 10 subjects × {n_volumes} volumes",
        ours,
        f"BrainIAK in a loop, scaled from {n_sampled}",
        theirs * domain.size / n_sampled,
        f"matching at those {model.accuracy_[centres].mean():.3f}; peer {expected:.3f}",
    )


def compare_on_sherlock(folder):
    runs = sherlock(folder)
    folds = runs, runs[::-1]
    ours, found = timed(
        lambda: [match_segments(SharedResponseModel().fit(a).transform(b)) for a, b in folds]
    )
    theirs, expected = timed(lambda: [brainiak_matching(*fold) for fold in folds])
    quality = f"held-out matching {np.mean(found):.3f}; peer {np.mean(expected):.3f}"
    row("SRM on both runs of Sherlock, 8 subjects × 481 voxels", ours, "BrainIAK", theirs, quality)


def command_line():
    with tempfile.TemporaryDirectory() as folder:
        bids = simulate_dataset(Path(folder, "bids"), tasks=["film"])
        flags = ["group", "--stages", "srm", "--nprocs", 1]
        seconds, peak = timed_command(
            sys.executable, "-m", "bidsapp", bids, f"{folder}/out", *flags
        )
    row("The `srm` stage on the demo's film, with its report", seconds, quality=f"{peak:.0f} MB")


def main():
    command_line()
    both = {"BrainIAK": fit_brainiak, "FastSRM": fit_fastsrm}
    compare_fits(2_000, 500, 1.5, both)
    compare_fits(20_000, 500, 2.5, both)
    compare_fits(1_000, 2_000, 1.0, {"BrainIAK": fit_brainiak})
    compare_searchlights(9, 2)
    compare_searchlights(16, 5)
    if folder := os.environ.get("BIDSAPP_TEST_DATA"):
        compare_on_sherlock(Path(folder))
