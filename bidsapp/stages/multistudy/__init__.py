"""Decoding and inference across the contrast maps of several tasks or datasets."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage
from bidsapp.stages.multistudy.sources import (
    FEWEST_SUBJECTS,
    find_studies,
    from_one_side,
    learned_atoms,
)

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

SHARE = Interval(0, 1, strict=True)
DROPOUT = Interval(0, 0.95)


@dataclass(frozen=True)
class Options:
    method: tuple[str, ...] = option(
        ("shared",),
        "The decoders to set beside each study's own: a latent layer `shared` by all studies, "
        "and a `factored` logistic regression that also learns from unlabelled data.",
        ("shared", "factored"),
    )
    mix_sources: bool = option(
        False, "Take other tools' maps as further studies beside the participant level's results."
    )
    atoms: tuple[Path, ...] = option(
        (),
        "Probabilistic or label atlases on which maps are reduced, one for each scale. Default: "
        "those of the stage `atoms`, and even parcels at the finer scales that it lacks.",
    )
    latent: int | None = option(
        None, "Latent units. Default: 128 for `shared` and 20 for `factored`.", Interval(1, 4096)
    )
    input_dropout: float = option(0.4, "The share of loadings dropped in training.", DROPOUT)
    latent_dropout: float = option(0.85, "The share of shared units dropped in training.", DROPOUT)
    size_power: float = option(
        0.0,
        "The shared layer weighs studies by this power of their size. Above 0, a small study "
        "gains more from large related ones, and can lose from unrelated ones.",
        Interval(0, 1),
    )
    unlabelled_task: str | None = option(
        None, "A task, such as `rest`, from whose runs `factored` also learns.", metavar="LABEL"
    )
    supervision: float = option(
        0.5, "For `factored`, the weight of the labels against that of unlabelled data.", SHARE
    )
    folds: int = option(5, "Folds of left-out subjects.", Interval(2))
    permutations: int = option(999, "Shuffles of the labels for each p-value.", Interval(19, 10**5))
    terms: Path | None = option(
        None,
        "A TSV file with the columns `contrast`, `terms` and optionally `study`, for forward and "
        "reverse inference on cognitive terms.",
    )
    alpha: float = option(
        0.05, "The false discovery rate of forward maps, and the level of reverse tests.", SHARE
    )
    top_share: float = option(
        0.05, "The share of locations, by weight, that reverse inference selects.", SHARE
    )


def _unsuited(job: Job[Options]) -> str | None:
    if not job.in_template:
        return "maps of several subjects need a template space"
    studies = find_studies(job)
    # A skipped job's notes are not shown, and what was left out may be the cause.
    left_out = "".join(f". {n.text[:-1]}" for n in job.journal.notes if "mix-sources" in n.text)
    if job.options.terms:
        wanted = f"two tasks or datasets with maps of {FEWEST_SUBJECTS} subjects"
        return None if len(studies) > 1 else f"cognitive terms need {wanted}{left_out}"
    # Asked for by name, it also decodes a study that has no other to learn from.
    if sum(len(study.contrasts) > 1 for study in studies) < (1 if job.by_name else 2):
        wanted = f"two tasks or datasets, each with two contrasts of {FEWEST_SUBJECTS} subjects"
        return f"it needs {wanted}{left_out}"
    return None


def _methods_text(options: Options) -> str:
    sentences = [
        "Each contrast map was reduced to its least-squares loadings on each scale, in units of "
        "their deviation between subjects."
    ]
    if "shared" in options.method:
        sentences.append(
            f"Contrasts were decoded through one linear layer of {options.latent or 128} units "
            "with a softmax head for each study (Mensch et al., 2017), trained by Adam with "
            f"dropout of {options.input_dropout:g} on loadings and {options.latent_dropout:g} on "
            f"units, drawing studies in proportion to their size to the power "
            f"{options.size_power:g}."
        )
    if "factored" in options.method:
        runs = f" and the {options.unlabelled_task} runs" if options.unlabelled_task else ""
        sentences.append(
            f"Each study had a factored logistic regression (Bzdok et al., 2015) with "
            f"{options.latent or 20} units, which also had to rebuild the maps of all studies"
            f"{runs}; the labels had a weight of {options.supervision:g}."
        )
    sentences.append(
        "The baseline was a ridge classifier of each study alone. Balanced accuracy was measured "
        f"over {options.folds} folds of subjects who were left out of every study, and tested "
        f"against {options.permutations} shuffles of the held-out labels within subjects, whose "
        "variance was doubled for the dependence between folds."
    )
    if options.terms:
        sentences.append(
            "Cognitive terms were mapped after Schwartz et al. (2013), with each study's maps "
            "scaled to a root mean square of one. Forward inference was a mixed-effects GLM of "
            f"the conditions' means, at a false discovery rate of {options.alpha:g}. Reverse "
            "inference was a class-balanced linear discriminant, validated on left-out studies "
            f"by a permutation test, of whose weights the highest {options.top_share:.0%} were "
            "selected."
        )
    return " ".join(sentences)


STAGES = (
    Stage(
        name="multistudy",
        level="group",
        summary="Decoders and maps of cognitive terms, learned across tasks or datasets.",
        options=Options,
        reads=(Kind.MAPS,),
        uses=("contrast", "mask"),
        across_tasks=True,
        narrowed=from_one_side,
        runs_last=True,
        unsuited=_unsuited,
        related_tasks=lambda options: tuple(filter(None, [options.unlabelled_task])),
        other_files=lambda job: [] if job.options.atoms else learned_atoms(job),
        writes={
            "desc-multistudy_scores.tsv": "Each decoder's held-out accuracy in each study.",
            "desc-multistudy_predictions.tsv": "Each decoder's held-out prediction of each map.",
            "study-NAME_contrast-NAME_stat-weight_desc-METHOD_statmap.nii.gz": (
                "A decoder's weights for one contrast, against the study's others."
            ),
            "desc-terms_scores.tsv": "Each term's accuracy on left-out studies, and its extent.",
            "term-NAME_stat-z_desc-forward_statmap.nii.gz": "Forward inference, uncorrected.",
            "term-NAME_stat-weight_desc-reverse_statmap.nii.gz": "The term's classifier.",
            "term-NAME_desc-overlap_dseg.nii.gz": "1 for forward, 2 for reverse, 3 for both.",
        },
        citations=(
            "Mensch A, Mairal J, Bzdok D, Thirion B, Varoquaux G (2017). Learning neural "
            "representations of human cognition across many fMRI studies. Advances in Neural "
            "Information Processing Systems.",
            "Bzdok D, Eickenberg M, Grisel O, Thirion B, Varoquaux G (2015). Semi-supervised "
            "factored logistic regression for high-dimensional neuroimaging data. Advances in "
            "Neural Information Processing Systems.",
            "Schwartz Y, Thirion B, Varoquaux G (2013). Mapping paradigm ontologies to and from "
            "the brain. Advances in Neural Information Processing Systems.",
        ),
        methods_text=_methods_text,
        run=f"{__name__}.run:run",
        report=f"{__name__}.report:report",
    ),
)
