"""Group maps by optimal transport, beside the mean and the t map."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.io.journal import listing
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

POSITIVE = Interval(0, strict=True)

# For each method, its name and what it does to undo the blur.
METHODS = {
    "kantorovich": (
        "Kantorovich mean (Gramfort et al., 2015) with a virtual point at {reach:g} mm",
        " and an outer entropy of half the inner one's weight (Chizat, 2023), relative to the "
        "measure that leaves a constant map unchanged",
    ),
    "debiased": (
        "barycenter of the maps scaled to their mean mass",
        ", debiased as in Janati et al. (2020)",
    ),
    "unbalanced": (
        "unbalanced barycenter (Chizat et al., 2018) with a reach of {reach:g} mm",
        ", debiased after Janati et al. (2020)",
    ),
}


@dataclass(frozen=True)
class Options:
    method: str = option(
        "kantorovich",
        "How subjects of unequal total effect are treated: a virtual point takes or gives the "
        "difference, each map is rescaled (`debiased`), or changes are penalised (`unbalanced`).",
        tuple(METHODS),
    )
    power: int = option(
        2, "The power of the distance in the cost. 1 acts like a median, and is slower.", (1, 2)
    )
    blur: float | None = option(
        None,
        "The entropic regularisation. Default: 3 mm or the voxel size, whichever is larger; less "
        "for narrow foci, and a third for power 1.",
        POSITIVE,
        "MM",
    )
    reach: float = option(
        20.0, "The scale of the distances over which foci are drawn together.", POSITIVE, "MM"
    )
    sharpen: bool = option(True, "Undo the blur of the regularisation.")
    threshold: float = option(
        0.0, "Effects of smaller magnitude count as zero in the barycenter.", Interval(0), "EFFECT"
    )
    background: float | None = option(
        None,
        "Effects within this many standard deviations of the noise are averaged in place; 0 "
        "transports everything. Default: 2 for the sharpened `kantorovich` on 500 locations or "
        "more, otherwise 0.",
        Interval(0),
        "SD",
    )
    weights: str | None = option(
        None, "A column of participants.tsv that weighs the subjects.", metavar="COLUMN"
    )
    fwhm: float = option(8.0, "The width of the smoothed mean's Gaussian.", POSITIVE, "MM")
    split_half: bool = option(
        True, "Measure how well two halves of the group agree, which doubles the time."
    )
    tol: float = option(2e-3, "Stop when less than this share of mass is misplaced.", POSITIVE)
    max_iter: int = option(1000, "The most iterations.", Interval(1))


def _unsuited(job: Job[Options]) -> str | None:
    if not job.map_contrasts():
        found = sorted({item.entities["contrast"] for item in job.inputs})
        return (
            f"--contrast names none of the maps ({listing(found)}); a new contrast is made at "
            "the participant level"
        )
    return None if len(job.subjects) > 1 else "it needs two subjects"


def _methods_text(options: Options) -> str:
    name, sharpening = METHODS[options.method]
    method = name.format(reach=options.reach) + (sharpening if options.sharpen else "")
    sentences = [
        f"Effect maps were averaged by entropic optimal transport, as the {method}.",
        f"The cost was the {'squared ' if options.power == 2 else ''}distance, geodesic on "
        "surfaces; positive and negative effects were averaged separately.",
    ]
    if options.blur:
        sentences.append(f"The regularisation had a scale of {options.blur:g} mm.")
    if options.threshold:
        sentences.append(f"Effects below {options.threshold:g} in magnitude counted as zero.")
    if options.weights:
        sentences.append(f"Subjects were weighted by {options.weights}.")
    sentences.append(
        f"This descriptive map was compared with the mean, the mean smoothed by {options.fwhm:g} "
        "mm FWHM, and the one-sample t map."
    )
    return " ".join(sentences)


STAGES = (
    Stage(
        name="barycenter",
        level="group",
        summary="A group map that keeps foci sharp when their place differs between subjects.",
        options=Options,
        reads=(Kind.MAPS,),
        uses=("contrast", "mask"),
        unsuited=_unsuited,
        other_files=lambda job: filter(None, [job.options.weights and job.participants_file]),
        writes={
            "contrast-NAME_stat-effect_desc-barycenter_statmap.nii.gz": "The transport average.",
            "contrast-NAME_stat-effect_desc-mean_statmap.nii.gz": "The plain mean.",
            "contrast-NAME_stat-effect_desc-smoothedMean_statmap.nii.gz": "The smoothed mean.",
            "contrast-NAME_stat-t_desc-oneSample_statmap.nii.gz": "The one-sample t, uncorrected.",
            "contrast-NAME_stat-dof_desc-oneSample_statmap.nii.gz": (
                "Its degrees of freedom, if some subjects do not cover the whole group mask."
            ),
            "contrast-NAME_desc-barycenter_scores.tsv": (
                "Extremes, sharpness and split-half agreement of each of these maps."
            ),
            "contrast-NAME_desc-barycenter_peaks.tsv": (
                "The barycenter's highest peaks, and each map's extreme within 10 mm of them."
            ),
        },
        citations=(
            "Gramfort A, Peyré G, Cuturi M (2015). Fast optimal transport averaging of "
            "neuroimaging data. Information Processing in Medical Imaging.",
            "Chizat L (2023). Doubly regularized entropic Wasserstein barycenters. "
            "arXiv:2303.11844.",
            "Janati H, Cuturi M, Gramfort A (2020). Debiased Sinkhorn barycenters. International "
            "Conference on Machine Learning.",
            "Chizat L, Peyré G, Schmitzer B, Vialard F-X (2018). Scaling algorithms for "
            "unbalanced optimal transport problems. Mathematics of Computation.",
            "Breiman L (1995). Better subset regression using the nonnegative garrote. "
            "Technometrics.",
        ),
        methods_text=_methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)

MAP_ENTITIES = {
    "barycenter": {"stat": "effect", "desc": "barycenter"},
    "mean": {"stat": "effect", "desc": "mean"},
    "smoothed_mean": {"stat": "effect", "desc": "smoothedMean"},
    "t": {"stat": "t", "desc": "oneSample"},
}
