"""Each study's accuracy with and without the others, class maps, and the maps of terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.io.results import Results, Written
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text
from bidsapp.report.brains import glass_brain
from bidsapp.report.figures import new_figure

DECODERS = {"single": "Study alone", "shared": "Shared layer", "factored": "Factored"}
COLUMNS = {
    "study": "Study",
    "decoder": "Decoder",
    "subjects": "Subjects",
    "classes": "Contrasts",
    "balanced_accuracy": "Balanced accuracy",
    "chance": "Chance",
    "p_value": "p",
    "gain": "Gain",
    "gain_standard_error": "Its standard error",
    "term": "Term",
    "studies": "Studies",
    "conditions": "Contrasts",
    "forward_locations": "Locations found forward",
    "overlap_locations": "Found by both",
}
MOST_STUDIES, MOST_TERMS, SHOWN_SHARE = 4, 8, 0.05


def report(results: Results) -> Iterator[Block]:
    for scores in results.find("scores", desc="multistudy"):
        yield from _decoding(results, scores.table())
    for scores in results.find("scores", desc="terms"):
        yield from _terms(results, scores)


def _decoding(results: Results, scores: pd.DataFrame) -> Iterator[Block]:
    means = scores.groupby("decoder", sort=False)["balanced_accuracy"].mean()
    compared = ", ".join(f"{DECODERS[name].lower()} {mean:.0%}" for name, mean in means.items())
    method = means.index[1]
    own = scores[scores["decoder"] == method].sort_values("subjects", kind="stable")
    yield Text(
        f"Mean accuracy on left-out subjects: {compared}; chance is {own['chance'].mean():.0%}. "
        f"{DECODERS[method]}: above chance (p ≤ 0.05) in {np.sum(own['p_value'] <= 0.05)} of "
        f"{len(own)} studies."
    )
    yield _accuracies(scores, own)
    yield Table(
        scores.replace({"decoder": DECODERS}).rename(columns=COLUMNS),
        "The gain is over the study alone, on the same folds; its standard error is over "
        "subjects. A gain under two standard errors may be luck.",
    )
    yield Heading("Class maps of the smallest studies")
    for study in own["study"][:MOST_STUDIES]:
        written = results.one("statmap", study=study, desc=method)
        yield Figure(
            _weights(written, f"{study}: {written.entities['contrast']}", results.in_mni),
            f"The study's first contrast against its others; the largest {SHOWN_SHARE:.0%} of the "
            "weights. Weights test nothing, and a location may have one only to cancel noise.",
        )


def _accuracies(scores: pd.DataFrame, studies: pd.DataFrame) -> Figure:
    figure, axes = new_figure(
        height=1.3 + 0.3 * len(studies), title="Accuracy on left-out subjects"
    )
    table = scores.pivot(index="study", columns="decoder", values="balanced_accuracy")
    table, rows = 100 * table.loc[studies["study"]], np.arange(len(studies))
    axes.hlines(rows, table.min(axis=1), table.max(axis=1), color="0.8")
    axes.plot(100 * studies["chance"], rows, "|", color="k", markersize=12, label="Chance")
    for (name, label), marker in zip(DECODERS.items(), "osD", strict=True):
        if name in table:
            axes.plot(table[name], rows, marker, fillstyle="none", mew=1.5, label=label)
    axes.set_yticks(
        rows, [f"{row.study} ({row.subjects} subjects)" for row in studies.itertuples()]
    )
    axes.set(xlabel="Balanced accuracy (%)", xlim=(0, 102), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside right center", frameon=False)
    return Figure(figure, "Small studies stand to gain most from the others.")


def _weights(written: Written, title: str, template: bool) -> Any:
    values, domain = written.map()
    threshold = float(np.quantile(abs(values), 1 - SHOWN_SHARE))
    unit = written.metadata.get("Units", "weight")
    return glass_brain(
        values, domain, title=title, unit=unit, threshold=threshold, template=template
    )


def _terms(results: Results, scores: Written) -> Iterator[Block]:
    table, options = scores.table(), scores.metadata["Parameters"]
    yield Text(
        f"{np.sum(table['p_value'] <= options['alpha'])} of {len(table)} cognitive terms are "
        f"recognised in left-out studies (p ≤ {options['alpha']:g}), and "
        f"{np.sum(table['overlap_locations'] > 0)} have locations that both inferences find."
    )
    yield Heading("Cognitive terms")
    yield Table(
        table.rename(columns=COLUMNS),
        "Accuracy is on studies that the classifier never saw. Its p-value is not corrected for "
        "the number of terms.",
    )
    ranked = table.sort_values("balanced_accuracy", ascending=False, kind="stable")
    for term in ranked["term"][:MOST_TERMS]:
        values, domain = results.one("dseg", term=term).map()
        if not values.any():
            continue
        figure = glass_brain(
            np.where(values > 0, values, np.nan),
            domain,
            title=term,
            unit="found by",
            template=results.in_mni,
            cmap="plasma_r",
            limits=(0.5, 3.5),
        )
        if domain.has_geometry:
            figure.axes[-1].set_yticks([1, 2, 3], ["forward", "reverse", "both"])
        yield Figure(
            figure,
            f"Forward (1): more active with the term, at a false discovery rate of "
            f"{options['alpha']:g}. Reverse (2): the highest {options['top_share']:.0%} of a "
            "validated classifier's weights. Both (3): engaged by the term, and a sign of it.",
        )
