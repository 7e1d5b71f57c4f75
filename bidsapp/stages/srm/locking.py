"""Whether subjects had the same stimulus at the same times, as far as metadata can tell."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Input
from bidsapp.io.names import comparable, format_entities

if TYPE_CHECKING:
    import pandas as pd

    from bidsapp.stages.job import Job

# "rest" as a word or its start, so that neither "Forrest" nor "restaurant" is rest.
_REST = re.compile(
    r"(?i:resting|reststate|rsfmri|eyes.?(open|closed)|sleep|^rs\d*$|^fixation$|rest(e[oc]|pre|post))"
    r"|((?<![A-Za-z])(?i:rest)|Rest|(?<=pre)rest|(?<=post)rest)(?![a-z])"
)
ONSET_TOLERANCE = 0.25
"""In repetition times."""


def run_names(inputs: Sequence[Input]) -> list[str]:
    """For each input, the name by which it is paired with the other subjects' runs.

    An entity counts only if it tells some subject's runs apart: sites may name sessions freely.
    """
    entities = [{"run": "1", **comparable(item.entities)} for item in inputs]
    telling = {"run"}
    for subject in {item.subject for item in inputs}:
        own = [each for each in entities if each["sub"] == subject]
        telling |= {key for each in own for key in each if each[key] != own[0].get(key)}
    return [format_entities({key: each[key] for key in telling & each.keys()}) for each in entities]


def why_not_locked(job: Job) -> str | None:
    """Why the task does not look time-locked, if so."""
    if any(_REST.search(str(name)) for name in (job.task, job.inputs[0].metadata.get("TaskName"))):
        return "rest is not time-locked between subjects"
    first: dict[str, tuple[Input, pd.DataFrame]] = {}
    for item, name, trials in zip(job.inputs, run_names(job.inputs), job.trials(), strict=True):
        other, expected = first.setdefault(name, (item, trials))
        if not _same_events(trials, expected, ONSET_TOLERANCE * (item.t_r or 1)):
            return (
                f"the events of sub-{other.subject} and sub-{item.subject} differ in {name}, so "
                "they are not time-locked (see --srm-align-by condition)"
            )
    return None


def _same_events(first: pd.DataFrame, second: pd.DataFrame, tolerance: float) -> bool:
    if len(first) != len(second):
        return False
    ours, theirs = (each.sort_values(["trial_type", "onset"]) for each in (first, second))
    delays = abs(ours["onset"].to_numpy() - theirs["onset"].to_numpy())
    return list(ours["trial_type"]) == list(theirs["trial_type"]) and all(delays <= tolerance)
