"""The encoding stage's part of a participant's report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bidsapp.io.results import Results
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text, Viewer
from bidsapp.report.brains import brain_map
from bidsapp.report.colours import Scale
from bidsapp.report.figures import new_figure

N_PICTURES, N_REGIONS, N_CONTRASTS = 10, 15, 8
ROWS = {"seen": "Seen", "local": "Local\ndecoders", "library": "Library"}


def report(results: Results) -> Iterator[Block]:
    overall = results.one("statmap", stat="r2", desc="encoding")
    r2, domain = overall.map()
    predictable = results.one("statmap", desc="predictable").map()[0] > 0
    identification = results.one("scores", desc="identification")
    about, summary = overall.metadata, identification.metadata
    yield Text(
        f"{predictable.sum()} of {len(r2)} locations are predicted better than chance (FDR 5%), "
        f"from {sum(about['Layers'].values())} features of {about['NumberOfSamples']} "
        f"{about['Samples']}. The highest held-out R² is {r2.max():.2f}. "
        f"{summary['Accuracy']:.1%} of held-out stimuli were identified; chance is "
        f"{summary['Chance']:.1%} (permutation p = {summary['PValue']:.2g})."
    )
    yield Viewer(
        np.where(predictable, r2, 0),
        domain,
        "Held-out R² of all features together, where it beats chance.",
        "R²",
        threshold=0,
        template=results.in_mni,
    )
    if predictable.any():
        yield from _layers(results, predictable)
    yield Heading("Identification")
    yield Table(
        identification.table(),
        "The share of each fold's responses that were matched to the right held-out stimulus.",
    )
    yield from _reconstructions(results)
    for written in results.find("statmap", stat="t", desc="synthesized")[:N_CONTRASTS]:
        name = written.entities["contrast"]
        figure = brain_map(
            *written.map(),
            title=f"Synthesised: {name} against the other new stimuli",
            unit="t",
            threshold=0,
            template=results.in_mni,
        )
        yield Figure(
            figure, "In predictable locations. This t reflects the stimuli; it tests no subject."
        )


def _layers(results: Results, predictable: np.ndarray) -> Iterator[Block]:
    for written in results.find("statmap", stat="bestLayer"):
        names, (best, domain) = written.metadata["Layers"], written.map()
        figure = brain_map(
            best,
            domain,
            title="Best layer",
            unit="layer",
            threshold=0.5,
            template=results.in_mni,
            cmap="turbo",
            limits=(0.5, len(names) + 0.5),
        )
        figure.axes[-1].set_yticks(np.arange(len(names)) + 1, names, fontsize=8)
        yield Heading("Layers")
        yield Figure(figure, "The layer with the highest held-out R², where a model beats chance.")
        r2 = [results.one("statmap", layer=name).map()[0][predictable] for name in names]
        summary = {
            "Layer": names,
            "Best in (locations)": np.bincount(best.astype(int), minlength=len(names) + 1)[1:],
            "Mean R²": np.mean(r2, axis=1),
            "Highest R²": np.max(r2, axis=1),
        }
        yield Table(pd.DataFrame(summary), "Each layer alone, over the predictable locations.")
    for written in results.find("fingerprints"):
        table = written.table().dropna().nlargest(N_REGIONS, "n_predictable")
        if len(table):
            yield _fingerprints(table, written.metadata["Layers"])


def _fingerprints(table: pd.DataFrame, layers: list[str]) -> Figure:
    figure, axes = new_figure(height=1.2 + 0.22 * len(table), title="Fingerprints of regions")
    labels = table["name"].astype(str).str[:32] + " (" + table["n_predictable"].astype(str) + ")"
    scale = Scale.fit(table[layers].to_numpy().clip(0))
    order = np.argsort(table["slope"].to_numpy()) if "slope" in table else np.arange(len(table))
    axes.imshow(scale.colours(table[layers].to_numpy()[order]), aspect="auto")
    axes.set_xticks(range(len(layers)), layers, fontsize=8)
    axes.set_yticks(range(len(table)), labels.iloc[order], fontsize=8)
    if "slope" in table:
        slopes = [f"slope {slope:+.2f}" for slope in table["slope"].iloc[order]]
        axes.secondary_yaxis("right").set_yticks(range(len(table)), slopes, fontsize=8)
    scale.add_bar(axes, "R²")
    return Figure(
        figure,
        "Mean held-out R² by layer, in the regions with the most predictable locations (their "
        "number is in brackets). A positive slope favours deep layers or coarse scales.",
    )


def _reconstructions(results: Results) -> Iterator[Block]:
    for written in results.find("images"):
        arrays = written.arrays()
        count = len(arrays["seen"])
        shown = np.unique(((np.arange(N_PICTURES) + 0.5) * count / N_PICTURES).astype(int))
        figure, axes = new_figure(len(ROWS), 1, height=3.2)
        for row, (name, label) in zip(axes, ROWS.items(), strict=True):
            framed = np.pad(arrays[name][shown], ((0, 0), (0, 0), (1, 1)), constant_values=np.nan)
            row.imshow(
                np.hstack(list(framed)), cmap="gray", vmin=0, vmax=1, interpolation="nearest"
            )
            row.set(ylabel=label, xticks=[], yticks=[], frame_on=False)
        yield Heading("Reconstruction")
        yield Figure(
            figure,
            "Held-out stimuli, evenly spaced and not chosen for quality, on one grey scale.",
        )
        yield Table(
            results.one("scores", desc="reconstruction").table(),
            "Agreement with what was seen, after the mean training image is subtracted from both.",
        )
