"""The maps and the labels that the options ask about, and those of the group level."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import Unsuited, UsageError
from bidsapp.io.journal import listing
from bidsapp.io.names import to_label
from bidsapp.numerics.domain import Domain
from bidsapp.stages.decoding import MIN_SUBJECTS, MIN_SUBJECTS_FOR_TARGET, Options
from bidsapp.stages.job import Job
from bidsapp.stages.subjects import read_contrasts, read_traits

MOST_CLASSES = 100
SHUFFLED = "Balanced sets of subjects were left out, and labels were shuffled within these sets."
FLIPPED = (
    "Balanced sets of subjects were left out, and covariates were regressed out with each subject "
    "weighted by the inverse of their noise. Each permutation kept the labels with the covariates, "
    "and flipped the signs of what these left of the maps (Winkler et al., 2014)."
)


@dataclass(frozen=True, eq=False)
class Samples:
    domain: Domain
    X: np.ndarray
    table: pd.DataFrame
    """A row per map: first its run or subject, and among the rest its ``label``."""
    target: str
    question: str
    validation: str
    """What is left out and what is shuffled, as a sentence."""
    metadata: dict[str, Any]
    splitting: dict[str, Any] = field(default_factory=dict)
    """Further arguments of ``cross_decode``."""

    @property
    def y(self) -> np.ndarray:
        return self.table["label"].to_numpy(str if self.has_classes else float)

    @property
    def has_classes(self) -> bool:
        return not pd.api.types.is_numeric_dtype(self.table["label"])

    @property
    def groups(self) -> np.ndarray:
        return pd.factorize(self.table.iloc[:, 0])[0]


def contrast_samples(job: Job[Options]) -> Samples:
    """Every subject's map of each contrast."""
    names = chosen_conditions(job, job.map_contrasts())
    if len(names) < 2:
        raise UsageError("--decoding-conditions needs two different names, unless with --target.")
    check_class_count(len(names))
    domain, X, subjects = read_contrasts(job, names, MIN_SUBJECTS)
    count = len(subjects)
    ids = np.tile([f"sub-{subject}" for subject in subjects], len(names))
    return Samples(
        domain,
        X,
        pd.DataFrame({"participant_id": ids, "label": np.repeat(names, count)}),
        "contrast",
        f"{listing(names)} from the maps of {count} subjects",
        "Whole subjects were left out, and labels were shuffled within subjects.",
        {"Conditions": names, "Subjects": subjects},
    )


def trait_samples(job: Job[Options]) -> Samples:
    """One map of every subject, and a column of participants.tsv."""
    names, target = chosen_conditions(job, job.map_contrasts()), str(job.target)
    if job.options.conditions and len(names) > 2:
        raise UsageError("With --target, --decoding-conditions takes one name, or two to subtract.")
    if not job.options.conditions and names[1:]:
        job.journal.note(
            f"Took {names[0]} out of {listing(names)}; --decoding-conditions chooses another."
        )
        names = names[:1]
    traits = read_traits(job, names, MIN_SUBJECTS_FOR_TARGET)
    labels = as_labels(traits.target)
    if not pd.api.types.is_numeric_dtype(labels):
        alone = ~labels.duplicated(keep=False).to_numpy()
        for subject in labels.index[alone]:
            job.journal.exclude(f"sub-{subject}", f"nobody else has {target} {labels[subject]}")
        labels, traits = labels[~alone], traits.only(~alone)
        check_class_count(labels.nunique())
    count, covariates = traits.require(MIN_SUBJECTS_FOR_TARGET), traits.covariates
    adjusted = (covariates.nunique() > 1).any()
    return Samples(
        traits.domain,
        traits.X,
        pd.DataFrame({"participant_id": "sub-" + labels.index, "label": labels.to_numpy()}),
        target,
        f"{target} from {' − '.join(names)} in {count} subjects{traits.adjusted}",
        FLIPPED if adjusted else SHUFFLED,
        traits.metadata,
        {"covariates": pd.get_dummies(covariates).to_numpy(float)} if adjusted else {},
    )


def chosen_conditions(job: Job[Options], known: list[str]) -> list[str]:
    """The names in ``--decoding-conditions``, or else all."""
    by_label, asked = {to_label(name): name for name in known}, job.options.conditions
    if unknown := [name for name in asked if to_label(name) not in by_label]:
        raise Unsuited(
            f"--decoding-conditions names {listing(unknown)}; there are {listing(known)}"
        )
    return list(dict.fromkeys(by_label[to_label(name)] for name in asked)) or known


def as_labels(column: pd.Series) -> pd.Series:
    """Numbers stay numbers, unless there are only two: those, like text, name classes."""
    if pd.api.types.is_numeric_dtype(column) and column.nunique() <= 2:
        return column.map("{:.15g}".format, na_action="ignore").astype(object)
    return column


def check_class_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise Unsuited(
            f"it tells up to {MOST_CLASSES} classes apart, and there are {count}: choose some "
            "with --decoding-conditions"
        )
    if count < 2:
        raise Unsuited("it needs two classes that each occur both in training and in test samples")
