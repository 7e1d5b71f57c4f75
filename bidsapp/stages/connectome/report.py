"""One subject's connectomes in the report."""

from collections.abc import Iterator

import pandas as pd

from bidsapp.io.results import Results
from bidsapp.report.blocks import Block, Table, Text
from bidsapp.report.connectomes import region_graph, region_matrix

COLUMNS = {
    "Estimator": "Estimator",
    "Volumes": "Volumes",
    "EffectiveVolumes": "Independent volumes",
    "Shrinkage": "Shrinkage",
    "Penalty": "Penalty",
    "Density": "Density",
    "DualityGap": "Duality gap",
}


def report(results: Results) -> Iterator[Block]:
    coverage = results.one("coverage")
    regions, matrices = coverage.table(), results.find("relmat")
    used = results.one("timeseries").table().notna().all().sum()
    summary = f"{used} of the {len(regions)} regions of {coverage.entities['atlas']} have data."
    if not matrices:
        yield Text(summary)
        return
    fits = pd.DataFrame([written.metadata for written in matrices]).drop_duplicates("Estimator")
    volumes, independent = fits.iloc[0][["Volumes", "EffectiveVolumes"]]
    summary += f" The {volumes} volumes are worth {independent:.0f} independent ones"
    if independent < used:
        summary += ", fewer than the regions: partial correlations depend on the estimator"
    yield Text(f"{summary}.")
    yield Table(
        fits.filter(COLUMNS).rename(columns=COLUMNS),
        "Independent volumes allow for autocorrelation. Density is the share of pairs of regions "
        "with a direct connection.",
    )
    for written in matrices:
        measure, values = written.metadata["Measure"].replace("-", " "), written.table().to_numpy()
        title = f"{measure.capitalize()}, {written.metadata['Estimator']}"
        yield region_matrix(values, regions, title, measure)
        if measure == "partial correlation" and results.in_mni:
            yield from region_graph(values, regions, title, measure)
