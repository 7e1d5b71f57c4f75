"""The held-out scores beside chance, the errors made, and the decoder's weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.io.results import Results, Written
from bidsapp.report.blocks import Block, Figure, Heading, Text
from bidsapp.report.brains import brain_map
from bidsapp.report.figures import matrix, new_figure
from bidsapp.stages.decoding import METHODS

MOST_MAPS = 12
MOST_ANNOTATED_CLASSES = 12
SHOWN_SHARE = 0.02
FEWEST_SHOWN = 50
SIGNIFICANT = 0.05


def report(results: Results) -> Iterator[Block]:
    written = results.one("summary")
    summary, about = written.table().iloc[0], written.metadata
    measure = summary["measure"].replace("_", " ")
    yield Text(
        f"Decoding {about['Question']}: the held-out {measure} is {summary['score']:.2f}, and "
        f"chance is {summary['chance']:.3g}. {_verdict(summary)}"
    )
    yield Text(f"The decoder is {METHODS[about['Decoder']]}. {about['Validation']}")
    yield _scores(results, summary, about, measure)
    confusions = results.find("confusion")
    yield _confusion(confusions[0]) if confusions else _scatter(results.one("predictions"))
    yield Heading("Weights")
    yield from _weights(results)


def _verdict(summary: pd.Series) -> str:
    if not summary["n_permutations"]:
        return "No permutation test was run."
    test = f"permutation p = {summary['p_value']:.3g}"
    if summary["p_value"] > SIGNIFICANT:
        return f"There is no evidence that the maps carry the labels ({test}): trust no weight."
    return f"The maps carry information on the labels ({test})."


def _scores(results: Results, summary: pd.Series, about: dict[str, Any], measure: str) -> Figure:
    folds, shuffles = results.one("scores").table(), results.find("permutations")
    flipped, quick = "Permutation" in about, about["TestedDecoder"] != about["Decoder"]
    partial = flipped and quick
    figure, panels = new_figure(
        1, 1 + len(shuffles), title="Held-out scores", sharey=not partial, squeeze=False
    )
    axes = panels[0, 0]
    axes.plot(folds["fold"], folds[summary["measure"]], "o", clip_on=False, label="One fold")
    axes.axhline(summary["score"], label="All folds")
    limits = (0 if summary["chance"] else -1.02, 1.02)
    axes.set(xlabel="Outer fold", ylabel=measure.capitalize(), ylim=limits)
    axes.xaxis.get_major_locator().set_params(integer=True)
    caption = "The score of each outer fold. Folds share training data, so are not independent."
    if shuffles:
        scores, axes = shuffles[0].table()["score"].round(6), panels[0, 1]
        # Accuracies come in steps, which bins of any other width would turn into a comb.
        levels = np.unique(scores)
        step = np.diff(levels).min(initial=0.05)
        width = step * np.ceil((0.015 if summary["chance"] and not partial else 0.05) / step)
        bins = np.arange(levels[0] - step / 2, levels[-1] + width, width)
        label = "Flipped maps" if flipped else "Shuffled labels"
        axes.hist(scores, bins, orientation="horizontal", color="0.6", label=label)
        axes.axhline(summary["tested_score"], color="C1", label="True labels")
        kind = "Sign flips" if flipped else "Shuffles"
        axes.set_xlabel(f"{kind} (decoder: {about['TestedDecoder']})")
        if partial:
            axes.set(ylabel="Partial correlation", ylim=(-1.02, 1.02))
        caption += f" Right: the permutation test, with {len(scores)} {kind.lower()}."
        if quick:
            caption += (
                " It scores the true and the permuted data alike by the better of two quick ridge "
                "decoders, so permutations centre above chance."
            )
    for number, axes in enumerate(panels[0]):
        chance = 0 if number and partial else summary["chance"]
        axes.axhline(chance, color="0.2", ls="--", label=None if number else "Chance")
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return Figure(figure, caption)


def _confusion(written: Written) -> Figure:
    table = written.table().set_index("label")
    counts = table.to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True)
    figure = matrix(
        shares,
        title="Confusion matrix",
        unit="Share of the true class",
        labels=table.index.tolist(),
        diagonal=True,
        cmap="Blues",
        limits=(0, 1),
    )
    axes = figure.axes[0]
    axes.set(xlabel="Predicted", ylabel="True")
    if len(counts) <= MOST_ANNOTATED_CLASSES:
        figure.set_size_inches(5.4, 4.4)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "0.2"
            axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=8)
    return Figure(figure, "How the held-out samples of each class were labelled.")


def _scatter(written: Written) -> Figure:
    table, target = written.table(), written.metadata["Target"]
    figure, axes = new_figure(width=4.8, height=4.2, title="Held-out predictions")
    axes.plot(table["label"], table["predicted"], "o", markersize=4, alpha=0.7)
    axes.axline((table["label"].mean(),) * 2, slope=1, color="0.2", ls="--")
    axes.set(xlabel=f"True {target}", ylabel=f"Predicted {target}")
    return Figure(figure, "Perfect predictions would lie on the dashed line.")


def _weights(results: Results) -> Iterator[Block]:
    maps = results.find("statmap", stat="weight")
    rest = f" The first {MOST_MAPS} of {len(maps)} maps are shown." * (len(maps) > MOST_MAPS)
    yield Text(
        "Weights say what the decoder uses, not what responds: a location may have one because "
        "it cancels noise elsewhere. The largest are drawn, which is no test; the ecdl stage "
        f"gives maps with error control.{rest}"
    )
    for written in maps[:MOST_MAPS]:
        (weights, domain), positive = written.map(), written.metadata["PositiveMeans"]
        if not weights.any():
            yield Text(f"The decoder gives no location a weight for {positive}.")
            continue
        share = min(1, max(SHOWN_SHARE, FEWEST_SHOWN / domain.size))
        figure = brain_map(
            weights,
            domain,
            title=positive,
            unit="Weight per SD",
            threshold=0.999 * float(np.quantile(abs(weights), 1 - share)),
            template=results.in_mni,
        )
        yield Figure(figure, f"Positive weights point to {positive}.")
    for written in results.find("statmap", stat="frequency"):
        figure = brain_map(
            *written.map(),
            title="Selection frequency",
            unit="Share of repeats",
            threshold=0.1,
            template=results.in_mni,
            limits=(0, 1),
        )
        yield Figure(figure, "How often randomized clustered sparsity selects each location.")
