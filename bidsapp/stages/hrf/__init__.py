"""Task effects, on a haemodynamic response function (HRF) that is learned from the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

METHODS = {
    "r1glm": "a rank-1 general linear model, with one HRF for all conditions in each location "
    "(Pedregosa et al., 2015)",
    "r1glms": "a rank-1 general linear model with separate designs, with one HRF for all "
    "conditions in each location (Pedregosa et al., 2015)",
    "glm": "a general linear model",
    "glms": "a general linear model with a separate design for each condition "
    "(Mumford et al., 2012)",
}
BASES = {
    "3hrf": "the canonical HRF and its time and dispersion derivatives (Friston et al., 1998)",
    "fir": "a finite impulse response over 20 s",
    "canonical": "the canonical HRF (Friston et al., 1998)",
}


@dataclass(frozen=True)
class Options:
    method: str = option(
        "r1glm",
        "`r1glm` learns one HRF for all conditions, and `glm` one for each. With an `s`, each "
        "condition is fitted against the sum of the others.",
        tuple(METHODS),
    )
    basis: str = option(
        "3hrf",
        "The canonical HRF with two derivatives, a free value for each TR, or the canonical alone.",
        tuple(BASES),
    )
    shrinkage: bool = option(
        True, "Shrink each rank-1 HRF toward those of its neighbourhood and of the subject."
    )
    ar_order: int | None = option(
        None,
        "The order of the autoregressive noise model; 0 is white. Default: enough to span 6 s.",
        Interval(0, 50),
    )
    fdr: float = option(
        0.05, "The false discovery rate of the thresholded maps.", Interval(0, 0.5, strict=True)
    )
    score: bool = option(
        False, "Also score the model and the canonical HRF on held-out data, by refitting both."
    )
    trials: bool = option(
        False, "Also write a response map for each trial, on an HRF learned without the labels."
    )
    trial_hrf: str = option(
        "subject", "Whether trial maps use one HRF or each location's own.", ("subject", "voxel")
    )

    @property
    def rank_one(self) -> bool:
        return self.method.startswith("r1")

    @property
    def separate(self) -> bool:
        return self.method.endswith("s")

    @property
    def learned(self) -> bool:
        return self.basis != "canonical"

    @property
    def shrunk(self) -> bool:
        return self.rank_one and self.learned and self.shrinkage


def _unsuited(job: Job[Options]) -> str | None:
    return None if job.conditions() else "it needs events"


def _methods_text(options: Options) -> str:
    sentences = [
        f"Responses were estimated by {METHODS[options.method]}, "
        f"whose basis was {BASES[options.basis]}."
    ]
    if options.shrunk:
        sentences.append(
            "HRFs were shrunk toward those of the neighbourhood and of the subject by empirical "
            "Bayes."
        )
    if options.ar_order != 0:
        order = f"order {options.ar_order}" if options.ar_order else "an order that spans 6 s"
        sentences.append(
            f"Noise was modelled by an autoregression of {order}, corrected for the bias of "
            "residuals (Worsley et al., 2002) and shared by locations of like autocorrelation."
        )
    if options.shrunk and not options.separate:
        sentences.append("The variance of each contrast allowed for the fit of the HRF.")
    elif options.learned:
        sentences.append("Contrasts were tested by an F test on all basis functions.")
    sentences.append(
        f"Maps were thresholded at a false discovery rate of {options.fdr:g} "
        "(Benjamini and Hochberg, 1995)."
    )
    if options.trials:
        sentences.append(
            "Single trials were estimated in separate designs (Mumford et al., 2012), "
            "without the use of their labels."
        )
    return " ".join(sentences)


STAGES = (
    Stage(
        name="hrf",
        level="participant",
        summary="Contrast maps of a task, on each location's own haemodynamic response.",
        options=Options,
        reads=(Kind.BOLD,),
        uses=("events", "contrast", "mask"),
        unsuited=_unsuited,
        writes={
            "contrast-NAME_stat-effect_statmap.nii.gz": "The contrast of the amplitudes.",
            "contrast-NAME_stat-variance_statmap.nii.gz": "The variance of that effect.",
            "contrast-NAME_stat-z_statmap.nii.gz": "Its z, not corrected; one-sided for F tests.",
            "contrast-NAME_stat-z_desc-fdr_statmap.nii.gz": (
                "That z where it passes the false discovery rate, and 0 elsewhere."
            ),
            "contrast-NAME_desc-fdr_clusters.tsv": "The clusters that pass: peak and size.",
            "stat-z_desc-omnibus_statmap.nii.gz": "One-sided z of a response to any condition.",
            "stat-timeToPeak_statmap.nii.gz": "The HRF's time to peak, in seconds.",
            "stat-width_statmap.nii.gz": "The HRF's width at half its height, in seconds.",
            "desc-hrf_curves.tsv": "The canonical HRF, the subject's, and the best locations'.",
            "desc-hrf_design.tsv": "A run's task regressors, on the subject's HRF.",
            "stat-r_desc-learned_statmap.nii.gz": "Held-out correlation of model and data.",
            "stat-r_desc-canonical_statmap.nii.gz": "The same with the canonical HRF.",
            "desc-hrf_scores.tsv": "Both held-out scores, over all and over responsive locations.",
            "stat-beta_desc-trials_statmap.nii.gz": "A run's response map for each trial.",
            "desc-trials_trials.tsv": "Those trials, in the order of the maps.",
        },
        citations=(
            "Pedregosa F, Eickenberg M, Ciuciu P, Thirion B, Gramfort A (2015). Data-driven HRF "
            "estimation for encoding and decoding models. NeuroImage.",
            "Friston KJ, Fletcher P, Josephs O, Holmes A, Rugg MD, Turner R (1998). Event-related "
            "fMRI: characterizing differential responses. NeuroImage.",
            "Worsley KJ, Liao CH, Aston J, Petre V, Duncan GH, Morales F, Evans AC (2002). A "
            "general statistical analysis for fMRI data. NeuroImage.",
            "Mumford JA, Turner BO, Ashby FG, Poldrack RA (2012). Deconvolving BOLD activation in "
            "event-related designs for multivoxel pattern classification analyses. NeuroImage.",
            "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and "
            "powerful approach to multiple testing. Journal of the Royal Statistical Society B.",
        ),
        methods_text=_methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)
