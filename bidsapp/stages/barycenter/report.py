"""The four group maps of each contrast, side by side."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.io.results import Results
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text, Viewer
from bidsapp.report.brains import glass_brain, is_volume
from bidsapp.stages.barycenter import MAP_ENTITIES

NAMES = {
    "barycenter": "Barycenter",
    "mean": "Mean",
    "smoothed_mean": "Smoothed mean",
    "t": "One-sample t",
    "subjects": "A single subject, on average",
}
SCORES = {
    "map": "Map",
    "maximum": "Highest",
    "minimum": "Lowest",
    "focus_size": "Size of the main focus",
    "roughness": "Roughness",
    "split_half": "Split-half agreement",
}
SHOWN_SHARE_OF_PEAK = 0.25


def report(results: Results) -> Iterator[Block]:
    tables = {
        written.entities["contrast"]: written.table()
        for written in results.find("scores", desc="barycenter")
    }
    if not tables:
        return
    yield Text(
        "The barycenter is descriptive: it shows the typical focus, and tests nothing. "
        + _agreement(pd.concat(tables.values()))
    )
    yield Text("It draws noise together as well as signal: trust a focus that the t map shows too.")
    for contrast, scores in tables.items():
        yield Heading(contrast)
        metadata = results.one("statmap", contrast=contrast, desc="barycenter").metadata
        yield _convergence(metadata)
        if background := metadata.get("Background"):
            yield Text(
                f"{metadata['TransportedShare']:.0%} of the maps' mass stood out of the noise, at "
                f"{background:g} standard deviations, and was transported. The rest was averaged "
                "in place."
            )
        yield from _figures(results, contrast)
        yield Table(
            scores.replace({"map": NAMES}).rename(columns=SCORES),
            "Two measures of sharpness: the size counts the voxels or vertices of the main focus "
            "above half its height, and roughness is the norm of the differences between "
            "neighbours over the norm of the map, which noise raises too. Agreement is the "
            "correlation between the maps of two random halves of the group, and needs four "
            "subjects.",
        )
        peaks = results.one("peaks", contrast=contrast).table().round(dict.fromkeys("xyz", 1))
        yield Table(
            peaks.rename(columns=NAMES | {axis: f"{axis} (mm)" for axis in "xyz"}),
            "The barycenter's highest peaks, and each map's extreme within 10 mm of them.",
        )


def _agreement(scores: pd.DataFrame) -> str:
    """Over all contrasts, beside the mean's."""
    spans = scores.groupby("map")["split_half"].agg(["min", "max"]).loc[["barycenter", "mean"]]
    if spans.isna().any(axis=None):
        return "Its agreement between two halves of the group was not measured."
    ours, plain = (" to ".join(dict.fromkeys(f"{r:.2f}" for r in row)) for row in spans.to_numpy())
    return f"Between two halves of the group it correlates {ours}, and the mean {plain}."


def _convergence(metadata: dict[str, Any]) -> Text:
    converged = metadata["Converged"]
    return Text(
        f"The solver {'converged' if converged else 'had not converged'} after "
        f"{metadata['Iterations']} iterations at a blur of {metadata['Blur']:.3g} mm, with "
        f"{metadata['MarginalError']:.2%} of the mass misplaced."
        + ("" if converged else " Raise --barycenter-max-iter or --barycenter-blur."),
        warning=not converged,
    )


def _figures(results: Results, contrast: str) -> Iterator[Block]:
    written = {
        name: results.one("statmap", contrast=contrast, **entities)
        for name, entities in MAP_ENTITIES.items()
    }
    maps = {name: output.map() for name, output in written.items()}
    effect_peak = max(np.abs(maps[name][0]).max() for name in ("barycenter", "mean"))
    for name, (values, domain) in maps.items():
        peak = float(np.abs(values).max() if name == "t" else effect_peak) or 1.0
        metadata, threshold = written[name].metadata, SHOWN_SHARE_OF_PEAK * peak
        unit, limits, template = metadata["Units"], (-peak, peak), results.in_mni
        style: dict[str, Any] = {"threshold": threshold, "template": template, "limits": limits}
        title = f"{NAMES[name]}, {len(metadata['Subjects'])} subjects"
        scale = "Not corrected." if name == "t" else "The three averages share one scale."
        yield Figure(
            glass_brain(values, domain, title=title, unit=unit, cmap="RdBu_r", **style),
            f"{scale} Magnitudes up to {threshold:.2g} are hidden; that is no test.",
        )
        if name == "barycenter" and is_volume(domain):
            yield Viewer(values, domain, f"The barycenter of {contrast}.", unit, **style)
