"""The maps and the labels that the options ask about, and those of the group level."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited, UsageError
from bidsapp.io.journal import listing
from bidsapp.io.names import to_label
from bidsapp.numerics.domain import Domain
from bidsapp.stages.decoding import MIN_SUBJECTS, MIN_SUBJECTS_FOR_TARGET, Options
from bidsapp.stages.job import Job

MOST_CLASSES = 100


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
    maps = job.maps(*names)
    count = _enough(maps.subjects, MIN_SUBJECTS, f"maps of {listing(names)}")
    if job.settings.model.covariates:
        job.journal.note("--covariates play no part: each subject has a map of every contrast.")
    ids = np.tile([f"sub-{subject}" for subject in maps.subjects], len(names))
    return Samples(
        maps.domain,
        np.concatenate([maps.values[name] for name in names]),
        pd.DataFrame({"participant_id": ids, "label": np.repeat(names, count)}),
        "contrast",
        f"{listing(names)} from the maps of {count} subjects",
        "Whole subjects were left out, and labels were shuffled within subjects.",
        {"Conditions": names, "Subjects": maps.subjects},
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
    columns = job.participants()
    maps = job.of_subjects(columns.index).maps(*names)
    columns = columns.loc[maps.subjects]
    labels = as_labels(columns.iloc[:, 0])
    if labels.nunique() < 2:
        raise BadData(f"--target {target} is the same for every subject.")
    if not pd.api.types.is_numeric_dtype(labels):
        alone = ~labels.duplicated(keep=False)
        for subject in labels.index[alone]:
            job.journal.exclude(f"sub-{subject}", f"nobody else has {target} {labels[subject]}")
        labels, columns = labels[~alone], columns[~alone]
        check_class_count(labels.nunique())
    subjects, covariates = labels.index.tolist(), columns.iloc[:, 1:]
    count = _enough(subjects, MIN_SUBJECTS_FOR_TARGET, f"a map and a value of {target}")
    X = maps.values[names[0]] - (maps.values[names[1]] if names[1:] else 0)
    adjusted = f", adjusted for {listing(covariates.columns)}" if covariates.size else ""
    return Samples(
        maps.domain,
        X[[maps.subjects.index(subject) for subject in subjects]],
        pd.DataFrame({"participant_id": "sub-" + labels.index, "label": labels.to_numpy()}),
        target,
        f"{target} from {' − '.join(names)} in {count} subjects{adjusted}",
        "Balanced sets of subjects were left out, and labels were shuffled within these sets.",
        {"Conditions": names, "Covariates": covariates.columns.tolist(), "Subjects": subjects},
        {"covariates": pd.get_dummies(covariates).to_numpy(float)} if covariates.size else {},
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


def _enough(subjects: list[str], least: int, what: str) -> int:
    if len(subjects) < least:
        raise Unsuited(f"it needs {least} subjects with {what}; there are {len(subjects)}")
    return len(subjects)
