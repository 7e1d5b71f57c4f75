"""Region time series and one subject's connectomes."""

from dataclasses import dataclass
from pathlib import Path

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage

METHODS = {
    "ledoit-wolf": "Ledoit-Wolf shrinkage (Ledoit and Wolf, 2004)",
    "pearson": "the sample covariance",
    "graphical-lasso": "the graphical lasso (Friedman et al., 2008)",
    "anatomical-lasso": "a graphical lasso weighted by structural connectivity (Ng et al., 2012)",
    "pc-dag": "the PC-DAG estimator (Rütimann and Bühlmann, 2009)",
}


@dataclass(frozen=True)
class Options:
    method: tuple[str, ...] = option(("ledoit-wolf",), "The estimators.", tuple(METHODS))
    measure: tuple[str, ...] = option(
        ("correlation", "partial-correlation"),
        "The matrices written for each estimator.",
        ("correlation", "partial-correlation", "covariance", "precision"),
    )
    alpha: float | None = option(
        None,
        "The penalty of the lassos; by default cross-validated for each subject.",
        Interval(0, strict=True, optional=True),
    )
    structural: Path | None = option(
        None,
        "Fibre counts for anatomical-lasso: a square TSV under a line of region names, or a "
        "folder with one sub-LABEL_*relmat.tsv for each subject.",
    )
    pc_level: float = option(
        0.01, "The level of PC-DAG's independence tests.", Interval(0, 1, strict=True)
    )
    pc_depth: int = option(
        3, "The most regions on which PC-DAG conditions a test.", Interval(0, integer=True)
    )


def methods_text(options: Options) -> str:
    text = (
        "The signal of each region was centred and brought to a common variance in every run, "
        "and runs were concatenated. The covariance of the standardised signals was estimated by "
        f"{' and by '.join(METHODS[name] for name in options.method)}."
    )
    if not any(name.endswith("lasso") for name in options.method):
        return text
    if options.alpha:
        return f"{text} The penalty was {options.alpha:g}."
    return f"{text} The penalty maximised the likelihood of held-out stretches of volumes."


STAGES = (
    Stage(
        name="connectome",
        level="participant",
        summary="Denoised region time series and their connectivity matrices.",
        options=Options,
        reads=(Kind.BOLD, Kind.SERIES),
        uses=("atlas",),
        unsuited=lambda job: job.atlas_unsuited(),
        writes={
            "atlas-NAME_stat-mean_timeseries.tsv": "The denoised signal of each region.",
            "atlas-NAME_coverage.tsv": "The regions, and how much of each the data cover.",
            "atlas-NAME_meas-MEASURE_desc-METHOD_relmat.tsv": "A region-by-region matrix.",
        },
        citations=(
            "Ledoit O, Wolf M (2004). A well-conditioned estimator for large-dimensional "
            "covariance matrices. Journal of Multivariate Analysis 88, 365-411.",
            "Friedman J, Hastie T, Tibshirani R (2008). Sparse inverse covariance estimation with "
            "the graphical lasso. Biostatistics 9, 432-441.",
            "Ng B, Varoquaux G, Poline JB, Thirion B (2012). A novel sparse graphical approach for "
            "multimodal brain connectivity inference. MICCAI.",
            "Rütimann P, Bühlmann P (2009). High dimensional sparse covariance estimation via "
            "directed acyclic graphs. Electronic Journal of Statistics 3, 1133-1160.",
        ),
        methods_text=methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)
