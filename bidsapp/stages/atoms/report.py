"""Each scale as a parcellation, how well it recurs, and the strongest atoms."""

from collections.abc import Iterator

import numpy as np

from bidsapp.io.results import Results, Written
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text
from bidsapp.report.brains import brain_map, glass_brain
from bidsapp.report.figures import new_figure
from bidsapp.stages.atoms import REPRODUCED

SCORES = {
    "atoms": "Atoms",
    "coverage": "Share of locations covered",
    "held_out_variance": "Held-out variance explained",
    "white_noise_variance": "The same for white noise",
    "reproducibility": "Median reproducibility",
}
N_SHOWN = 4


def report(results: Results) -> Iterator[Block]:
    scores = results.one("scores", desc="atoms").table()
    found = (
        f"{row.atoms} atoms "
        + ("(not checked)" if np.isnan(row.reproducibility) else f"({row.reproducibility:.2f})")
        for row in scores.itertuples()
    )
    yield Text(
        f"Learned {', '.join(found)}. In brackets is their median correlation between two halves "
        f"of the data; under {REPRODUCED}, a scale should not be interpreted."
    )
    yield Table(
        scores.dropna(axis=1, how="all").rename(columns=SCORES),
        "Reproducibility is the correlation between an atom's counterparts in two halves of the "
        "data: near 1 if it is real, near 0 for white noise. Held-out variance is the share of "
        "one half that the other half's atoms explain. Smoothing raises both, even for noise.",
    )
    scales = {size: results.find("dseg", atlas=f"atoms{size}") for size in scores["atoms"]}
    if scores["reproducibility"].notna().any():
        yield _reproducibility({size: table for size, (_, table) in scales.items()})
    for size, (image, table) in scales.items():
        maps = results.one("probseg", atlas=f"atoms{size}")
        yield Heading(f"{size} atoms")
        files = " ".join(f"group/{path.name}" for path in maps.paths)
        yield Text(f"As an atlas, from the output folder: --atlas {files}")
        yield from _parcels(image, table, size, results.in_mni)
        if size == min(scales):
            yield from _strongest(maps, results.in_mni)


def _reproducibility(tables: dict[int, Written]) -> Figure:
    figure, axes = new_figure(width=6.5, height=2.8, title="Reproducibility of the atoms")
    for size, table in tables.items():
        values = -np.sort(-table.table()["reproducibility"].to_numpy(float))
        axes.plot(100 * (np.arange(size) + 0.5) / size, values, ".-", label=f"{size} atoms")
    axes.set(xlabel="Atoms, best first (%)", ylabel="Correlation between halves", ylim=(0, 1.02))
    figure.legend(loc="outside right center", frameon=False)
    return Figure(figure, "Each half has half the data, so the atoms written are somewhat better.")


def _parcels(image: Written, table: Written, size: int, template: bool) -> Iterator[Block]:
    labels, domain = image.map()
    yield Figure(
        brain_map(
            np.where(labels > 0, labels, np.nan),
            domain,
            title="The strongest atom",
            unit="atom",
            template=template,
            cmap="nipy_spectral",
            limits=(0, size + 1),
        ),
        "Atoms are numbered by the variance that they carry. Speckle is a sign of noise.",
    )
    agreement = table.table()["reproducibility"].to_numpy(float)
    if not np.isnan(agreement).all():
        yield Figure(
            brain_map(
                np.r_[np.nan, agreement][labels.astype(int)],
                domain,
                title="Its reproducibility",
                unit="correlation",
                template=template,
                limits=(0, 1),
            ),
            "Where the atlas can be trusted.",
        )


def _strongest(maps: Written, template: bool) -> Iterator[Block]:
    atoms, domain = maps.map()
    for number, atom in enumerate(atoms[:N_SHOWN], start=1):
        figure = glass_brain(
            atom, domain, title=f"Atom {number}", unit="weight", threshold=0.1, template=template
        )
        yield Figure(figure, "Weights up to a tenth of the peak are hidden.")
