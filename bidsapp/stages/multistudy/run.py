"""Decode each study's contrasts, with and without the other studies."""

from collections.abc import Iterator

from bidsapp.errors import UsageError
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods import multistudy
from bidsapp.methods.multistudy.base import StudyDecoder
from bidsapp.stages.job import Job
from bidsapp.stages.multistudy import Options
from bidsapp.stages.multistudy.collection import Collection, collect
from bidsapp.stages.multistudy.sources import find_studies
from bidsapp.stages.multistudy.term_table import read_terms
from bidsapp.stages.multistudy.terms import infer_terms


def run(job: Job[Options]) -> Iterator[Output]:
    options, studies = job.options, find_studies(job)
    if options.unlabelled_task and "factored" not in options.method:
        raise UsageError("--multistudy-unlabelled-task needs --multistudy-method factored.")
    terms = read_terms(options.terms, studies, job.journal) if options.terms else {}
    decodable = [study.name for study in studies if len(study.contrasts) > 1]
    for study in studies:
        if study.name not in decodable:
            job.journal.exclude(f"{study.name} from decoding", "it has only one contrast")
    used = {*decodable, *(study for study, _ in terms)}
    maps = collect(job, [study for study in studies if study.name in used])
    if decodable:
        yield from _decode(job, maps, decodable)
    if len(decodable) == 1:
        yield Note(f"{decodable[0]} has no other study to learn from.", warning=True)
    if terms:
        yield from infer_terms(job, maps, terms)


def _decoders(job: Job[Options]) -> dict[str, StudyDecoder]:
    options = job.options
    decoders = {
        "shared": multistudy.MultiStudyClassifier(
            input_dropout=options.input_dropout,
            latent_dropout=options.latent_dropout,
            size_power=options.size_power,
            random_state=job.seed,
        ),
        "factored": multistudy.FactoredLogisticClassifier(supervision=options.supervision),
    }
    units = {"n_latent": options.latent} if options.latent else {}
    chosen = {name: decoders[name].set_params(**units) for name in options.method}
    return {"single": multistudy.SingleStudyClassifier()} | chosen


def _decode(job: Job[Options], maps: Collection, studies: list[str]) -> Iterator[Output]:
    samples = maps.samples[maps.samples["study"].isin(studies)]
    comparison = multistudy.compare_decoders(
        _decoders(job),
        maps.X[samples.index],
        *(samples[column].to_numpy(str) for column in ("contrast", "study", "subject")),
        unlabelled=maps.unlabelled,
        n_folds=job.options.folds,
        n_permutations=job.options.permutations,
        random_state=job.seed,
        mapper=job.mapper("Fitting decoders"),
    )
    yield Table({"desc": "multistudy"}, comparison.scores, "scores")
    predictions = samples[["study", "subject", "contrast"]].assign(
        fold=comparison.folds + 1, **comparison.predictions
    )
    yield Table({"desc": "multistudy"}, predictions, "predictions")
    for method in dict.fromkeys(job.options.method):
        decoder = comparison.decoders[method]
        for study in studies:
            weights = maps.loadings.voxel_weights(decoder.coef_[study])
            classes = zip(decoder.study_classes_[study], decoder.intercept_[study], strict=True)
            for (contrast, intercept), values in zip(classes, weights, strict=True):
                entities = {"study": study, "contrast": contrast, "stat": "weight", "desc": method}
                metadata = {"Units": "log odds per unit of effect", "Intercept": intercept}
                yield Map(entities, values, maps.domain, metadata)
