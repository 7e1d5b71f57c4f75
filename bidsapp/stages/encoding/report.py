"""The encoding stage's part of a participant's report."""

from collections.abc import Iterator

import numpy as np

from bidsapp.io.results import Results
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text, Viewer
from bidsapp.report.brains import brain_map
from bidsapp.report.figures import new_figure

N_PICTURES, N_REGIONS = 10, 15
ROWS = {"seen": "Seen", "local": "Local\ndecoders", "library": "Library"}


def report(results: Results) -> Iterator[Block]:
    overall = results.one("statmap", stat="r2", layer=None)
    r2, domain = overall.map()
    predictable = results.one("statmap", desc="predictable").map()[0] > 0
    about = overall.metadata
    yield Text(
        f"{predictable.sum()} of {len(r2)} locations are predicted better than chance (FDR 5%), "
        f"from {about['NumberOfSamples']} {about['Samples']}. The highest R² is {r2.max():.2f}."
    )
    yield Viewer(
        r2 * predictable,
        domain,
        "Held-out R² of all features together, where it beats chance.",
        "R²",
        threshold=0,
        template=results.in_mni,
    )
    if predictable.any():
        yield from _layers(results)
    identification = results.one("scores", desc="identification")
    summary = identification.metadata
    yield Heading("Identification")
    yield Table(
        identification.table(),
        f"{summary['Accuracy']:.1%} of held-out stimuli were identified; chance is "
        f"{summary['Chance']:.1%} (permutation p = {summary['PValue']:.2g}).",
    )
    yield from _reconstructions(results)
    for written in results.find("statmap", stat="t", desc="synthesized"):
        name = written.entities["contrast"]
        figure = brain_map(
            *written.map(),
            title=f"{name} against the other new stimuli",
            unit="t",
            template=results.in_mni,
        )
        yield Figure(figure, "Synthesised: t reflects the stimuli, and is no test on the subject.")


def _layers(results: Results) -> Iterator[Block]:
    for written in results.find("statmap", stat="bestLayer"):
        names = written.metadata["Layers"]
        figure = brain_map(
            *written.map(),
            title="Best layer",
            unit="layer",
            threshold=0.5,
            template=results.in_mni,
            cmap="turbo",
            limits=(0.5, len(names) + 0.5),
        )
        key = ", ".join(f"{number} {name}" for number, name in enumerate(names, 1))
        yield Figure(figure, f"The layer with the highest held-out R²: {key}.")
    for written in results.find("fingerprints"):
        table = written.table().dropna().nlargest(N_REGIONS, "n_predictable")
        if len(table):
            yield Table(
                table.reset_index(drop=True),
                "Fingerprints of the regions with the most predictable locations: their mean R² "
                "by layer. A positive slope favours deep layers.",
            )


def _reconstructions(results: Results) -> Iterator[Block]:
    for written in results.find("images"):
        arrays = written.arrays()
        count = len(arrays["seen"])
        shown = np.linspace(0, count, min(count, N_PICTURES) + 2, dtype=int)[1:-1]
        figure, axes = new_figure(len(ROWS), 1, height=3.2)
        for row, (name, label) in zip(axes, ROWS.items(), strict=True):
            framed = np.pad(arrays[name][shown], ((0, 0), (0, 0), (1, 1)), constant_values=np.nan)
            row.imshow(np.hstack(framed), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            row.set(ylabel=label, xticks=[], yticks=[], frame_on=False)
        yield Heading("Reconstruction")
        yield Figure(figure, "Held-out stimuli, evenly spaced and not chosen for their quality.")
        yield Table(
            results.one("scores", desc="reconstruction").table(),
            "Agreement with what was seen, after the mean training image is subtracted from both.",
        )
