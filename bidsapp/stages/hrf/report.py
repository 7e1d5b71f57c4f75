"""The design, the learned HRFs, and the map of each contrast."""

from collections.abc import Iterator

import numpy as np

from bidsapp.io.names import format_entities
from bidsapp.io.results import Results, Written
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text, Viewer, clusters
from bidsapp.report.brains import brain_map, glass_brain
from bidsapp.report.figures import MOST_TICK_LABELS, new_figure

MOST_RUNS, MOST_CONTRASTS, MOST_VIEWERS = 4, 12, 3


def report(results: Results) -> Iterator[Block]:
    maps = results.find("statmap", stat="z", desc="fdr")
    yield _summary(results, maps)
    yield Heading("Design")
    yield _designs(results)
    yield Heading("Haemodynamic response")
    yield _curves(results.one("curves"))
    yield _time_to_peak(results)
    if results.find("scores"):
        yield from _scores(results)
    for written in maps[:MOST_CONTRASTS]:
        yield from _contrast(results, written, browsable=len(maps) <= MOST_VIEWERS)
    if len(maps) > MOST_CONTRASTS:
        yield Text(f"The other {len(maps) - MOST_CONTRASTS} contrasts are only in the files.")


def _summary(results: Results, maps: list[Written]) -> Text:
    omnibus = results.one("statmap", stat="z", desc="omnibus").metadata
    passing = sum(written.metadata["Threshold"] is not None for written in maps)
    sentences = [
        f"At a false discovery rate of {omnibus['FalseDiscoveryRate']:g}, "
        f"{omnibus['Responsive']:,} locations respond to the task, and {passing} of {len(maps)} "
        "contrasts pass somewhere."
    ]
    if results.find("scores"):
        scores = results.one("scores").table().iloc[-1]
        sentences.append(
            f"In {scores['locations']} locations the held-out correlation averages "
            f"{scores['learned']:.3f}, against {scores['canonical']:.3f} with the canonical HRF."
        )
    return Text(" ".join(sentences))


def _designs(results: Results) -> Figure:
    designs = results.find("design")
    shown, names = designs[:MOST_RUNS], designs[0].table().columns
    height = 1.3 + 0.2 * min(len(names), MOST_TICK_LABELS)
    figure, panels = new_figure(1, len(shown), height=height, sharey=True, squeeze=False)
    for axes, written in zip(panels[0], shown, strict=True):
        values, t_r = written.table().to_numpy(float).T, written.metadata["RepetitionTime"]
        values = values / np.maximum(abs(values).max(axis=1, keepdims=True), 1e-12)
        values[:, written.metadata["CensoredVolumes"]] = np.nan
        extent = (-t_r / 2, (values.shape[1] - 0.5) * t_r, len(names) - 0.5, -0.5)
        axes.imshow(
            values, "RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest", extent=extent
        )
        own = {k: v for k, v in written.entities.items() if k not in (*results.entities, "desc")}
        axes.set(xlabel="Time (s)", facecolor="0.5")
        axes.set_title(format_entities(own), fontsize=9)
    if len(names) <= MOST_TICK_LABELS:
        panels[0, 0].set_yticks(range(len(names)), [name[:30] for name in names], fontsize=8)
    which = f"the first {len(shown)} of {len(designs)} runs" if designs[MOST_RUNS:] else "each run"
    return Figure(
        figure,
        f"The task regressors of {which}, each scaled to its peak: red is positive and blue "
        "negative. Censored volumes are grey.",
    )


def _curves(written: Written) -> Figure:
    table = written.table().set_index("time")[:25.0]
    best = table.filter(like="best")
    figure, axes = new_figure(width=6.5, title="HRFs")
    axes.axhline(0, color="0.8", linewidth=0.6)
    lines = axes.plot(best, color="tab:orange", linewidth=0.7, alpha=0.5)
    lines[0].set_label(f"The {best.shape[1]} best locations")
    if "subject" in table:
        axes.plot(table["subject"], color="tab:red", linewidth=2, label="Subject")
    axes.plot(table["canonical"], "k--", linewidth=1.2, label="Canonical")
    axes.set(xlabel="Time after an impulse (s)", ylabel="Response")
    axes.legend(frameon=False)
    return Figure(figure, "The HRFs of the locations that respond most clearly to the task.")


def _time_to_peak(results: Results) -> Block:
    omnibus = results.one("statmap", stat="z", desc="omnibus")
    if (threshold := omnibus.metadata["Threshold"]) is None:
        return Text("No location responds, so the times to peak mean nothing.")
    times, domain = results.one("statmap", stat="timeToPeak").map()
    responsive = omnibus.map()[0] >= np.float32(threshold)
    low, median, high = np.percentile(times[responsive], [2, 50, 98])
    figure = brain_map(
        np.where(responsive, times, np.nan),
        domain,
        title="Time to peak",
        unit="s",
        template=results.in_mni,
        cmap="plasma",
        limits=(min(low, median - 0.5), max(high, median + 0.5)),
    )
    return Figure(
        figure,
        f"Time to peak in the {responsive.sum()} locations that respond to any condition, at a "
        f"false discovery rate of {omnibus.metadata['FalseDiscoveryRate']:g}. "
        f"The median is {median:.1f} s.",
    )


def _scores(results: Results) -> Iterator[Block]:
    learned, canonical = (
        results.one("statmap", stat="r", desc=name).map()[0] for name in ("learned", "canonical")
    )
    figure, axes = new_figure(width=4.6, height=4.2, title="Held-out correlation")
    limits = (
        min(learned.min(), canonical.min()) - 0.02,
        max(learned.max(), canonical.max()) + 0.02,
    )
    size = np.clip(300 / np.sqrt(len(learned)), 1.5, 8)
    axes.plot(canonical, learned, ".", markersize=size, alpha=0.4, markeredgewidth=0)
    axes.plot(limits, limits, "k--", linewidth=0.8)
    axes.set(xlabel="Canonical HRF", ylabel="Learned HRF", xlim=limits, ylim=limits, aspect="equal")
    yield Figure(figure, "Each dot is a location. Above the line, the learned HRF predicts better.")
    yield Table(
        results.one("scores").table().rename(columns=str.capitalize),
        "Mean held-out correlation, and the share of locations that the learned HRF improves.",
    )


def _contrast(results: Results, written: Written, browsable: bool) -> Iterator[Block]:
    name, expression = written.metadata["ContrastName"], written.metadata["Contrast"]
    yield Heading(name if name == expression else f"{name}: {expression}")
    rule = f"a false discovery rate of {written.metadata['FalseDiscoveryRate']:g}"
    kept, domain = written.map()
    if kept.any():
        threshold = float(np.nextafter(abs(kept[kept != 0]).min(), 0))
        figure = glass_brain(
            kept, domain, title="", unit="z", threshold=threshold, template=results.in_mni
        )
        yield Figure(figure, f"The z of the {written.metadata['Test']} test, at {rule}.")
        yield clusters(kept, domain, threshold, title=name, unit="z")
    else:
        yield Text(f"No location passes {rule}.")
    if browsable:
        contrast = written.entities["contrast"]
        z, _ = results.one("statmap", contrast=contrast, stat="z", desc=None).map()
        yield Viewer(z, domain, f"{name}, without a threshold.", "z", template=results.in_mni)
