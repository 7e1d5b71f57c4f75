"""Fitting the task model to one participant's runs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import Unsuited
from bidsapp.io.bold import Bold, Run
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods.hrf import (
    GLM,
    TIMES,
    RankOneGLM,
    TaskModel,
    TrialResponses,
    canonical_hrf,
    compare_scores,
    design_matrix,
    held_out_scores,
)
from bidsapp.numerics.significance import fdr_threshold
from bidsapp.stages.hrf import Options
from bidsapp.stages.hrf.contrasts import choose_contrasts, contrast_outputs
from bidsapp.stages.job import Job

N_CURVES = 20
USUAL_PEAKS = (3.5, 8.0)
DEEPEST_USUAL_DIP = 0.6


def run(job: Job[Options]) -> Iterator[Output]:
    expressions = choose_contrasts(job)
    bold = job.bold(task_model=True)
    if all(map(_has_no_baseline, bold.runs)):
        raise Unsuited("each run is one event from start to end, with no baseline to compare it to")
    bold.refuse_low_passed("effects and z wrong")
    model = _model(job.options, bold).fit(*_arguments(bold.runs), mapper=job.mapper("Fitting"))
    yield from contrast_outputs(job, bold, model, expressions)
    yield from _hrf_outputs(job, bold, model)
    for own in bold.runs:
        design = design_matrix(
            own.events, len(own.keep), own.t_r, conditions=model.conditions_, hrf=model.subject_hrf_
        )
        timing = {"RepetitionTime": own.t_r, "CensoredVolumes": np.flatnonzero(~own.keep)}
        yield Table({**own.entities, "desc": "hrf"}, design, "design", timing)
    if job.options.score:
        yield from _score_outputs(job, bold, model)
    if job.options.trials:
        yield from _trial_outputs(job, bold)


def _has_no_baseline(run: Run) -> bool:
    """As where an events file only says that the run was rest, or a film."""
    if len(run.trials) != 1:
        return False
    (onset, duration), kept = run.trials.iloc[0][["onset", "duration"]], np.flatnonzero(run.keep)
    return onset <= (kept[0] + 1) * run.t_r and onset + duration >= (kept[-1] - 1) * run.t_r


def _model(options: Options, bold: Bold) -> TaskModel:
    t_rs = [own.t_r for own in bold.runs]
    # The runs' nuisance holds the drifts.
    shared: dict[str, Any] = {
        "separate": options.separate,
        "ar_order": options.ar_order,
        "high_pass": None,
    }
    if options.rank_one:
        return RankOneGLM(t_rs, options.basis, bold.domain, shrinkage=options.shrinkage, **shared)
    return GLM(t_rs, options.basis, **shared)


def _arguments(runs: list[Run], rows: str = "events") -> tuple[list, list, list]:
    return [r.data for r in runs], [getattr(r, rows) for r in runs], [r.nuisance for r in runs]


def _hrf_outputs(job: Job[Options], bold: Bold, model: TaskModel) -> Iterator[Output]:
    z = model.omnibus_z(mapper=job.mapper("Testing"))
    threshold = fdr_threshold(z, job.options.fdr, two_sided=False)
    responsive = z >= threshold
    tested = {
        "FalseDiscoveryRate": job.options.fdr,
        "Threshold": threshold,
        "Responsive": int(responsive.sum()),
    }
    yield Map({"stat": "z", "desc": "omnibus"}, z, bold.domain, tested)
    yield Map({"stat": "timeToPeak"}, model.time_to_peak_, bold.domain, {"Units": "s"})
    yield Map({"stat": "width"}, model.width_, bold.domain, {"Units": "s"})

    best = np.argsort(-z)[:N_CURVES]
    curves = {"time": TIMES, "canonical": canonical_hrf(TIMES)}
    if job.options.shrunk:
        curves["subject"] = model.subject_hrf_
    curves |= {f"best{rank}": curve for rank, curve in enumerate(model.hrf_curves(best), 1)}
    yield Table({"desc": "hrf"}, pd.DataFrame(curves), "curves", {"OmnibusZ": z[best]})

    if not responsive.any():
        yield Note("No location responds to the task. Check the events and the TR.", warning=True)
        return
    peak = np.median(model.time_to_peak_[responsive])
    dip = -np.median(model.hrf_curves(best[responsive[best]]), axis=0).min()
    if not USUAL_PEAKS[0] <= peak <= USUAL_PEAKS[1] or dip > DEEPEST_USUAL_DIP:
        yield Note(
            f"The HRF peaks at {peak:.1f} s and dips by {dip:.0%} of its size, where about 5 s and "
            "10% are usual. The onsets may be shifted; --hrf-basis fir shows by how much. "
            "If the HRF looks upside down in the report, so is the sign of the effects.",
            warning=True,
        )


def _score_outputs(job: Job[Options], bold: Bold, model: TaskModel) -> Iterator[Output]:
    fixed = GLM(model.t_r, separate=model.separate, ar_order=model.ar_order, high_pass=None)
    scores = {
        name: held_out_scores(candidate, *_arguments(bold.runs), mapper=job.mapper("Scoring"))
        for name, candidate in {"learned": model, "canonical": fixed}.items()
    }
    for name, values in scores.items():
        yield Map({"stat": "r", "desc": name}, values, bold.domain)
    yield Table({"desc": "hrf"}, compare_scores(**scores), "scores")


def _trial_outputs(job: Job[Options], bold: Bold) -> Iterator[Output]:
    responses = TrialResponses(
        [own.t_r for own in bold.runs],
        job.options.basis,
        voxelwise=job.options.trial_hrf == "voxel",
        mask=bold.domain,
        high_pass=None,
    ).fit(*_arguments(bold.runs, "trials"), mapper=job.mapper("Fitting without labels"))
    # A file for each run keeps the memory to that of one run.
    for own in bold.runs:
        maps = responses.set_params(t_r=own.t_r).transform(
            *_arguments([own], "trials"), mapper=job.mapper("Fitting trials")
        )
        kept = ~np.isnan(maps[:, 0])
        if not kept.all():
            yield Note(
                f"{own.source.name}: {np.sum(~kept)} trials cannot be estimated; they have no map."
            )
        if kept.any():
            entities = {**own.entities, "desc": "trials"}
            yield Map(entities | {"stat": "beta"}, maps[kept], bold.domain, {"Units": bold.units})
            onsets = own.trials["onset"] + own.source.start_time
            yield Table(entities, own.trials.assign(onset=onsets)[kept], "trials")
