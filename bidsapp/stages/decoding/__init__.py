"""Predicting conditions or traits from response maps, scored on held-out runs or subjects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Kind
from bidsapp.numerics.ranges import Interval
from bidsapp.options import option
from bidsapp.stages.declaration import Stage

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

MIN_SUBJECTS = 4
MIN_SUBJECTS_FOR_TARGET = 8
METHODS = {
    "frem": "an ensemble of ridge models on clustered, screened locations (FReM; Hoyos-Idrobo et "
    "al., 2018)",
    "ridge": "ridge regression on screened locations",
    "logistic": "ℓ2-penalised logistic regression on screened locations",
    "svm": "a linear support vector machine on screened locations",
    "tv-l1": "a linear model with the TV-ℓ1 penalty (Gramfort et al., 2013)",
    "graph-net": "a linear model with the graph-net penalty (Grosenick et al., 2013)",
    "sparse-variation": "a linear model with the sparse-variation penalty (Eickenberg et al., "
    "2015)",
}


@dataclass(frozen=True)
class Options:
    method: str = option(
        "frem",
        "The decoder. The last three give sparse, coherent weight maps, and take longer.",
        tuple(METHODS),
    )
    conditions: tuple[str, ...] = option(
        (),
        "The trial types or contrasts to tell apart. Default: all. With `--target`, one "
        "contrast, or two to subtract; default: the first.",
        metavar="NAME",
    )
    trial_target: str | None = option(
        None,
        "At the participant level, an events column to predict in place of the condition.",
        metavar="COLUMN",
    )
    unit: str = option(
        "auto",
        "What gets a response map: each trial, or each block of successive trials with one "
        "label. `auto` takes blocks where the trials come in blocks.",
        ("auto", "trial", "block"),
    )
    centre_runs: bool = option(
        False,
        "Subtract each run's mean map from its maps, held-out runs included. It helps where all "
        "runs have like shares of the labels.",
    )
    max_folds: int = option(
        20, "With more runs or subjects than this, several are left out at a time.", Interval(2)
    )
    permutations: int = option(
        999, "How many shuffles of the labels give the p-value; 0 gives none.", Interval(0, 10_000)
    )
    refit: bool = option(
        False,
        "Repeat the chosen decoder itself for each shuffle, which takes that many times longer. "
        "Otherwise the test uses quick ridge decoders.",
    )
    stability: bool = option(
        False, "Also map how often randomized clustered sparsity selects each location."
    )


def _participant_unsuited(job: Job[Options]) -> str | None:
    if len(job.conditions()) < (1 if job.options.trial_target else 2):
        return "it needs events of two conditions, or a --decoding-trial-target to predict"
    return None


def _group_unsuited(job: Job[Options]) -> str | None:
    if len(job.subjects) < (least := MIN_SUBJECTS_FOR_TARGET if job.target else MIN_SUBJECTS):
        return f"it needs {least} subjects"
    if job.target is None and len(job.map_contrasts()) < 2:
        return "it needs two contrasts to tell apart, or a --target to predict"
    return None


def _methods_text(options: Options) -> str:
    text = (
        f"Standardised maps were decoded by {METHODS[options.method]}. Scaling, screening and "
        "the choice of the penalty used only the training samples of each outer fold."
    )
    if options.method == "frem":
        text += " So did the choice among ensembles with more or fewer clusters."
    if options.permutations:
        tested = "this decoder" if options.refit else "the better of two ridge decoders"
        text += (
            f" The p-value compares the cross-validated score of {tested} with those of "
            f"{options.permutations} permutations, for each of which the whole "
            "cross-validation was repeated."
        )
    if options.stability:
        text += " Locations were ranked by randomized clustered sparsity (Varoquaux et al., 2012)."
    return text


_PARTICIPANT = Stage(
    name="decoding",
    level="participant",
    summary="How well the response to a trial or block tells its condition, in held-out runs.",
    options=Options,
    reads=(Kind.BOLD,),
    uses=("events", "mask"),
    unsuited=_participant_unsuited,
    writes={
        "desc-decoding_scores.tsv": "A row per outer fold: `balanced_accuracy`, or for a "
        "continuous target `correlation` and `r2`.",
        "desc-decoding_summary.tsv": "The score over all folds, its chance level and the p-value.",
        "desc-decoding_predictions.tsv": "Each sample's label and held-out prediction.",
        "desc-decoding_confusion.tsv": "For classes, counts of true (rows) against predicted.",
        "desc-decoding_permutations.tsv": "The score of each shuffle of the labels.",
        "contrast-NAME_stat-weight_desc-decoding_statmap.nii.gz": "The weights of a decoder "
        "fitted to all samples, per standard deviation of each location.",
        "stat-frequency_desc-decoding_statmap.nii.gz": "With `--decoding-stability`, how often "
        "each location is selected.",
    },
    citations=(
        "Hoyos-Idrobo A, Varoquaux G, Schwartz Y, Thirion B (2018). FReM: scalable and stable "
        "decoding with fast regularized ensemble of models. NeuroImage.",
        "Hoyos-Idrobo A, Varoquaux G, Kahn J, Thirion B (2019). Recursive nearest agglomeration "
        "(ReNA): fast clustering for approximation of structured signals. IEEE TPAMI.",
        "Mumford JA, Turner BO, Ashby FG, Poldrack RA (2012). Deconvolving BOLD activation in "
        "event-related designs for multivoxel pattern classification analyses. NeuroImage.",
        "Gramfort A, Thirion B, Varoquaux G (2013). Identifying predictive regions from fMRI with "
        "TV-L1 prior. Pattern Recognition in Neuroimaging.",
        "Grosenick L, Klingenberg B, Katovich K, Knutson B, Taylor JE (2013). Interpretable "
        "whole-brain prediction analysis with GraphNet. NeuroImage.",
        "Eickenberg M, Dohmatob E, Thirion B, Varoquaux G (2015). Grouping total variation and "
        "sparsity: statistical learning with segmenting penalties. MICCAI.",
        "Varoquaux G, Gramfort A, Thirion B (2012). Small-sample brain mapping: sparse recovery "
        "on spatially correlated designs with randomization and clustering. ICML.",
    ),
    methods_text=_methods_text,
    run=f"{__name__}.run:run_participant",
    report=f"{__name__}.report:report",
)

STAGES = (
    _PARTICIPANT,
    replace(
        _PARTICIPANT,
        level="group",
        summary="How well a map tells its contrast, or a target, in held-out subjects.",
        reads=(Kind.MAPS,),
        uses=("contrast", "target", "mask"),
        unsuited=_group_unsuited,
        run=f"{__name__}.run:run_group",
    ),
)
