"""Connectomes that borrow strength from the group, and statistics on them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

METHODS = {
    "posce": (
        "population shrinkage after Rahim et al. (2019), applied to the eigenvalues of the "
        "covariance whitened by the other subjects' mean, with settings chosen on held-out volumes"
    ),
    "posce-published": "population shrinkage in the tangent space (Rahim et al., 2019)",
    "linear": "linear shrinkage toward the other subjects' mean correlation",
    "ledoit-wolf": "shrinkage toward the identity (Ledoit and Wolf, 2004)",
    "graphical-lasso": "the graphical lasso (Friedman et al., 2008) at one penalty for all",
    "group-sparse": "a group-sparse Gaussian graphical model (Varoquaux et al., 2010a)",
    "reweighted": "a graphical lasso reweighted by edge frequencies (Phlypo et al., 2014)",
    "pooled": "one graphical lasso of all subjects' volumes",
    "pc-dag": "the PC-DAG estimator (Rütimann and Bühlmann, 2009)",
}
ANALYSES = {
    "prediction": (
        "It was predicted by ridge regression on tangent-space connectomes (Varoquaux et al., "
        "2010b) in {0.folds}-fold cross-validation, with {prior} and the penalty fitted "
        "inside each fold, and the score was tested by {0.permutations} permutations."
    ),
    "edgewise": (
        "Each edge's {edges} was tested by {0.permutations} permutations of residuals (Freedman "
        "and Lane, 1983), with the maximum statistic for familywise control. If the subjects' "
        "noise differed threefold, they were weighted by its inverse."
    ),
    "debiased": (
        "The groups' graphs were compared by debiased fused regressions (Belilovsky et al., 2016), "
        "with familywise p-values from {0.debiased_permutations} permutations of the subjects."
    ),
}
EDGES = {
    "pearson": "Fisher-transformed sample correlation",
    "correlation": "estimated correlation",
    "partial-correlation": "estimated partial correlation",
    "tangent": "tangent-space coordinate",
}
COUNT = Interval(1, integer=True)


@dataclass(frozen=True)
class Options:
    method: tuple[str, ...] = option(
        ("posce",), "The estimators. Communities and information use the first.", tuple(METHODS)
    )
    measure: tuple[str, ...] = option(
        ("correlation",),
        "The matrices written for each subject and estimator.",
        ("correlation", "partial-correlation", "covariance", "precision", "tangent"),
    )
    alpha: float | None = option(
        None,
        "The penalty of the sparse estimators; by default cross-validated.",
        Interval(0, strict=True, optional=True),
    )
    prior: Path | None = option(
        None, "A saved desc-prior_model.npz for posce to use in place of this group."
    )
    analysis: tuple[str, ...] = option(
        ("prediction", "edgewise"), "What is done with --target.", tuple(ANALYSES)
    )
    edges: str = option(
        "pearson",
        "What the edgewise test compares: Fisher's z of the sample correlation, or a measure of "
        "the first estimator.",
        tuple(EDGES),
    )
    folds: int = option(5, "The folds of the prediction.", Interval(2, integer=True))
    permutations: int = option(4999, "Permutations of the prediction and the edgewise test.", COUNT)
    debiased_permutations: int = option(199, "Permutations of the debiased test.", COUNT)


def unsuited(job: Job[Options]) -> str | None:
    if len(job.subjects) < 2 and job.options.prior is None:
        return "it needs two subjects, or a saved prior"
    return None


def methods_text(options: Options) -> str:
    saved = " The population prior came from another group." if options.prior else ""
    return (
        "Each subject's covariance between regions was estimated by "
        f"{' and by '.join(METHODS[name] for name in options.method)}.{saved} Estimators were "
        "compared by the Gaussian likelihood of the second half of each series, given the first "
        "halves. Communities maximised the modularity of the mean partial correlation's magnitude "
        "over spectral partitions (White and Smyth, 2005)."
    )


def target_text(options: Options, analyses: list[str], target: str, covariates: list[str]) -> str:
    adjusted = f", adjusting for {', '.join(covariates)}" if covariates else ""
    prior = "the tangent space" if "group-sparse" in options.method else "the population prior"
    details = (
        ANALYSES[name].format(options, edges=EDGES[options.edges], prior=prior)
        for name in ANALYSES
        if name in analyses
    )
    flips = (
        "For the prediction, each permutation flipped the signs of what the covariates left of "
        "the noise-weighted connectomes (Winkler et al., 2014), and the score tested was a ridge "
        "model's held-out partial correlation with the target."
    )
    start = f"Connectomes, estimated as below, were related to the variable {target}{adjusted}."
    return " ".join([start, *details, *[flips] * (bool(covariates) and "prediction" in analyses)])


STAGES = (
    Stage(
        name="covariance",
        level="group",
        summary="Connectomes shrunk toward the population, their networks, and group statistics.",
        options=Options,
        reads=(Kind.SERIES,),
        uses=("atlas", "target"),
        unsuited=unsuited,
        writes={
            "meas-MEASURE_desc-METHOD_relmat.tsv": "A subject's matrix; the name starts with sub-.",
            "meas-MEASURE_desc-mean_relmat.tsv": "The first estimator's mean over subjects.",
            "desc-prior_model.npz": "The population prior, for --covariance-prior.",
            "desc-estimators_scores.tsv": "Each estimator's mean held-out scores.",
            "desc-halves_scores.tsv": "The held-out scores of each subject.",
            "desc-communities_regions.tsv": "The regions, with their communities.",
            "desc-information_networks.tsv": "Information within and between networks, by subject.",
            "desc-prediction_scores.tsv": "The score for --target, with chance level and p-value.",
            "desc-prediction_subjects.tsv": "Each subject's held-out prediction.",
            "desc-edgewise_edges.tsv": "Each edge's statistic and p-values for --target.",
            "desc-debiased_edges.tsv": "Each edge's debiased difference between two groups.",
        },
        citations=(
            "Rahim M, Thirion B, Varoquaux G (2019). Population shrinkage of covariance (PoSCE) "
            "for better individual brain functional-connectivity estimation. Medical Image "
            "Analysis 54, 138-148.",
            "Varoquaux G, Gramfort A, Poline JB, Thirion B (2010a). Brain covariance selection: "
            "better individual functional connectivity models using population prior. NeurIPS.",
            "Varoquaux G, Baronnet F, Kleinschmidt A, Fillard P, Thirion B (2010b). Detection of "
            "brain functional-connectivity difference in post-stroke patients using group-level "
            "covariance modeling. MICCAI.",
            "Ledoit O, Wolf M (2004). A well-conditioned estimator for large-dimensional "
            "covariance matrices. Journal of Multivariate Analysis 88, 365-411.",
            "Friedman J, Hastie T, Tibshirani R (2008). Sparse inverse covariance estimation with "
            "the graphical lasso. Biostatistics 9, 432-441.",
            "Rütimann P, Bühlmann P (2009). High dimensional sparse covariance estimation via "
            "directed acyclic graphs. Electronic Journal of Statistics 3, 1133-1160.",
            "Freedman D, Lane D (1983). A nonstochastic interpretation of reported significance "
            "levels. Journal of Business and Economic Statistics 1, 292-298.",
            "Phlypo R, Thirion B, Varoquaux G (2014). Deriving a multi-subject "
            "functional-connectivity atlas to inform connectome estimation. MICCAI.",
            "White S, Smyth P (2005). A spectral clustering approach to finding communities in "
            "graphs. SIAM International Conference on Data Mining.",
            "Belilovsky E, Varoquaux G, Blaschko M (2016). Testing for differences in Gaussian "
            "graphical models: applications to brain connectivity. NeurIPS.",
        ),
        methods_text=methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)
