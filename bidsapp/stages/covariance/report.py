"""A group's connectomes in the report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bidsapp.io.relmat import grouping
from bidsapp.io.results import Results, Written
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text
from bidsapp.report.connectomes import region_graph, region_matrix
from bidsapp.report.figures import matrix

LEVEL = 0.05
MOST_EDGES = 15
SCORE_NAMES = {
    "estimator": "Estimator",
    "log_likelihood": "Held-out log-likelihood",
    "behind_best": "Behind the best",
    "standard_error": "Its standard error",
    "density": "Density",
    "identification": "Subjects identified",
    "balanced_accuracy": "Balanced accuracy",
    "r2": "R²",
    "chance": "Chance",
    "partial_correlation": "Partial correlation",
    "fitted_to": "Connectomes fitted to",
}


def report(results: Results) -> Iterator[Block]:
    yield Text(" ".join(_headline(results)))
    for scores in results.find("scores", desc="estimators"):
        yield Table(
            scores.table().rename(columns=SCORE_NAMES),
            "Estimates from the first half of each series, scored on the second; the best comes "
            "first. The log-likelihood is per volume and region. A subject is identified when its "
            "second half is more like its own estimate than anyone else's.",
        )
    communities = results.one("regions", desc="communities")
    regions = communities.table()
    if not results.in_mni:
        regions = regions.drop(columns=list("xyz"), errors="ignore")
    yield from _means(results, regions, communities.metadata["Modularity"])
    for information in results.find("networks", desc="information"):
        yield _information(information)
    for scores in results.find("scores", desc="prediction"):
        partial = "partial_correlation" in scores.table()
        tested = (
            "the permutation p-value of the partial correlation"
            if partial
            else "its permutation p-value"
        )
        yield Heading(f"Predicting {scores.metadata['Target']}")
        yield Table(
            scores.table().rename(columns=SCORE_NAMES),
            f"Held-out score over {scores.metadata['Subjects']} subjects{_adjusted(scores)}, with "
            f"{tested}. The target never enters the connectomes.",
        )
    for test in results.find("edges"):
        yield from _edge_test(test, regions)


def _headline(results: Results) -> Iterator[str]:
    mean = results.one("relmat", desc="mean").metadata
    used, count = mean["Estimator"], mean["Subjects"]
    yield f"Connectomes of {count} subject{'s' * (count > 1)} by {used}."
    for scores in results.find("scores", desc="estimators"):
        table = scores.table().set_index("estimator")
        behind, error = table.loc[used, ["behind_best", "standard_error"]]
        if table.index[0] == used:
            yield f"It predicts held-out volumes best of {len(table)} estimators."
        elif behind > 2 * error:
            yield f"Held-out volumes are predicted better by {table.index[0]}."
        else:
            yield f"Of {len(table)} estimators, none predicts held-out volumes clearly better."
    for scores in results.find("scores", desc="prediction"):
        first = scores.table().iloc[0]
        metric = "R²" if "r2" in first else "balanced accuracy"
        yield (
            f"Predicting {scores.metadata['Target']}: {metric} {first.iloc[1]:.2f} "
            f"(chance {first['chance']:.2g}, p = {first['p']:.2g})."
        )
    for test in results.find("edges"):
        found = np.sum(test.table()["p_fwe"] <= LEVEL)
        yield f"Significant edges in the {test.entities['desc']} test: {found}."


def _means(results: Results, regions: pd.DataFrame, modularity: float) -> Iterator[Block]:
    correlation = results.one("relmat", desc="mean", meas="correlation")
    title = f"Mean correlation, {correlation.metadata['Estimator']}"
    yield region_matrix(
        correlation.table().to_numpy(), regions, title, "correlation", grouping(regions)
    )
    partial = results.one("relmat", desc="mean", meas="partial-correlation").table().to_numpy()
    yield Heading("Communities")
    yield Text(
        f"The mean partial correlation has {regions['community'].nunique()} communities, with a "
        f"modularity of {modularity:.2f}. The weak edges of a dense estimate lower that figure, "
        "and even noise can be partitioned: trust communities that show as blocks below."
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
    if "p_fdr" in table:
        yield Text(f"{np.sum(table['p_fdr'] <= LEVEL)} pass a false discovery rate of {LEVEL:.0%}.")
    strongest = table.loc[table[statistic].abs().nlargest(MOST_EDGES).index]
    yield Table(strongest, "The edges with the largest statistic, significant or not.")
    values = _as_matrix(table, statistic, regions)
    yield region_matrix(values, regions, title, statistic, grouping(regions))
    if significant.any():
        values = _as_matrix(table[significant], statistic, regions)
        yield from region_graph(values, regions, "Significant edges", statistic)


def _as_matrix(table: pd.DataFrame, column: str, regions: pd.DataFrame) -> np.ndarray:
    names = pd.Index(regions["name"])
    first, second = names.get_indexer(table["region_1"]), names.get_indexer(table["region_2"])
    values = np.full((len(names), len(names)), np.nan)
    values[first, second] = values[second, first] = table[column]
    return values
