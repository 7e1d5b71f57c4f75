"""Matching beside its baselines, the fit, and whatever else was asked for."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, NullLocator

from bidsapp.io.results import Results, Written
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text, Viewer
from bidsapp.report.figures import MOST_TICK_LABELS, new_figure

BARS = {
    "matching_accuracy": ("Aligned", "#2166ac"),
    "balanced_accuracy": ("Aligned", "#2166ac"),
    "new_subject_accuracy": ("Aligned as a new subject", "#92c5de"),
    "anatomy_accuracy": ("Anatomy", "#e08214"),
}
COLUMNS = {name: label for name, (label, _) in BARS.items()}
COLUMNS |= {"participant_id": "Subject", "p_value": "p", "chance": "Chance", "trials": "Trials"}
CLASSIFIED = {
    "srmConditions": "Subjects were aligned by condition on half of their runs, and the trials of "
    "the other half were classified by a model of the other subjects.",
    "srmDecoding": "The trials of task-{DecodedTask} were classified by a model of the other "
    "subjects.",
}
SHOWN_COMPONENTS = 3


def report(results: Results) -> Iterator[Block]:
    for scores in results.find("scores", desc="srm"):
        window = scores.metadata["WindowVolumes"]
        yield _summary(scores.table())
        yield from _scores(
            scores.table(),
            "Segment matching",
            f"How often a subject's held-out segment of {window} volumes is most like the same "
            "segment of the others. A new subject took no part in fitting the space. "
            "Chance is the accuracy against the others' response, shifted and flipped in sign.",
        )
    yield from _fit(results)
    for desc, caption in CLASSIFIED.items():
        for scores in results.find("scores", desc=desc):
            yield Heading("Between-subject classification")
            yield from _scores(
                scores.table(), "Balanced accuracy", caption.format_map(scores.metadata)
            )
    for groups in results.find("scores", desc="srmGroups"):
        yield from _groups(groups)
    for searchlight in results.find("statmap", desc="srmSearchlight"):
        values, domain = searchlight.map()
        chance = searchlight.metadata["Chance"]
        yield Heading("Searchlights")
        caption = (
            f"Matching accuracy around each location. Chance is {chance:.2g}; this is no test."
        )
        yield Viewer(values, domain, caption, "accuracy", template=results.in_mni, cmap="inferno")


def _summary(scores: pd.DataFrame) -> Text:
    means = scores.mean(numeric_only=True)
    anatomy = means["anatomy_accuracy"]
    baseline = "" if np.isnan(anatomy) else f"{anatomy:.1%} by anatomy and "
    return Text(
        f"Held-out segments are matched {means['matching_accuracy']:.1%} of the time after "
        f"alignment, against {baseline}{means['chance']:.1%} by chance. That is above chance "
        f"(p ≤ 0.05) in {(scores['p_value'] <= 0.05).sum()} of {len(scores)} subjects."
    )


def _scores(scores: pd.DataFrame, title: str, caption: str) -> Iterator[Block]:
    scores = scores.dropna(axis=1, how="all")
    shown, places = [name for name in BARS if name in scores], np.arange(len(scores))
    figure, axes = new_figure(title=title)
    for number, name in enumerate(shown):
        (label, colour), width = BARS[name], 0.8 / len(shown)
        label = f"{label} ({scores[name].mean():.3g})"
        axes.bar(
            places - 0.4 + (number + 0.5) * width, scores[name], width, color=colour, label=label
        )
    chance = scores["chance"].mean()
    axes.axhline(chance, color="0.2", linestyle="--", linewidth=1, label=f"Chance ({chance:.2g})")
    if len(scores) <= MOST_TICK_LABELS:
        axes.set_xticks(
            places, scores["participant_id"], rotation=90 * (len(scores) > 10), fontsize=8
        )
    axes.set(xlabel="Subject", ylabel="Accuracy")
    figure.legend(loc="outside right center", frameon=False, fontsize=8, title="Mean")
    yield Figure(figure, caption)
    if "anatomy_accuracy" in scores and (scores[shown[0]] < scores["anatomy_accuracy"]).all():
        yield Text(
            f"{title} is lower after alignment than without it, in every subject. The shared "
            "space keeps only what the aligning stimulus drove, and may miss these responses.",
            warning=True,
        )
    yield Table(scores.rename(columns=COLUMNS), "p tests the aligned score by circular shifts.")


def _fit(results: Results) -> Iterator[Block]:
    response = results.one("response", desc="srm")
    about, curves = response.metadata, results.find("curve", desc="srm")
    yield Heading("The model")
    yield Text(f"{about['Components']} components, with the {about['Projection']} projection.")
    for curve in curves:
        yield _curve(curve.table(), about["Components"], curve.metadata["WindowVolumes"])
    courses = response.table().filter(like="component_")
    courses = courses[courses.std().nlargest(SHOWN_COMPONENTS).index]
    numbers = courses.columns.str.removeprefix("component_")
    figure, axes = new_figure(1, 2, height=2.6, width_ratios=(3, 1), title="Shared response")
    spacing = 5 * courses.std().max()
    axes[0].plot(courses - spacing * np.arange(courses.shape[1]), linewidth=0.6)
    axes[0].set_yticks(-spacing * np.arange(courses.shape[1]), numbers)
    axes[0].set(xlabel="Volume or trial", ylabel="Component")
    objective = np.array(about["Objective"])
    axes[1].plot(np.arange(len(objective)) + 1, objective - objective[:1], marker=".")
    axes[1].set(xlabel="Iteration", ylabel="Gain in objective", visible=len(objective) > 0)
    axes[1].xaxis.set_major_locator(MaxNLocator(5, integer=True))
    yield Figure(
        figure,
        "The strongest components, which are defined only up to a rotation, and the fit's course.",
    )


def _curve(curve: pd.DataFrame, chosen: int, window: int) -> Figure:
    figure, axes = new_figure(width=6, title="Number of components")
    counts = curve["n_components"]
    axes.errorbar(counts, curve["matching_accuracy"], curve["standard_error"], marker="o")
    axes.axvline(chosen, color="0.2", linestyle="--", linewidth=1)
    axes.set(xscale="log", xlabel="Components", ylabel="Matching accuracy")
    axes.set_xticks(counts, counts)
    axes.xaxis.set_minor_locator(NullLocator())
    return Figure(
        figure,
        f"Matching of {window}-volume segments in the last quarter of the volumes, with the "
        "standard error of each difference from the best. The fewest components within one are "
        "chosen. The scores above repeat this choice inside their training data.",
    )


def _groups(groups: Written) -> Iterator[Block]:
    about, table = groups.metadata, groups.table()
    yield Heading(f"Groups by {about['Target']}")
    yield Table(
        pd.crosstab(table["group"], table["predicted"]),
        "Held-out subjects by their true group (rows) and that predicted from their individual "
        f"response. Balanced accuracy {about['BalancedAccuracy']:.2f}, chance "
        f"{about['Chance']:.2f}, permutation p = {about['PValue']:.3f}.",
    )
