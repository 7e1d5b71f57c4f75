"""The tables of docs/stages/ecdl.md, each from the same simulations for every method."""

import argparse

import numpy as np

from bidsapp.methods.inference import CDL, ECDL, ECKO, CorrectedRidge, MultiSplit
from tests.benchmarks import inference_scenarios as scenarios
from tests.benchmarks.bench_inference import hidimstat_pvalues
from tests.benchmarks.inference_scenarios import GRID, error_rates

N_CLUSTERS = 200
LEVELS = (0.05, 0.1)
METHODS = {
    "ECDL": ECDL(GRID, N_CLUSTERS),
    "CDL": CDL(GRID, N_CLUSTERS),
    "ridge": ECDL(GRID, N_CLUSTERS, test=CorrectedRidge()),
    "multisplit": ECDL(GRID, N_CLUSTERS, test=MultiSplit(1)),
    "ECKO": ECKO(GRID, N_CLUSTERS),
}
CASES = {
    scenarios.continuous: list(METHODS),
    scenarios.binary: ["ECDL", "CDL"],
    scenarios.repeated_trait: ["ECDL", "CDL"],
    scenarios.repeated_trials: ["ECDL", "CDL"],
    scenarios.null_small: list(METHODS),
    scenarios.null_repeated: ["ECDL", "CDL"],
}


def print_row(*cells):
    text = (cell if isinstance(cell, str) else f"{cell:.3f}" for cell in cells)
    print("|", " | ".join(text), "|", flush=True)


def error_table(n_simulations):
    columns = [f"{name} at {level}" for name in ("δ-FWER", "δ-FDR", "Recall") for level in LEVELS]
    print_row("Data", "Method", *columns, "δ")
    for scenario, names in CASES.items():
        for name in names:
            rates = error_rates(METHODS[name], scenario, n_simulations, LEVELS)
            print_row(scenario.__name__, name, *np.hstack(rates))


def peer_table(n_simulations):
    print_row("Data", "Method", *(f"Recall at {level}" for level in LEVELS))
    for scenario in (scenarios.continuous, scenarios.binary):
        recalls = []
        for seed in range(n_simulations):
            X, y, _, support = scenario(np.random.default_rng(seed))
            pvalues = hidimstat_pvalues(GRID, X, y, N_CLUSTERS, 25)
            recalls.append(np.mean(pvalues[support, None] <= LEVELS, axis=0))
        print_row(scenario.__name__, "hidimstat", *np.mean(recalls, axis=0))
        ours = error_rates(METHODS["ECDL"], scenario, n_simulations, LEVELS)
        print_row(scenario.__name__, "ECDL", *ours.recall)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["errors", "peer"])
    parser.add_argument("n_simulations", type=int)
    arguments = parser.parse_args()
    {"errors": error_table, "peer": peer_table}[arguments.table](arguments.n_simulations)
