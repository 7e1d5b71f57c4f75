"""Sparse functional atoms from the group's runs, for use as an atlas."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

DEFAULT_SCALES = (16, 64, 256)
REPRODUCED = 0.5


@dataclass(frozen=True)
class Options:
    components: tuple[int, ...] = option(
        (),
        "The number of atoms at each scale. Default: 16, 64 and 256, as far as the data allow.",
        Interval(2, 2048),
    )
    sparsity: float = option(0.3, "Larger values give smaller atoms.", Interval(0, strict=True))
    positive: bool = option(True, "Keep the atoms non-negative.")
    reduction: int | None = option(
        None,
        "Each step updates one voxel in this many. Default: from 1 for few volumes to 12 for many.",
        Interval(1),
    )
    epochs: int | None = option(
        None,
        "Passes over the runs. Default: enough to update each voxel 30 to 60 times.",
        Interval(1),
    )
    split_half: bool = option(
        True, "Also fit two halves of the subjects and compare them, which triples the time."
    )


def _unsuited(job: Job[Options]) -> str | None:
    if not job.by_name:
        return "it reads every run again, so it waits for --stages atoms"
    if not job.in_template and len(job.subjects) > 1:
        return "atoms of several subjects need a template space"
    return None


def _methods_text(options: Options) -> str:
    *coarse, finest = sorted(set(options.components or DEFAULT_SCALES))
    sizes = " and ".join(filter(None, [", ".join(map(str, coarse)), str(finest)]))
    text = (
        f"Dictionaries of {sizes} sparse{', non-negative' * options.positive} spatial atoms"
        f"{'' if options.components else ', as far as the data allowed,'} were learned from the "
        "standardised runs by subsampled online dictionary learning (Mensch et al., 2016), with "
        f"a sparsity of {options.sparsity:g}, starting from principal maps rotated to be local "
        "(Damle et al., 2019)."
    )
    if options.split_half:
        text += (
            " Reproducibility was the spatial correlation between matched atoms from two random "
            "halves of the subjects, or of a single subject's runs."
        )
    return text


STAGES = (
    Stage(
        name="atoms",
        level="group",
        summary="A functional atlas at several scales, learned from the runs. (On request.)",
        options=Options,
        reads=(Kind.BOLD,),
        uses=("mask",),
        across_tasks=True,
        unsuited=_unsuited,
        writes={
            "atlas-NAME_probseg.nii.gz": "A map for each atom, with a peak of one.",
            "atlas-NAME_dseg.nii.gz": "The strongest atom at each location; 0 where there is none.",
            "atlas-NAME_dseg.tsv": "Each atom's index, name, peak, size and reproducibility.",
            "desc-atoms_scores.tsv": "Coverage, reproducibility and held-out variance by scale.",
        },
        citations=(
            "Mensch A, Mairal J, Thirion B, Varoquaux G (2016). Dictionary learning for massive "
            "matrix factorization. International Conference on Machine Learning.",
            "Damle A, Minden V, Ying L (2019). Simple, direct and efficient multi-way spectral "
            "clustering. Information and Inference.",
        ),
        methods_text=_methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)
