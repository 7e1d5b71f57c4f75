"""Which contrasts a job computes, and the files of each."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from bidsapp.errors import BadData, Unsuited, UsageError
from bidsapp.io.bold import Bold
from bidsapp.io.events import read_events
from bidsapp.io.inputs import Input
from bidsapp.io.names import natural_key, to_labels
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods.hrf import NOT_ESTIMABLE, Contrast, TaskModel, contrast_weights
from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.peaks import cluster_table
from bidsapp.numerics.significance import fdr_threshold
from bidsapp.stages.hrf import Options
from bidsapp.stages.job import Job

CONTRASTS_AT_ONCE = 16


def choose_contrasts(job: Job[Options]) -> dict[str, str]:
    """Expressions by name, checked before any image is read.

    One that fits only other tasks or subjects is left out; one that fits none is a mistake.
    """
    conditions = sorted(_conditions(job, job.inputs), key=natural_key)
    if not (given := job.contrast_expressions()):
        return {name: name for name in to_labels(conditions)}
    chosen = {}
    for name, expression in given.items():
        try:
            contrast_weights(expression, conditions)
            chosen[name] = expression
        except ValueError as error:
            _require_fit_elsewhere(job, name, expression, conditions)
            job.journal.note(f"The contrast {name} is left out. {error}", warning=True)
    if not chosen:
        raise Unsuited("no --contrast fits the conditions of these runs")
    return chosen


def _conditions(job: Job[Options], inputs: tuple[Input, ...]) -> set[str]:
    tables = (read_events(source, job.settings.events).regressors() for source in inputs)
    return {name for table in tables for name in table["trial_type"]}


def _require_fit_elsewhere(job: Job[Options], name: str, expression: str, own: list[str]) -> None:
    known = set(own)
    for source in job.every_run:
        # The job that reads a faulty file reports it.
        with suppress(BadData, UsageError, ValueError):
            known |= _conditions(job, (source,))
            contrast_weights(expression, sorted(known))
            return
    try:
        contrast_weights(expression, sorted(known, key=natural_key))
    except ValueError as error:
        raise UsageError(f"--contrast {name}: {error}") from None


def contrast_outputs(
    job: Job[Options], bold: Bold, model: TaskModel, expressions: dict[str, str]
) -> Iterator[Output]:
    names = []
    for name, expression in expressions.items():
        if _is_estimable(model, expression):
            names.append(name)
        else:
            yield Note(f"The contrast {name} is left out: {NOT_ESTIMABLE}.", warning=True)
    if not names:
        raise BadData(f"No contrast can be estimated: {NOT_ESTIMABLE}.")
    for batch in (names[rows] for rows in chunks(len(names), CONTRASTS_AT_ONCE)):
        found = model.contrasts([expressions[n] for n in batch], mapper=job.mapper("Testing"))
        for name, contrast in zip(batch, found, strict=True):
            described = {
                "ContrastName": name,
                "Contrast": expressions[name],
                "Conditions": model.conditions_,
                "Weights": contrast.weights,
            }
            yield from _files(name, contrast, described, bold, job.options.fdr)


def _is_estimable(model: TaskModel, expression: str) -> bool:
    try:
        return model.is_estimable(expression)
    except ValueError:
        # The events had the condition, but only in an excluded run or past the end of one.
        return False


def _files(
    name: str, contrast: Contrast, described: dict, bold: Bold, rate: float
) -> Iterator[Output]:
    domain, entities = bold.domain, {"contrast": name}
    described = described | {"Test": "t" if contrast.two_sided else "F"}
    if contrast.two_sided:
        for stat, values, units in (
            ("effect", contrast.effect, bold.units),
            ("variance", contrast.variance, f"({bold.units})²"),
        ):
            yield Map(entities | {"stat": stat}, values, domain, described | {"Units": units})
    yield Map(entities | {"stat": "z"}, contrast.z, domain, described)

    threshold = fdr_threshold(contrast.z, rate, contrast.two_sided)
    passes = (np.abs(contrast.z) if contrast.two_sided else contrast.z) >= threshold
    kept = np.where(passes, contrast.z, 0)
    described |= {"FalseDiscoveryRate": rate, "Threshold": threshold}
    yield Map(entities | {"stat": "z", "desc": "fdr"}, kept, domain, described)
    if domain.has_geometry:
        table = cluster_table(kept, domain, 0)
        yield Table(entities | {"desc": "fdr"}, table, "clusters", described)
