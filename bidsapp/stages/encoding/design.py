"""The samples of a job: a response for each trial, or for each volume, with its features."""

from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import Unsuited, UsageError
from bidsapp.io.bold import Run
from bidsapp.io.journal import listing
from bidsapp.io.stimuli import is_film, stimulus_paths
from bidsapp.methods.encoding import Samples
from bidsapp.methods.encoding.features import Layers, stack_layers
from bidsapp.methods.encoding.samples import NO_STIMULUS, content_numbers, remove_run_offsets
from bidsapp.methods.hrf import TrialResponses
from bidsapp.stages.encoding import Options, tracks
from bidsapp.stages.encoding.tracks import COLUMNS, RECORDINGS, Stimulus
from bidsapp.stages.encoding.visual import THUMBNAILS, Visual
from bidsapp.stages.job import Job

NOT_FEATURES = {"onset", "duration", "sample", "modulation"}
CLOSEST_TRIALS = 3.0
"""Seconds between events below which their responses are too mixed to be samples."""


class Design:
    """Reads the features of some runs, and pairs them with the responses."""

    def __init__(self, job: Job[Options], runs: list[Run], chosen: set[str]) -> None:
        self.job, self.runs = job, runs
        self.paths = [
            stimulus_paths(run.source, run.trials) if "stimuli" in chosen else [] for run in runs
        ]
        files = list(dict.fromkeys(path for paths in self.paths for path in paths if path))
        if "stimuli" in chosen and not files:
            raise Unsuited("no image or film is shown during the runs that are left")
        films = set(filter(is_film, files))
        self.serial = self._takes_volumes(continuous=RECORDINGS in chosen or bool(films))
        n_lags = len(job.options.lags) if self.serial else 1
        self.visual = Visual(job.options, bool(films), n_lags, job.device)
        self.told = [f"{self.visual.method}, applied to the stimuli"] if files else []
        self.columns = self._column_features() if COLUMNS in chosen else []
        self.recordings: list[list[tracks.Track]] = [[] for _ in runs]
        if RECORDINGS in chosen:
            self.recordings = tracks.recording_tracks(runs, job.journal)
            self.told.append("the recordings of the stimulus")
        self.stimuli = self._describe(files, films)
        self.feature_means: Layers = {}
        """For volumes, the means that cleaning took out of the features."""

    def samples(self) -> Samples:
        self._require_memory(self.stimuli)
        samples = self._volumes() if self.serial else self._trials()
        try:
            samples.folds()
        except ValueError as error:
            reason = str(error).rstrip(".")
            raise Unsuited(reason[:1].lower() + reason[1:]) from None
        return samples

    def methods_text(self) -> str:
        if self.serial:
            lags = ", ".join(f"{lag:g}" for lag in self.job.options.lags)
            samples = f"volumes, with the features delayed by {lags} s and cleaned like the data"
        else:
            learned = "an HRF learned on the training runs, less a shrunk offset for each run"
            hrf = learned if len(self.runs) > 1 else "the canonical HRF"
            samples = f"single-trial responses (Mumford et al., 2012), estimated with {hrf}"
        return f"Features came from {' and '.join(self.told)}. Samples were {samples}."

    def _takes_volumes(self, continuous: bool) -> bool:
        asked = self.job.options.samples
        if continuous and asked == "trials":
            raise UsageError("Films and recordings have no trials; drop --encoding-samples trials.")
        if continuous or asked != "auto":
            return asked != "trials"
        gaps = np.concatenate([np.diff(run.trials["onset"]) for run in self.runs])
        # Onsets are logged with a jitter of some milliseconds.
        return bool(len(gaps) and np.median(gaps) < CLOSEST_TRIALS - 0.05)

    def _describe(self, files: list[Path], films: set[Path]) -> dict[Path, Stimulus]:
        found: list[Layers] = []
        for layers in self.visual.describe(files, self.job.mapper("Describing stimuli")):
            if not found:
                # The first file tells the number of features, so a job too large ends here.
                self._require_memory({files[0]: Stimulus(layers, 0, False)})
            found.append(layers)
        numbers = content_numbers(layers.values() for layers in found)
        return {
            path: Stimulus(layers, number, path in films)
            for path, layers, number in zip(files, found, numbers, strict=True)
        }

    def _require_memory(self, stimuli: dict[Path, Stimulus]) -> None:
        n_samples = sum(run.keep.sum() if self.serial else len(run.trials) for run in self.runs)
        parts: list[Stimulus | tracks.Track] = [*list(stimuli.values())[:1], *self.recordings[0]]
        arrays = [*self.columns[:1], *(rows for part in parts for rows in part.layers.values())]
        width = self.visual.n_lags * sum(rows.shape[1] for rows in arrays)
        # Copies of the responses and features in a fold, then their eigendecomposition.
        per_sample = 8 * (self.runs[0].data.shape[1] + width) + 20 * min(n_samples, width)
        described = sum(rows.nbytes for own in stimuli.values() for rows in own.layers.values())
        what = f"An encoding model of {n_samples} samples and {width} features"
        self.job.workspace.require_memory(float(n_samples) * per_sample + described / 2, what)

    def _column_features(self) -> list[np.ndarray]:
        """For each run, a row for each trial, with NaN where it lacks a number."""
        if not (timelines := [run.timeline for run in self.runs if len(run.trials)]):
            raise Unsuited("the runs that are left have no events")
        names = list(dict.fromkeys(self.job.options.columns))
        tables = (
            pd.DataFrame({name: own.column(name, "--encoding-columns") for name in names})
            if names
            else own.trials
            for own in timelines
        )
        table = pd.concat(tables, ignore_index=True)
        numeric = table.select_dtypes("number").dropna(axis=1).columns
        names = names or ["trial_type", *(name for name in numeric if name not in NOT_FEATURES)]
        features = pd.get_dummies(table[names]).astype(np.float32)
        if not (features.nunique() > 1).any():
            raise Unsuited(f"the events do not differ in {listing(names)}")
        self.told.append(f"the events columns {listing(names, 30)}")
        self.job.journal.note(f"Features from {self.told[-1]}.")
        return np.split(features.to_numpy(), np.cumsum([len(r.trials) for r in self.runs])[:-1])

    def _trial_responses(self, learn_on: np.ndarray) -> np.ndarray:
        """Of all trials, with the HRF of the runs numbered. One run has none to learn it on."""

        def arguments(runs: list[Run]) -> tuple[list, list, list]:
            events = [run.trials[["onset", "duration", "trial_type"]] for run in runs]
            return [run.data for run in runs], events, [run.nuisance for run in runs]

        runs = [run for run in self.runs if len(run.trials)]
        training = [self.runs[number] for number in learn_on]
        basis = "3hrf" if len(runs) > 1 else "canonical"
        mapper = self.job.mapper("Estimating trial responses")
        model = TrialResponses([run.t_r for run in training], basis, high_pass=None)
        model.fit(*arguments(training), mapper=mapper).set_params(t_r=[run.t_r for run in runs])
        return model.transform(*arguments(runs), mapper=mapper)

    def _trials(self) -> Samples:
        runs = np.repeat(np.arange(len(self.runs)), [len(run.trials) for run in self.runs])
        responses, layers = self._trial_responses(np.unique(runs)), {}
        usable, stimuli = ~np.isnan(responses[:, 0]), np.full(len(runs), NO_STIMULUS)
        if self.columns:
            usable &= ~np.isnan(np.concatenate(self.columns)).any(axis=1)
        if self.stimuli:
            shown = [self.stimuli[path] if path else None for own in self.paths for path in own]
            stimuli = np.array([own.number if own else NO_STIMULUS for own in shown])
            usable &= stimuli != NO_STIMULUS
            if usable.any():
                kept = zip(shown, usable, strict=True)
                layers = stack_layers(own.layers for own, keep in kept if own and keep)
        if self.columns:
            layers[COLUMNS] = np.concatenate(self.columns)[usable]
        if not usable.all():
            self.job.journal.note(
                f"Left out {np.sum(~usable)} of {len(usable)} trials, which have no features or "
                "whose response cannot be estimated."
            )
        responses, runs = responses[usable], runs[usable]

        def relearn(training_runs: np.ndarray) -> np.ndarray:
            again = self._trial_responses(training_runs)[usable]
            # A trial on the edge of what can be estimated may fall outside with another HRF.
            lost = np.isnan(again[:, 0])
            again[lost] = responses[lost]
            return remove_run_offsets(again, runs)

        onsets = np.concatenate([run.trials["onset"] for run in self.runs])[usable]
        images, levelled = self.images_from(layers), remove_run_offsets(responses, runs)
        return Samples(layers, levelled, runs, onsets, stimuli[usable], images, relearn=relearn)

    def _volumes(self) -> Samples:
        lags, parts, means, rest = self.job.options.lags, [], [], []
        centre = np.nanmean(np.concatenate(self.columns), axis=0) if self.columns else None
        for number, run in enumerate(self.runs):
            own = list(self.recordings[number])
            if self.stimuli:
                own.insert(0, tracks.stimulus_track(run, self.paths[number], self.stimuli))
            if centre is not None:
                own.append(tracks.column_track(run, self.columns[number], centre))
            times = np.arange(len(run.keep)) * run.t_r
            layers = {k: v for track in own for k, v in track.lagged(times, lags).items()}
            means.append({name: rows[run.keep].mean(axis=0)[None] for name, rows in layers.items()})
            # What is removed from the responses is removed from their predictors too.
            parts.append(
                {
                    name: (rows if name == THUMBNAILS else run.model.remove_from(rows))[run.keep]
                    for name, rows in layers.items()
                }
            )
            moments = own[0].moments_at(times - np.median(lags))[run.keep]
            rest.append(
                (run.cleaned()[run.keep], np.full(len(moments), number), times[run.keep], moments)
            )
        self.feature_means = {name: rows.mean(axis=0) for name, rows in stack_layers(means).items()}
        responses, runs, times, stimuli = map(np.concatenate, zip(*rest, strict=True))
        layers = stack_layers(parts)
        images = self.images_from(layers)
        return Samples(layers, responses, runs, times, stimuli, images, serial=True)

    def images_from(self, layers: Layers) -> np.ndarray | None:
        """Take the thumbnails out of the layers; ``None`` if nothing is to be reconstructed."""
        rows, options = layers.pop(THUMBNAILS, None), self.job.options
        if rows is None or not options.reconstruct:
            return None
        return rows.reshape(-1, options.image_size, options.image_size)
