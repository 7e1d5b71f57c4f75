"""Functional alignment of subjects who had the same stimulus."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage
from bidsapp.stages.srm.locking import why_not_locked

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

POSITIVE = Interval(0, strict=True)
METHODS = {
    "probabilistic": "probabilistic shared response model (Chen et al., 2015)",
    "deterministic": "deterministic shared response model (Chen et al., 2015)",
    "robust": "robust shared response model (Turek et al., 2018)",
    "kernel": "shared response model (Chen et al., 2015) on Gaussian kernels between volumes",
    "semisupervised": "semi-supervised shared response model (Turek et al., 2017)",
}
VOXEL_METHODS = ("robust", "semisupervised")
VOXEL_METHOD_COMPONENTS = 50


@dataclass(frozen=True)
class Options:
    method: str = option(
        "probabilistic",
        "The model. `semisupervised` learns from the labels of `--srm-decode-task` as well.",
        tuple(METHODS),
    )
    components: int | None = option(
        None,
        "The dimension of the shared space. Default: by inner validation; 50 for `robust` and "
        "`semisupervised`; the number of conditions when aligning by condition.",
        Interval(1),
    )
    iterations: int = option(10, "The iterations of each fit.", Interval(1))
    projection: str = option(
        "auto",
        "How series go to the shared space; `auto` takes what does better inside the training "
        "data. `robust` and `semisupervised` always use their orthonormal maps.",
        ("auto", "ridge", "orthonormal"),
    )
    threshold: float = option(
        1.0, "For `robust`, the residual beyond which a value is individual.", POSITIVE, "SD"
    )
    kernel_width: float = option(
        1.0, "For `kernel`, the width over the typical distance between volumes.", POSITIVE
    )
    supervision: float = option(0.2, "For `semisupervised`, the weight of the labels.", POSITIVE)
    window: int = option(6, "The length of a matched segment.", Interval(1), "VOLUMES")
    align_by: str = option(
        "time",
        "`condition` aligns the responses to trials, for stimuli that came in different orders.",
        ("time", "condition"),
    )
    trim: str | None = option(
        None, "Cut runs of unequal length to the shortest, at their start or end.", ("start", "end")
    )
    missing: str = option(
        "error",
        "What to do about a run that not all subjects have.",
        ("error", "drop-run", "drop-subject"),
    )
    model: Path | None = option(
        None, "A saved `_model.npz`. The subjects are added to its space, which stays as it is."
    )
    project_task: tuple[str, ...] = option(
        (), "Tasks whose runs are written in the shared space.", metavar="LABEL"
    )
    denoise: bool = option(
        False, "Write the fitted and the projected runs with only what lies on the subject's maps."
    )
    split: bool = option(False, "Write each run's shared and individual response.")
    decode_task: str | None = option(
        None, "A task whose conditions are classified between subjects.", metavar="LABEL"
    )
    transfer: tuple[Path, ...] = option(
        (),
        "A map to carry to every other subject: one image, or a GIFTI per hemisphere, with its "
        "subject's `sub-` label in the name.",
    )
    transfer_phase: bool = option(False, "The transferred map holds angles in radians.")
    searchlight: bool = option(False, "Map the matching accuracy of a small model at each place.")
    searchlight_radius: float | None = option(
        None, "Default: cubes of 5 × 5 × 5 voxels, or discs of as many vertices.", POSITIVE, "MM"
    )
    searchlight_components: int = option(10, "The dimension in a searchlight.", Interval(1))
    shared_components: int = option(
        10, "The components taken out before `--target` groups are classified.", Interval(1)
    )


def _related_tasks(options: Options) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, [*options.project_task, options.decode_task])))


def _unsuited(job: Job[Options]) -> str | None:
    if len(job.subjects) < 2 and not job.options.model:
        return "it needs two subjects"
    if job.options.align_by == "condition":
        return None if len(job.conditions()) > 1 else "aligning by condition needs two conditions"
    # The user who names both the stage and the task knows more than the metadata.
    return None if job.by_name and job.settings.selection.task_label else why_not_locked(job)


def _methods_text(options: Options) -> str:
    by_time = options.align_by == "time"
    data = "Cleaned runs were z-scored" if by_time else "Trial responses were matched by condition"
    if options.model:
        sentences = [f"{data}, and subjects were added to a saved shared response model."]
    else:
        sentences = [f"{data} and aligned by a {METHODS[options.method]}."]
        if options.components:
            sentences.append(f"It had {options.components} components.")
        elif by_time and options.method not in VOXEL_METHODS:
            sentences.append("The number of components was chosen by inner validation.")
        if options.method not in VOXEL_METHODS and options.projection != "orthonormal":
            chosen = "or on orthonormal maps, " if options.projection == "auto" else ""
            sentences.append(
                f"Series were projected by ridge regression on the other subjects' response, "
                f"{chosen}with settings chosen inside the training data."
            )
    if by_time:
        sentences.append(
            f"Alignment was scored by matching {options.window}-volume segments of each held-out "
            "half of the data between a subject and the others, and tested by circular shifts."
        )
    if options.decode_task or not by_time:
        supervised = options.method == "semisupervised"
        classifier = "the model's logistic classifier" if supervised else "a linear ν-SVM"
        sentences.append(
            f"Trials were classified in the shared space by {classifier}, leaving out each subject."
        )
    if options.searchlight:
        sentences.append(
            f"Models of {options.searchlight_components} components were also fitted and scored "
            "in searchlights (Zhang et al., 2016)."
        )
    return " ".join(sentences)


STAGES = (
    Stage(
        name="srm",
        level="group",
        summary="A response that subjects share under one stimulus, and each one's maps of it.",
        options=Options,
        reads=(Kind.BOLD,),
        uses=("events", "target", "mask"),
        unsuited=_unsuited,
        related_tasks=_related_tasks,
        writes={
            "desc-srm_scores.tsv": (
                "Each subject's segment matching on held-out time, also as a new subject, beside "
                "anatomy and chance."
            ),
            "desc-srm_model.npz": "The shared space, to which `--srm-model` adds subjects.",
            "desc-srm_response.tsv": "The shared response.",
            "desc-srm_curve.tsv": "Inner-validation matching for each number of components.",
            "sub-LABEL_desc-srm_components.nii.gz": "A subject's orthonormal maps.",
            "sub-LABEL_desc-srmProjection_components.nii.gz": (
                "The weights that take a subject's z-scored series to the shared space."
            ),
            "sub-LABEL_desc-srmProjected_response.tsv": "A run in the shared space.",
            "sub-LABEL_desc-srmDenoised_bold.nii.gz": "A cleaned run, on the subject's maps only.",
            "sub-LABEL_desc-srmShared_bold.nii.gz": "The shared response in a subject's anatomy.",
            "sub-LABEL_desc-srmIndividual_bold.nii.gz": "A cleaned run less the shared response.",
            "sub-LABEL_desc-srmTransfer_statmap.nii.gz": "Another subject's map in this anatomy.",
            "desc-srmDecoding_scores.tsv": "Between-subject classification of another task.",
            "desc-srmConditions_scores.tsv": (
                "Between-subject classification of held-out runs, after aligning by condition."
            ),
            "desc-srmGroups_scores.tsv": "Each subject's `--target` group, and the predicted one.",
            "stat-accuracy_desc-srmSearchlight_statmap.nii.gz": "Matching in each searchlight.",
        },
        citations=(
            "Chen PH, Chen J, Yeshurun Y, Hasson U, Haxby JV, Ramadge PJ (2015). A "
            "reduced-dimension fMRI shared response model. Advances in Neural Information "
            "Processing Systems.",
            "Richard H, Thirion B (2023). FastSRM: a fast, memory efficient and identifiable "
            "implementation of the shared response model. Aperture Neuro.",
            "Turek JS, Willke TL, Chen PH, Ramadge PJ (2017). A semi-supervised method for "
            "multi-subject fMRI functional alignment. IEEE ICASSP.",
            "Turek JS, Ellis CT, Skalaban LJ, Turk-Browne NB, Willke TL (2018). Capturing shared "
            "and individual information in fMRI data. IEEE ICASSP.",
            "Zhang H, Chen PH, Chen J, Zhu X, Turek JS, Willke TL, Hasson U, Ramadge PJ (2016). A "
            "searchlight factor model approach for locating shared information in multi-subject "
            "fMRI analysis. arXiv:1609.09432.",
        ),
        methods_text=_methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)
