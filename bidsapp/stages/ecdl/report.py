"""The selected regions, and how to read them beside the marginal test."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.io.results import Results
from bidsapp.methods.inference import Relevance
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.peaks import cluster_table
from bidsapp.report.blocks import MOST_CLUSTERS, Block, Figure, Heading, Table, Text, Viewer
from bidsapp.report.brains import brain_map, glass_brain, is_volume

REGION_COLUMNS = {axis: f"{axis} (mm)" for axis in "xyz"} | {
    "peak_z": "Peak z",
    "size": "Voxels or vertices",
    "volume": "Volume (mm³)",
    "p_corrected": "Corrected p",
    "delta_mm": "δ at the peak (mm)",
}
# The case, and its reading for a randomised stimulus and for a response or trait.
READINGS = {
    Relevance.BOTH: (
        "Both",
        "An effect of the stimulus, though perhaps not a direct one",
        "A possible cause, and no more than that",
    ),
    Relevance.ENCODING_ONLY: (
        "Encoding only",
        "An effect of the stimulus, passed on by other regions",
        "Not a direct cause",
    ),
    Relevance.DECODING_ONLY: (
        "Decoding only",
        "No effect of the stimulus; tells the decoder about the brain's state",
        "No cause; tells the decoder about the brain's state",
    ),
    Relevance.NEITHER: ("Neither", "No effect, and no context", "No cause, and no context"),
}
CASE_COLUMNS = ["Relevant to", "If a randomised stimulus is predicted", "If a response or trait is"]
COLOURS = {
    Relevance.ENCODING_ONLY: "blue",
    Relevance.DECODING_ONLY: "red",
    Relevance.BOTH: "green",
}


def report(results: Results) -> Iterator[Block]:
    yield _summary(results)
    yield from _selection(results)
    yield Heading("Each location on its own")
    yield from _marginal(results)
    yield Heading("Encoding and decoding")
    yield from _relevance(results)


def _summary(results: Results) -> Text:
    written = results.one("regions", desc="ecdl")
    about, count = written.metadata, len(written.table())
    related, _ = _marginal_detections(results)
    return Text(
        f"{about['Question']}. Regions that add to the rest of the map, at a {about['ErrorRate']} "
        f"of {about['Alpha']:g} and within δ = {about['DeltaMm']:.0f} mm: {count or 'none'}. "
        f"Locations that are significant on their own: {np.count_nonzero(related) or 'none'}."
    )


def _selection(results: Results) -> Iterator[Block]:
    written = results.one("statmap", stat="z", desc="ecdl")
    about, (z, domain) = written.metadata, written.map()
    regions = results.one("regions", desc="ecdl").table()
    sign = f"Positive weights point to {about['PositiveMeans']}."
    yield Text(
        f"The {about['ErrorRate']} of {about['Alpha']:g} counts a detection as false only if it "
        f"lies more than δ = {about['DeltaMm']:.0f} mm from every location with a true weight. "
        "That is the diameter of the widest cluster; more clusters or a smaller mask reduce it."
    )
    if regions.empty:
        yield Text(
            "No region is selected. That is no evidence of absence: showing that a region adds "
            "to all the others takes far more samples than showing that it responds, above all "
            "when several regions carry the same information."
        )
    else:
        selected, _ = results.one("statmap", stat="z", desc="selected").map()
        style: dict[str, Any] = {"threshold": 0.0, "template": results.in_mni}
        yield Figure(
            brain_map(selected, domain, title=about["Question"], unit="z", **style),
            f"The selected regions. {sign}",
        )
        yield _region_table(regions, "selected regions")
        if is_volume(domain):
            yield Viewer(selected, domain, "The selected regions.", "z", **style)
    if z.any():
        yield Figure(
            glass_brain(
                z, domain, title="All weights", unit="z", threshold=0, template=results.in_mni
            ),
            f"Not corrected, and so no finding. {sign}",
        )


def _region_table(regions: pd.DataFrame, what: str) -> Table:
    shown = regions.head(MOST_CLUSTERS).dropna(axis=1, how="all")
    return Table(
        shown.round(dict.fromkeys("xyz", 0)).rename(columns=REGION_COLUMNS),
        f"The strongest {len(shown)} of {len(regions)} {what}.",
    )


def _marginal_detections(results: Results) -> tuple[np.ndarray, Domain]:
    """The marginal z where it is significant, and 0 elsewhere."""
    z, domain = results.one("statmap", stat="z", desc="marginal").map()
    cases, _ = results.one("statmap", stat="relevance", desc="ecdl").map()
    return np.where(np.isin(cases, [Relevance.ENCODING_ONLY, Relevance.BOTH]), z, 0), domain


def _marginal(results: Results) -> Iterator[Block]:
    about = results.one("statmap", stat="z", desc="marginal").metadata
    z, domain = _marginal_detections(results)
    rule = f"significant on its own at a familywise error of {about['Alpha']:g}"
    if not z.any():
        yield Text(f"No location is {rule}.")
        return
    title = "Marginal test"
    yield Figure(
        glass_brain(z, domain, title=title, unit="z", threshold=0, template=results.in_mni),
        f"Each location shown is {rule}. Positive values point to {about['PositiveMeans']}.",
    )
    table = cluster_table(z, domain, 0).rename(columns={"peak": "peak_z"})
    yield _region_table(table, "sets of neighbouring significant locations")


def _relevance(results: Results) -> Iterator[Block]:
    cases, domain = results.one("statmap", stat="relevance", desc="ecdl").map()
    if cases.any():
        figure = brain_map(
            cases,
            domain,
            title="Relevance",
            unit="case",
            threshold=0,
            template=results.in_mni,
            cmap="brg",
            limits=(1, 3),
        )
        legend = ", ".join(
            f"{READINGS[case][0].lower()} in {colour} ({case.value})"
            for case, colour in COLOURS.items()
        )
        yield Figure(figure, f"Locations that either corrected test detects: {legend}.")
    if cases.max() == Relevance.ENCODING_ONLY:
        yield Text(
            "The decoding test detects nothing anywhere, so it has not shown the power to tell "
            "these cases apart. Read the blue locations only as an effect of a randomised "
            "stimulus, direct or not, or as a possible cause of a response.",
            warning=True,
        )
    table = pd.DataFrame(READINGS.values(), columns=CASE_COLUMNS)
    table.insert(1, "Locations", [np.count_nonzero(cases == case) for case in READINGS])
    yield Table(
        table,
        "Encoding: the location is related to the target on its own. Decoding: it is, given all "
        "other locations. The readings are those of Weichwald et al. (2015).",
    )
    yield Text(
        "These readings take a test that detects nothing for a true absence, which low power "
        "does not justify: many locations are “encoding only” merely because the decoding test "
        "is the weaker one. A rim of “decoding only” within δ of an effect may be the clusters' "
        "blur. They also assume that no two causal paths cancel exactly."
    )
