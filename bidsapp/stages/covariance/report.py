"""A group's connectomes in the report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bidsapp.io.results import Results, Written
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text
from bidsapp.report.connectomes import region_graph, region_matrix
from bidsapp.report.figures import matrix

LEVEL = 0.05
MOST_EDGES = 15
SCORE_NAMES = {
    "estimator": "Estimator",
    "log_likelihood": "Held-out log-likelihood",
    "standard_error": "Standard error",
    "density": "Density",
    "identification": "Subjects identified",
    "balanced_accuracy": "Balanced accuracy",
    "r2": "R²",
    "chance": "Chance",
}


def report(results: Results) -> Iterator[Block]:
    for scores in results.find("scores", desc="estimators"):
        yield Table(
            scores.table().rename(columns=SCORE_NAMES),
            "Estimates from the first half of each series, scored on the second; the best comes "
            "first. The log-likelihood is per volume and region. A subject is identified when its "
            "own estimate suits its second half better than anyone else's.",
        )
    communities = results.one("regions", desc="communities")
    regions = communities.table()
    if not results.in_mni:
        regions = regions.drop(columns=list("xyz"), errors="ignore")
    yield from _means(results, regions, communities.metadata["Modularity"])
    for information in results.find("networks", desc="information"):
        yield _information(information)
    for scores in results.find("scores", desc="prediction"):
        yield Heading(f"Predicting {scores.metadata['Target']}")
        yield Table(
            scores.table().rename(columns=SCORE_NAMES),
            f"Held-out score over {scores.metadata['Subjects']} subjects{_adjusted(scores)}, with "
            "its permutation p-value.",
        )
    for test in results.find("edges"):
        yield from _edge_test(test, regions)


def _means(results: Results, regions: pd.DataFrame, modularity: float) -> Iterator[Block]:
    correlation = results.one("relmat", desc="mean", meas="correlation")
    title = f"Mean correlation, {correlation.metadata['Estimator']}"
    yield region_matrix(correlation.table().to_numpy(), regions, title, "correlation")
    partial = results.one("relmat", desc="mean", meas="partial-correlation").table().to_numpy()
    yield Heading("Communities")
    yield Text(
        f"The mean partial correlation has {regions['community'].nunique()} communities, with a "
        f"modularity of {modularity:.2f}. Near 0, the graph has no community structure."
    )
    drawn = partial, regions, "Mean partial correlation", "partial correlation", "community"
    yield region_matrix(*drawn)
    yield from region_graph(*drawn)


def _information(written: Written) -> Figure:
    table = written.table().groupby(["network_1", "network_2"])["information"].mean().unstack()
    values = np.fmax(table.to_numpy(), table.to_numpy().T)
    title = f"Information by {written.metadata['By']}"
    return Figure(
        matrix(values, title=title, unit="nats", labels=table.index.tolist(), diagonal=True),
        "Integration within (on the diagonal) and mutual information between, averaged over "
        "subjects. Both grow with the number of regions.",
    )


def _adjusted(written: Written) -> str:
    covariates = written.metadata["Covariates"]
    return f", adjusted for {', '.join(covariates)}" if covariates else ""


def _edge_test(written: Written, regions: pd.DataFrame) -> Iterator[Block]:
    table, groups = written.table(), written.metadata["Groups"]
    statistic, test = table.columns[2], written.entities["desc"].capitalize()
    effect = f"{groups[1]} − {groups[0]}" if len(groups) == 2 else written.metadata["Target"]
    title, significant = f"{test} test: {effect}", table["p_fwe"] <= LEVEL
    yield Heading(title)
    yield Text(
        f"{significant.sum()} of {len(table)} edges are significant at a familywise error rate of "
        f"{LEVEL:.0%}, in {written.metadata['Subjects']} subjects{_adjusted(written)}."
    )
    strongest = table.loc[table[statistic].abs().nlargest(MOST_EDGES).index]
    yield Table(strongest, "The edges with the largest statistic, significant or not.")
    yield region_matrix(_as_matrix(table, statistic, regions), regions, title, statistic)
    if significant.any():
        values = _as_matrix(table[significant], statistic, regions)
        yield from region_graph(values, regions, "Significant edges", statistic)


def _as_matrix(table: pd.DataFrame, column: str, regions: pd.DataFrame) -> np.ndarray:
    names = pd.Index(regions["name"])
    first, second = names.get_indexer(table["region_1"]), names.get_indexer(table["region_2"])
    values = np.full((len(names), len(names)), np.nan)
    values[first, second] = values[second, first] = table[column]
    return values
