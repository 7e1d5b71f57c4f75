"""The tables of docs/stages/ecdl.md, each from the same simulations for every method."""

import argparse

import numpy as np

from bidsapp.methods.inference import CDL, ECDL, ECKO, CorrectedRidge, MultiSplit
from tests.benchmarks.bench_inference import hidimstat_pvalues
from tests.benchmarks.inference_scenarios import GRID, SCENARIOS, error_rates

N_CLUSTERS = 200
LEVELS = (0.05, 0.1)


class Hidimstat:
    """Its δ is left infinite, so only its recall means anything."""

    delta_ = np.inf

    def fit(self, X, y, groups):
        self.corrected_pvalues_ = hidimstat_pvalues(GRID, X, y, N_CLUSTERS, 25)
        return self


METHODS = {
    "ecdl": ECDL(GRID, N_CLUSTERS),
    "cdl": CDL(GRID, N_CLUSTERS),
    "ridge": ECDL(GRID, N_CLUSTERS, test=CorrectedRidge()),
    "multisplit": ECDL(GRID, N_CLUSTERS, test=MultiSplit(1)),
    "ecko": ECKO(GRID, N_CLUSTERS),
    "hidimstat": Hidimstat(),
}


def measure(data, method, n_simulations=200):
    """Print a row: δ-FWER, δ-FDR and recall at each of the levels, then δ."""
    rates = error_rates(METHODS[method], SCENARIOS[data], n_simulations, LEVELS)
    print(f"| {data} | {method} |", *(f"{rate:.3f} |" for rate in np.hstack(rates)), flush=True)
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=SCENARIOS)
    parser.add_argument("methods", choices=METHODS, nargs="+")
    parser.add_argument("--simulations", type=int, default=200)
    arguments = parser.parse_args()
    for name in arguments.methods:
        measure(arguments.data, name, arguments.simulations)
