"""The table that compares decoders in the docs: ``python -m tests.benchmarks.decoding_scenarios``.

Each cell has the score on new samples, then the average precision with which the size of the
weights ranks the planted voxels.
"""

from functools import partial

import numpy as np
from sklearn.metrics import average_precision_score

from bidsapp.methods.decoding import RandomizedClusteredLasso
from tests.methods.decoding import planted

MASK = planted.ellipsoid((22, 26, 20))
N_TRAIN, N_TEST, SEEDS = 120, 300, range(100, 110)
SCENARIOS = {
    "2 classes, foci": partial(planted.classes, amplitude=0.6, radius=2.5),
    "8 classes, foci": partial(planted.classes, n_classes=8, amplitude=1.1, radius=2.5),
    "2 classes, wide regions": partial(planted.classes, amplitude=0.25, radius=8),
    "2 classes, fine pattern": partial(planted.patterns, amplitude=0.25),
    "Value, foci": partial(planted.values, radius=2.5),
}
DECODERS = {
    name: (name, {}) for name in ("FReM", "Ridge", "SVM", "TVL1", "GraphNet", "SparseVariation")
} | {"FReM, refine=False": ("FReM", {"refine": False}), "Lasso": ("GraphNet", {"l1_ratio": 1})}


def measure(name, parameters, data):
    kind = "Regressor" if data.y.dtype.kind == "f" else "Classifier"
    model = planted.make(name + kind, MASK, **parameters).fit(data.X[:N_TRAIN], data.y[:N_TRAIN])
    sizes = abs(np.atleast_2d(model.coef_)).max(axis=0)
    score = model.score(data.X[N_TRAIN:], data.y[N_TRAIN:])
    return score, average_precision_score(data.support, sizes)


def main():
    studies = [
        [draw(seed, MASK, N_TRAIN + N_TEST) for seed in SEEDS] for draw in SCENARIOS.values()
    ]
    print("| Decoder |", " | ".join(SCENARIOS), "|\n" + "|---" * (len(SCENARIOS) + 1) + "|")
    for label, decoder in DECODERS.items():
        means = (np.mean([measure(*decoder, data) for data in own], axis=0) for own in studies)
        print(f"| {label} |", " | ".join("{:.2f}, {:.2f}".format(*m) for m in means), "|")
    selector, found = RandomizedClusteredLasso(MASK, n_repeats=50), []
    for X, y, support in studies[-1]:
        selector.fit(X[:N_TRAIN], y[:N_TRAIN])
        found.append(average_precision_score(support, selector.frequencies_))
    print(f"Randomized clustered sparsity ranks the value's foci at {np.mean(found):.2f}.")


if __name__ == "__main__":
    main()
