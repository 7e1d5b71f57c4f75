"""Fit the model that the options describe, score it, and put it to the uses asked for."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited, UsageError
from bidsapp.io.bold import Bold
from bidsapp.io.journal import listing
from bidsapp.io.outputs import Arrays, Map, Note, Output, Table
from bidsapp.io.tables import read_arrays
from bidsapp.methods import alignment
from bidsapp.numerics.domain import Domain
from bidsapp.stages.job import Job
from bidsapp.stages.srm import VOXEL_METHOD_COMPONENTS, Options
from bidsapp.stages.srm.aligned import Aligned, components_frame, transfer_source
from bidsapp.stages.srm.locking import why_not_locked
from bidsapp.stages.srm.timeline import Film, Timeline, lock
from bidsapp.stages.srm.trials import Trials

SRM = {"desc": "srm"}
SAVED = ("subjects", "runs", "run_lengths", "t_r")
SHARED_WITH_NOBODY = 0.05


def run(job: Job[Options]) -> Iterator[Output]:
    _check(job)
    if job.options.align_by == "condition":
        yield from _align_by_condition(job)
    else:
        yield from _align_by_time(job)


def _check(job: Job[Options]) -> None:
    options = job.options
    conflicts = {
        "--srm-method kernel": (options.method == "kernel", ("denoise", "split", "transfer")),
        "--srm-align-by condition": (
            options.align_by == "condition",
            ("model", "split", "searchlight"),
        ),
    }
    for cause, (given, names) in conflicts.items():
        if given and (flags := [f"--srm-{name}" for name in names if getattr(options, name)]):
            raise UsageError(f"{cause} cannot be combined with {listing(flags)}.")
    if options.model and (options.method != Options.method or options.components):
        raise UsageError(
            "--srm-model fixes the space: leave out --srm-method and --srm-components."
        )
    if options.method == "semisupervised" and (
        not options.decode_task or options.align_by != "time"
    ):
        raise UsageError("--srm-method semisupervised needs --srm-decode-task, and aligns by time.")
    if options.decode_task == job.task:
        raise UsageError("--srm-decode-task must be another task than the one that aligns.")
    if options.searchlight and not job.in_template:
        raise Unsuited("searchlights need a template space, in which places are comparable")
    if options.transfer:
        transfer_source(options.transfer, job.subjects)


def _estimator(job: Job[Options], n_components: int | None) -> Any:
    options = job.options
    shared: dict[str, Any] = {"n_iter": options.iterations, "random_state": job.seed}
    reduced = {"projection": options.projection, "device": job.device, **shared}
    fixed = n_components or VOXEL_METHOD_COMPONENTS
    variations = {
        "kernel": alignment.KernelSharedResponseModel(
            n_components, width=options.kernel_width, **reduced
        ),
        "robust": alignment.RobustSharedResponseModel(fixed, threshold=options.threshold, **shared),
        "semisupervised": alignment.SemiSupervisedSharedResponseModel(
            fixed, supervision=options.supervision, **shared
        ),
    }
    plain = alignment.SharedResponseModel(
        n_components, model=options.method, folder=job.workspace.folder, **reduced
    )
    return variations.get(options.method, plain)


def _align_by_time(job: Job[Options]) -> Iterator[Output]:
    options = job.options
    if reason := why_not_locked(job):
        yield Note(f"Aligned as asked, although {reason}.", warning=True)
    saved = _read_model(job)
    bolds = job.bolds(task_model=False)
    film = lock(job, bolds, Timeline.from_arrays(saved) if saved else None)
    # A saved response has every volume.
    scored = film if saved else film.without_shared_gaps()
    if gaps := sum(film.run_lengths) - sum(scored.run_lengths):
        yield Note(f"Matching skips the {gaps} volumes that are censored in most subjects.")
    if reason := alignment.too_short(scored.run_lengths, options.window):
        raise Unsuited(reason)
    if saved:
        model = alignment.SharedResponseModel.from_arrays(saved)
        model.set_params(device=job.device, folder=job.workspace.folder)
    else:
        model = _estimator(job, options.components)
    aligned = Aligned(job, model, {subject: bolds[subject] for subject in film.by_subject})
    common = _common(job, task_model=False)
    trials = _decoded_trials(aligned)
    labelled: dict[str, Any] = (
        {"labelled": _labelled(aligned, trials)} if options.method == "semisupervised" else {}
    )

    scoring: dict[str, Any] = {"run_lengths": scored.run_lengths, "window": options.window}
    scoring["mapper"] = job.mapper("Matching segments")
    score = alignment.score_added if saved else alignment.score_alignment
    scores = score(model, scored.series, **scoring, **labelled)
    anatomy = alignment.score_anatomy(scored.on(common).series, **scoring) if common else np.nan
    scores = scores.assign(anatomy_accuracy=anatomy)
    yield from _matching_scores(job, film, scores, saved)

    fit = model.add_subjects if saved else model.fit
    fit(film.series, mapper=job.mapper("Fitting"), **labelled)
    known = saved or {"subjects": np.array(list(film.by_subject)), **film.timeline.to_arrays()}
    rows = pd.DataFrame({"run": np.repeat(list(film.timeline.lengths), film.run_lengths)})
    rows["volume"] = rows.groupby("run").cumcount()
    yield from _model_outputs(aligned, rows, {name: known[name] for name in SAVED})
    yield from _uses(aligned)
    if trials:
        yield _decoding_scores(aligned, trials, _domain(common), film)
    if options.split:
        yield from aligned.split_runs(film)
    if job.target:
        yield _group_scores(job, film)
    if options.searchlight:
        yield _searchlight(job, scored.on(common or job.bolds(task_model=False, common=True)))


def _align_by_condition(job: Job[Options]) -> Iterator[Output]:
    bolds = job.bolds(task_model=True)
    if single := [
        f"sub-{s}" for s, bold in bolds.items() if sum(len(r.trials) > 0 for r in bold.runs) < 2
    ]:
        raise BadData(
            f"Aligning by condition is tested on other runs, but {listing(single)} has one."
        )
    trials, common = Trials.estimate(job, bolds), _domain(_common(job, task_model=True))
    model = _estimator(job, job.options.components or len(job.conditions()))
    mapper = job.mapper("Aligning conditions")
    predictions = alignment.predict_by_condition(
        model, trials.samples, trials.labels, trials.runs, mapper=mapper
    )
    yield Table({"desc": "srmConditions"}, trials.scores(predictions, common), "scores")
    samples, conditions = alignment.match_conditions(trials.samples, trials.labels)
    aligned = Aligned(job, model.fit(samples, mapper=mapper), bolds)
    yield from _model_outputs(aligned, pd.DataFrame({"condition": conditions}), {})
    yield from _uses(aligned)
    if decoded := _decoded_trials(aligned):
        yield _decoding_scores(aligned, decoded, common, None)


def _read_model(job: Job[Options]) -> dict[str, np.ndarray]:
    if not (path := job.options.model):
        return {}
    arrays = read_arrays(path)
    if not {*SAVED, *alignment.Space._fields} <= arrays.keys():
        raise BadData(f"{path} is no model that the srm stage aligned by time and saved.")
    return arrays


def _common(job: Job[Options], task_model: bool) -> dict[str, Bold] | None:
    """The runs on the locations of all subjects. Alignment itself does not need any."""
    if len(job.subjects) < 2:
        return None
    try:
        return job.bolds(task_model=task_model, common=True)
    except BadData as reason:
        job.journal.note(f"There is no anatomical baseline: {str(reason).rstrip('.')}.")
        return None


def _domain(bolds: Mapping[str, Bold] | None) -> Domain | None:
    return next(iter(bolds.values())).domain if bolds else None


def _matching_scores(
    job: Job[Options], film: Film, scores: pd.DataFrame, saved: Mapping[str, np.ndarray]
) -> Iterator[Output]:
    scores.insert(0, "participant_id", [f"sub-{subject}" for subject in film.by_subject])
    yield Table(SRM, scores, "scores", {"WindowVolumes": job.options.window})
    if saved and (again := [f"sub-{s}" for s in film.by_subject if s in saved["subjects"]]):
        text = "If they are the same people, their scores are too high."
        yield Note(f"The saved model was fitted on {listing(again)}. {text}", warning=True)
    if len(poor := scores["participant_id"][scores["p_value"] > SHARED_WITH_NOBODY]):
        yield Note(
            f"Segments match no better than chance for {listing(poor)}. Check that the stimulus "
            "started at the same volume.",
            warning=True,
        )


def _model_outputs(
    aligned: Aligned, rows: pd.DataFrame, timeline: Mapping[str, np.ndarray]
) -> Iterator[Output]:
    model = aligned.model
    metadata = {
        "Components": model.n_components_,
        "Projection": "orthonormal" if model.penalty_ is None else "ridge",
        "RidgePenalty": None if model.penalty_ is None else f"{model.penalty_:g}",
        "Objective": getattr(model, "objective_", np.empty(0)).tolist(),
    }
    yield Table(SRM, rows.join(components_frame(model.shared_response_)), "response", metadata)
    if curve := getattr(model, "component_curve_", None):
        yield Table(SRM, curve.to_frame(), "curve", {"WindowVolumes": curve.window})
    if isinstance(model, alignment.MappedSpace):
        yield Arrays(SRM, {**model.to_arrays(subjects=False), **timeline}, metadata=metadata)
        yield from aligned.subject_maps()


def _uses(aligned: Aligned) -> Iterator[Output]:
    job, options = aligned.job, aligned.job.options
    if options.denoise or job.task in options.project_task:
        yield from aligned.projected_runs(aligned.bolds, table=job.task in options.project_task)
    for task in dict.fromkeys(options.project_task).keys() - {job.task}:
        yield from aligned.projected_runs(aligned.related(task, task_model=False), table=True)
    if options.transfer:
        yield from aligned.transferred_maps()


def _decoded_trials(aligned: Aligned) -> Trials | None:
    task = aligned.job.options.decode_task
    return Trials.estimate(aligned.job, aligned.related(task, task_model=True)) if task else None


def _labelled(aligned: Aligned, trials: Trials | None) -> list[Any]:
    """For each of the model's subjects, their samples on its locations, and labels; or None."""
    assert trials is not None
    samples = trials.on([aligned.bolds[subject].domain for subject in trials.bolds])
    pairs = dict(zip(trials.bolds, zip(samples, trials.labels, strict=True), strict=True))
    return [pairs.get(subject) for subject in aligned.bolds]


def _decoding_scores(
    aligned: Aligned, trials: Trials, common: Domain | None, film: Film | None
) -> Table:
    job, model, labelled = aligned.job, aligned.model, _labelled(aligned, trials)
    mapper = job.mapper("Classifying trials")
    if film and isinstance(model, alignment.SemiSupervisedSharedResponseModel):
        predictions = alignment.predict_semi_supervised(model, film.series, labelled, mapper=mapper)
    else:
        positions = [aligned.position(subject) for subject in trials.bolds]
        projected = model.transform([labelled[at][0] for at in positions], positions, mapper=mapper)
        predictions = alignment.predict_between_subjects(projected, trials.labels, mapper=mapper)
    metadata = {"DecodedTask": job.options.decode_task}
    return Table({"desc": "srmDecoding"}, trials.scores(predictions, common), "scores", metadata)


def _group_scores(job: Job[Options], film: Film) -> Output:
    target = job.participants(list(film.by_subject))[job.target]
    sizes = target.value_counts()
    if len(sizes) < 2 or sizes.min() < alignment.SMALLEST_GROUP:
        return Note(
            f"Groups were not classified: {job.target} does not split the subjects into groups "
            f"of {alignment.SMALLEST_GROUP} or more."
        )
    if job.settings.model.covariates:
        job.journal.note("The classification of groups does not adjust for --covariates.", True)
    result = alignment.classify_groups(
        [film.by_subject[subject] for subject in target.index],
        target.to_numpy(),
        n_shared=job.options.shared_components,
        device=job.device,
        random_state=job.seed,
        mapper=job.mapper("Classifying groups"),
    )
    frame = pd.DataFrame({"participant_id": "sub-" + target.index, "group": target.to_numpy()})
    metadata = {
        "Target": job.target,
        "BalancedAccuracy": result.balanced_accuracy,
        "Chance": result.chance,
        "PValue": result.p_value,
    }
    return Table(
        {"desc": "srmGroups"}, frame.assign(predicted=result.predicted), "scores", metadata
    )


def _searchlight(job: Job[Options], film: Film) -> Map:
    options, domain = job.options, film.series[0].domain
    model = alignment.SearchlightSharedResponse(
        domain,
        options.searchlight_components,
        radius=options.searchlight_radius,
        n_iter=options.iterations,
        window=options.window,
        random_state=job.seed,
    ).fit(film.series, run_lengths=film.run_lengths, mapper=job.mapper("Searchlights"))
    entities = {"stat": "accuracy", "desc": "srmSearchlight"}
    return Map(entities, model.accuracy_, domain, {"Chance": model.chance_})
