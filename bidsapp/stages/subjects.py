"""The subjects' maps from which a group stage predicts something."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited
from bidsapp.io.journal import listing
from bidsapp.numerics.domain import Domain
from bidsapp.stages.job import Job


@dataclass(frozen=True, eq=False)
class Traits:
    """One map of each subject, with their ``--target`` and ``--covariates``."""

    domain: Domain
    X: np.ndarray
    target: pd.Series
    covariates: pd.DataFrame
    names: list[str]
    """The contrast, or the two that were subtracted."""

    @property
    def subjects(self) -> list[str]:
        return self.target.index.tolist()

    @property
    def adjusted(self) -> str:
        """The end of a sentence."""
        return f", adjusted for {listing(self.covariates.columns)}" if self.covariates.size else ""

    @property
    def metadata(self) -> dict[str, Any]:
        covariates = self.covariates.columns.tolist()
        return {"Conditions": self.names, "Covariates": covariates, "Subjects": self.subjects}

    def only(self, keep: np.ndarray) -> "Traits":
        return Traits(
            self.domain, self.X[keep], self.target[keep], self.covariates[keep], self.names
        )

    def require(self, least: int) -> int:
        """The number of subjects, if it is enough."""
        return _enough(self.subjects, least, f"a map and a value of {self.target.name}")


def read_traits(job: Job[Any], names: list[str], least: int) -> Traits:
    """One contrast, or the difference of two, for at least ``least`` subjects with all values."""
    table = job.participants()
    maps = job.of_subjects(table.index).maps(*names)
    table = table.loc[maps.subjects]
    X = maps.values[names[0]] - maps.values[names[1]] if names[1:] else maps.values[names[0]]
    traits = Traits(maps.domain, X, table.iloc[:, 0], table.iloc[:, 1:], names)
    traits.require(least)
    if traits.target.nunique() < 2:
        raise BadData(f"--target {job.target} is the same for every subject.")
    _require_variation([X], " − ".join(names))
    return traits


def read_contrasts(
    job: Job[Any], names: list[str], least: int
) -> tuple[Domain, np.ndarray, list[str]]:
    """The maps of each contrast in turn, and the ``least`` or more subjects who have them all."""
    maps = job.maps(*names)
    _enough(maps.subjects, least, f"maps of {listing(names)}")
    blocks = [maps.values[name] for name in names]
    _require_variation(blocks, listing(names))
    if all(np.array_equal(block, blocks[0]) for block in blocks[1:]):
        raise BadData(
            f"Each subject has the same map for {listing(names)}, so nothing tells them apart. "
            "Check that the files are not copies of each other."
        )
    if job.settings.model.covariates:
        job.journal.note("--covariates play no part: each subject is compared with themselves.")
    return maps.domain, np.concatenate(blocks), maps.subjects


def _enough(subjects: Sequence[str], least: int, what: str) -> int:
    if len(subjects) < least:
        raise Unsuited(f"it needs {least} subjects with {what}; there are {len(subjects)}")
    return len(subjects)


def _require_variation(blocks: list[np.ndarray], what: str) -> None:
    if not any(np.ptp(block, axis=0).any() for block in blocks):
        raise BadData(
            f"All {len(blocks[0])} subjects have identical maps of {what}. Check that the files "
            "are not copies of each other, and that any --mask covers more than background."
        )
