"""Maps of where the brain predicts a condition or a trait, with control of false detections."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

MIN_SUBJECTS = 5
MOST_CLUSTERS = 500
PRIOR_DOF = 4
TESTS = {
    "ecdl": "the desparsified lasso (Zhang and Zhang, 2014)",
    "cdl": "the desparsified lasso (Zhang and Zhang, 2014)",
    "ridge": "the corrected ridge (Bühlmann, 2013)",
    "multisplit": "least squares after a lasso on the other half of the samples",
    "ecko": "the knockoff filter (Candès et al., 2018)",
}


@dataclass(frozen=True)
class Options:
    method: str = option(
        "ecdl",
        "The test of the clusters. `cdl` is `ecdl` on a single clustering; `ecko` controls the "
        "false discovery rate, and the others the familywise error.",
        tuple(TESTS),
    )
    conditions: tuple[str, ...] = option(
        (),
        "The two contrasts or trial types to tell apart. With `--target`, one contrast, or two "
        "to subtract. Default: the first in alphabetical order, or in that of `--contrast`.",
        metavar="NAME",
    )
    trial_target: str | None = option(
        None,
        "At the participant level, a numeric events column to predict in place of two conditions.",
        metavar="COLUMN",
    )
    n_clusters: int | None = option(
        None,
        "Clusters in each clustering; more are sharper and less powerful. Default: a tenth of "
        f"the locations, and at most {MOST_CLUSTERS}.",
        Interval(1, 10_000, optional=True),
    )
    n_clusterings: int = option(25, "How many clusterings are aggregated.", Interval(1))
    alpha: float = option(
        0.05, "The error rate at which regions are selected.", Interval(0, 0.5, strict=True)
    )


def _group_unsuited(job: Job[Options]) -> str | None:
    if len(job.subjects) < MIN_SUBJECTS:
        return f"it needs {MIN_SUBJECTS} subjects"
    if job.target is None and not job.options.conditions and len(job.map_contrasts()) < 2:
        return "it needs two contrasts to tell apart, or a --target to predict"
    return None


def _participant_unsuited(job: Job[Options]) -> str | None:
    if len(job.conditions()) < (1 if job.options.trial_target else 2):
        return "it needs events of two conditions, or an --ecdl-trial-target to predict"
    return None


def _methods_text(options: Options) -> str:
    clusterings = (
        "once"
        if options.method == "cdl" or options.n_clusterings == 1
        else f"{options.n_clusterings} times on random subsets of the samples"
    )
    if options.method == "ecko":
        correction = (
            "Adjusted p-values were averaged over clusterings (Nguyen et al., 2019) and "
            f"thresholded at a false discovery rate of {options.alpha:g}"
        )
    else:
        correction = (
            "Two-sided p-values were corrected for the number of clusters tested, aggregated over "
            "any repeats by their adaptive quantile (Meinshausen et al., 2009) and thresholded "
            f"at a familywise error of {options.alpha:g}"
        )
    count = options.n_clusters or f"one for every ten locations, and at most {MOST_CLUSTERS}"
    return (
        f"Standardised maps were reduced to connected Ward clusters of limited extent ({count}), "
        f"{clusterings}, and each cluster's weight in a linear decoder was tested by "
        f"{TESTS[options.method]}. {correction}, up to a spatial tolerance equal to the largest "
        "cluster diameter (Chevalier et al., 2021). The result was crossed with location-wise "
        "t-tests (Weichwald et al., 2015), corrected by their maximum under sign flips, with the "
        f"median variance over locations pooled in as {PRIOR_DOF} degrees of freedom. Where "
        "covariates or a mean were removed from maps whose noise differed threefold, the maps "
        "were weighted by its inverse."
    )


_GROUP = Stage(
    name="ecdl",
    level="group",
    summary="Where maps predict a condition or a target, given the rest of the brain.",
    options=Options,
    reads=(Kind.MAPS,),
    uses=("contrast", "target", "mask"),
    unsuited=_group_unsuited,
    writes={
        "stat-p_desc-ecdl_statmap.nii.gz": "Corrected two-sided p; the sidecar gives δ in mm.",
        "stat-z_desc-ecdl_statmap.nii.gz": "Signed z of the decoder's weight, not corrected.",
        "stat-z_desc-selected_statmap.nii.gz": "That z in the selected regions, and 0 elsewhere.",
        "stat-delta_desc-ecdl_statmap.nii.gz": "The spatial tolerance at each location, in mm.",
        "desc-ecdl_regions.tsv": "The selected regions: peak, size, corrected p and tolerance.",
        "stat-p_desc-marginal_statmap.nii.gz": "Corrected p of each location on its own.",
        "stat-z_desc-marginal_statmap.nii.gz": "Its signed z, not corrected.",
        "stat-relevance_desc-ecdl_statmap.nii.gz": (
            "1 where only the marginal test detects, 2 where only the decoder's does, 3 for both."
        ),
    },
    citations=(
        "Chevalier J-A, Nguyen T-B, Salmon J, Varoquaux G, Thirion B (2021). Decoding with "
        "confidence: statistical control on decoder maps. NeuroImage.",
        "Zhang C-H, Zhang SS (2014). Confidence intervals for low dimensional parameters in high "
        "dimensional linear models. Journal of the Royal Statistical Society B.",
        "Meinshausen N, Meier L, Bühlmann P (2009). P-values for high-dimensional regression. "
        "Journal of the American Statistical Association.",
        "Bühlmann P (2013). Statistical significance in high-dimensional linear models. Bernoulli.",
        "Candès E, Fan Y, Janson L, Lv J (2018). Panning for gold: model-X knockoffs for high "
        "dimensional controlled variable selection. Journal of the Royal Statistical Society B.",
        "Nguyen T-B, Chevalier J-A, Thirion B (2019). ECKO: ensemble of clustered knockoffs for "
        "robust multivariate inference on fMRI data. Information Processing in Medical Imaging.",
        "Weichwald S, Meyer T, Özdenizci O, Schölkopf B, Ball T, Grosse-Wentrup M (2015). Causal "
        "interpretation rules for encoding and decoding models in neuroimaging. NeuroImage.",
    ),
    methods_text=_methods_text,
    run=f"{__name__}.run:run_group",
    report=f"{__name__}.report:report",
)

STAGES = (
    replace(
        _GROUP,
        level="participant",
        summary="Where one subject's trial maps predict the condition, given the rest.",
        reads=(Kind.BOLD,),
        uses=("events", "mask"),
        unsuited=_participant_unsuited,
        by_default=False,
        run=f"{__name__}.run:run_participant",
    ),
    _GROUP,
)
