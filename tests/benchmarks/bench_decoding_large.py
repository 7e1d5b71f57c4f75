"""The decoders whose peers are slow, a 2 mm brain, and a region with many trials."""

from bidsapp.methods.decoding import (
    FReMClassifier,
    GraphNetClassifier,
    SVMClassifier,
    TVL1Classifier,
)
from tests.benchmarks.bench_decoding import BRAIN, N_TEST, brain_data, command_line, compare
from tests.methods.decoding import planted

STRUCTURED = {"tv-l1": TVL1Classifier, "graph-net": GraphNetClassifier}


def slow_peers():
    from nilearn import decoding

    for penalty, kind in STRUCTURED.items():
        peer = decoding.SpaceNetClassifier(penalty, mask=BRAIN, cv=5, verbose=0)
        compare(f"{penalty}, 5 folds", kind(BRAIN), peer, BRAIN, brain_data(2))
    peer = decoding.FREMClassifier("svc", mask=BRAIN, cv=3)
    compare("FReM, 30 splits", FReMClassifier(BRAIN), peer, BRAIN, brain_data(8), share=0.1)


def large_inputs():
    from nilearn import decoding

    region = planted.ellipsoid((12, 13, 11))
    many = planted.classes(2, region, 2000 + N_TEST, 2, amplitude=0.4)
    peer = decoding.FREMClassifier("svc", mask=region, cv=30)
    compare("FReM, 30 splits", FReMClassifier(region), peer, region, many)
    published = FReMClassifier(region, screening_share=1, refine=False)
    compare("FReM on the peer's 110 clusters alone", published, peer, region, many)
    fine = planted.ellipsoid((73, 87, 68), voxel_size=2.0)
    data = planted.classes(3, fine, 400, 2, amplitude=0.45, radius=6, sigma=2)
    peer = decoding.Decoder("svc", mask=fine, cv=5)
    compare("SVM, 5 folds", SVMClassifier(), peer, fine, data, n_test=200)
    for work, kind in {"FReM": FReMClassifier, **STRUCTURED}.items():
        compare(work, kind(fine), None, fine, data, n_test=200)


def main():
    command_line(2.0)
    slow_peers()
    large_inputs()
