"""Which features a job's runs offer, as far as can be told without opening an image."""

from pathlib import Path

from bidsapp.errors import UsageError
from bidsapp.io.recordings import find_recordings
from bidsapp.io.stimuli import may_move, stimuli_in, stimulus_paths
from bidsapp.stages.encoding import Options
from bidsapp.stages.job import Job

FEWEST_PICTURES = 5


def chosen_features(job: Job[Options]) -> set[str]:
    """The values of ``--encoding-features``, given or implied; empty if nothing is on offer."""
    options = job.options
    implied = {"columns"} if options.columns else set()
    if options.network or options.library or options.synthesize:
        implied.add("stimuli")
    if options.features or implied:
        return {*options.features, *implied}
    paths = _stimuli(job)
    found = {"stimuli"} if any(path.exists() for path in paths) else set()
    if all(map(find_recordings, job.inputs)):
        found.add("recordings")
    return found or ({"columns"} if job.by_name and not paths else set())


def unsuited(job: Job[Options]) -> str | None:
    chosen, paths = chosen_features(job), _stimuli(job)
    if "stimuli" in chosen and not paths:
        return "no stim_file in the events names an image or a film"
    if ("stimuli" in chosen or not chosen) and (lost := [p for p in paths if not p.exists()]):
        return (
            f"{len(lost)} of the {len(paths)} files in stim_file are missing, such as {lost[0]}; "
            "fetch them, or use --encoding-features columns"
        )
    if "stimuli" in chosen and len(paths) < FEWEST_PICTURES and not any(map(may_move, paths)):
        return (
            f"stim_file names {len(paths)} images, and at least {FEWEST_PICTURES} are needed to "
            "predict new ones; use --encoding-features columns, or the hrf stage"
        )
    if not chosen:
        return "there are no stimulus files and no _stim.tsv.gz recordings"
    if "recordings" in chosen and not all(map(find_recordings, job.inputs)):
        return "not every run has a _stim.tsv.gz recording"
    if "recordings" in chosen and (hollow := _recordings_without_content(job)):
        return f"{hollow[0]} is empty or has not been fetched"
    if "columns" in chosen and not any(map(len, job.trials())):
        return "there are no events, stimulus files or recordings to take features from"
    if (job.options.synthesize or job.options.library) and chosen != {"stimuli"}:
        raise UsageError(
            "New stimuli have no recordings or events columns, so --encoding-synthesize and "
            "--encoding-library need --encoding-features stimuli alone."
        )
    if job.options.library and not job.options.reconstruct:
        raise UsageError("--encoding-library is for reconstruction, which is switched off.")
    return None


def files(job: Job[Options]) -> list[Path]:
    recordings = [found for source in job.inputs for found in find_recordings(source).values()]
    folders = filter(None, [job.options.library, job.options.synthesize])
    paths = [*_stimuli(job), *(path for folder in folders for path in stimuli_in(folder))]
    paths += [path for found in recordings for path in (found.path, *found.sidecars)]
    if job.options.network and Path(job.options.network).is_dir():
        paths += sorted(Path(job.options.network).iterdir())
    return [path for path in paths if path.is_file()]


def _recordings_without_content(job: Job[Options]) -> list[Path]:
    paths = (found.path for source in job.inputs for found in find_recordings(source).values())
    return [path for path in paths if not (path.exists() and path.stat().st_size)]


def _stimuli(job: Job[Options]) -> list[Path]:
    if job.options.features and "stimuli" not in job.options.features and not job.options.network:
        return []
    pairs = zip(job.inputs, job.trials(), strict=True)
    return sorted({path for pair in pairs for path in stimulus_paths(*pair) if path})
