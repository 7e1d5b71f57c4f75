"""Whether the inputs of a group job belong in one analysis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bidsapp.engine.catalogue import Catalogue
from bidsapp.engine.provenance import OPTION_DIGESTS
from bidsapp.engine.staleness import Staleness
from bidsapp.errors import AppError, BadData, UsageError
from bidsapp.io.inputs import Input, Kind, grouped
from bidsapp.io.journal import listing
from bidsapp.io.names import to_label
from bidsapp.stages.job import Job


def checked_group(job: Job, catalogue: Catalogue, staleness: Staleness) -> Job:
    """The job, with the missing subjects named, and with a problem if its inputs do not mix."""
    present = set(job.subjects)
    if missing := [f"sub-{subject}" for subject in catalogue.subjects if subject not in present]:
        reason = f"no finished {job.kind.value} for this analysis"
        job.journal.exclude(listing(missing, len(missing)), reason)
    if gone := [f"sub-{subject}" for subject in job.subjects if subject in catalogue.results_only]:
        job.journal.note(
            f"The results of {listing(gone)} are used, though BIDS_DIR has no such subject. To "
            "leave a subject out, delete their folder in OUTPUT_DIR or give --participant-label.",
            warning=True,
        )
    staleness.name_differences(job)
    alike = grouped(
        job.inputs, lambda item: (item.entities.get("task"), item.entities.get("contrast"))
    )
    problems = [] if job.stage.across_tasks else [_repeated(job.inputs)]
    problems += [staleness.problem(job)]
    problems += [_redefined(job)] if "contrast" in job.stage.uses else []
    if problem := next(filter(None, [*problems, *map(_other_settings, alike.values())]), None):
        return replace(job, inputs=(replace(job.inputs[0], problem=problem), *job.inputs[1:]))
    return job


def _repeated(inputs: Sequence[Input]) -> AppError | None:
    for name, versions in grouped(inputs, lambda item: item.name).items():
        if len(versions) > 1:
            roots = listing(item.root for item in versions)
            return UsageError(f"{name} is in each of {roots}. Choose one with --derivatives.")
    return None


def _redefined(job: Job) -> AppError | None:
    """Here ``--contrast`` only selects maps, so another expression would be ignored."""
    asked = _expressions(job.settings.model.contrast)
    for item in job.inputs:
        name, shared = item.entities["contrast"], item.metadata.get("SharedParameters", {})
        made = _expressions(shared.get("contrast", [])).get(name)
        if made and asked.get(name) not in (None, "", made):
            return UsageError(
                f"--contrast {name}={asked[name]}: its maps were made as {made}. Give the name "
                "alone, or run the participant level with this contrast."
            )
    return None


def _expressions(contrasts: Sequence[str]) -> dict[str, str]:
    pairs = (text.partition("=") for text in contrasts)
    return {to_label(name.strip()): "".join(terms.split()) for name, _, terms in pairs}


def _other_settings(inputs: Sequence[Input]) -> AppError | None:
    shared = _shared_files(inputs)
    by_settings = grouped(inputs, lambda item: frozenset(_made_with(item, shared).items()))
    if len(by_settings) == 1:
        return None
    usual = max(by_settings, key=lambda settings: len(by_settings[settings]))
    others = sorted({f"sub-{item.subject}" for item in inputs if item not in by_settings[usual]})
    differing = sorted({name for settings in by_settings for name, _ in settings ^ usual})
    return BadData(
        f"{listing(others, len(others))}: processed with other settings than the rest "
        f"({listing(differing)}). Run the participant level again with one set of options, "
        "or select subjects with --participant-label."
    )


def _shared_files(inputs: Sequence[Input]) -> set[str]:
    """The options whose file several subjects have in common; the others are each subject's own."""
    uses = {
        (item.subject, option, digest)
        for item in inputs
        for option, digest in item.metadata.get(OPTION_DIGESTS, {}).items()
    }
    users = Counter((option, digest) for _, option, digest in uses)
    return {option for (option, _), count in users.items() if count > 1}


def _made_with(item: Input, shared_files: set[str]) -> dict[str, str]:
    """The settings that shaped one of the participant level's results."""
    if "FormatVersion" not in item.metadata:
        return {}
    settings = dict(item.metadata.get("SharedParameters", {}))
    digests = item.metadata.get(OPTION_DIGESTS, {})
    for option in ("mesh", "mask", "atlas"):
        settings[option] = digests.get(option) if option in shared_files else None
    if item.kind is Kind.MAPS:
        defined = _expressions(settings.pop("contrast", []))
        settings["contrast"] = defined.get(item.entities["contrast"]) or None
        stage = item.metadata.get("Stage")
        settings |= {
            f"{stage}_{key}": value for key, value in item.metadata.get("Parameters", {}).items()
        }
    flags = {f"--{key.replace('_', '-')}": str(value) for key, value in settings.items()}
    return flags | {"the version of bidsapp": str(item.metadata.get("AppVersion"))}
