"""The samples of a job: a response for each trial, or for each volume, with its features."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited, UsageError
from bidsapp.io.bold import Run
from bidsapp.io.journal import listing
from bidsapp.io.recordings import find_recordings
from bidsapp.io.stimuli import is_film, stimulus_paths
from bidsapp.methods.encoding import Samples, lagged_features
from bidsapp.methods.encoding.features import FILM_STEP, Layers, stack_layers
from bidsapp.methods.encoding.samples import NO_STIMULUS
from bidsapp.methods.encoding.timing import WINDOW
from bidsapp.methods.hrf import TrialResponses
from bidsapp.stages.encoding import Options
from bidsapp.stages.encoding.visual import THUMBNAILS, Visual
from bidsapp.stages.job import Job

COLUMNS, RECORDINGS = "columns", "recordings"
NOT_FEATURES = {"onset", "duration", "sample", "modulation"}


@dataclass(frozen=True, eq=False)
class Track:
    """Rows of features, each of which is on for a while in a run."""

    layers: Layers
    onsets: np.ndarray
    durations: np.ndarray
    moments: np.ndarray | None = None
    """For each row, a number that is the same wherever that moment of that file recurs."""

    def lagged(self, times: np.ndarray, lags: Sequence[float]) -> Layers:
        """The features at each lag before ``times``; thumbnails at the middle one."""
        return {
            name: lagged_features(
                rows,
                self.onsets,
                self.durations,
                times,
                [np.median(lags)] if name == THUMBNAILS else lags,
            )
            for name, rows in self.layers.items()
        }

    def moments_at(self, times: np.ndarray) -> np.ndarray:
        if self.moments is None or not len(self.moments):
            return np.full(len(times), NO_STIMULUS)
        order = np.argsort(self.onsets)
        rows = order[np.maximum(np.searchsorted(self.onsets[order], times, "right") - 1, 0)]
        since = times - self.onsets[rows]
        on = (since >= 0) & (since < self.durations[rows] + WINDOW)
        return np.where(on, self.moments[rows], NO_STIMULUS)


class Design:
    """Reads the features of some runs, and pairs them with the responses."""

    def __init__(self, job: Job[Options], runs: list[Run], chosen: set[str]) -> None:
        self.job, self.runs, self.chosen = job, runs, chosen
        self.paths = [
            stimulus_paths(run.source, run.trials) if "stimuli" in chosen else [] for run in runs
        ]
        files = list(dict.fromkeys(path for paths in self.paths for path in paths if path))
        self.films = set(filter(is_film, files))
        self.serial = RECORDINGS in chosen or bool(self.films)
        self.visual = Visual(job.options, self.serial, job.device, job.mapper("Describing stimuli"))
        self.described = dict(zip(files, self.visual.describe(files), strict=True))
        self.columns = self._column_features() if COLUMNS in chosen else []
        self._first_moments: dict[Path, int] = {}
        self._n_moments = 0

    def samples(self) -> Samples:
        layers, responses, runs, times, stimuli = self._volumes() if self.serial else self._trials()
        size, pictures = self.job.options.image_size, layers.pop(THUMBNAILS, None)
        images = None if pictures is None else pictures.reshape(-1, size, size)
        return Samples(layers, responses, runs, times, stimuli, images, self.serial)

    def _column_features(self) -> list[np.ndarray]:
        """For each run, a row for each trial, with NaN where it lacks a number."""
        table = pd.concat([run.trials for run in self.runs if len(run.trials)], ignore_index=True)
        numeric = table.select_dtypes("number").dropna(axis=1).columns
        usual = ["trial_type", *(name for name in numeric if name not in NOT_FEATURES)]
        names = list(dict.fromkeys(self.job.options.columns)) or usual
        if unknown := [name for name in names if name not in table]:
            raise UsageError(
                f"--encoding-columns: the events have no column {listing(unknown)}; "
                f"they have {listing(table.columns, 30)}."
            )
        features = pd.get_dummies(table[names]).astype(np.float32)
        if not (features.nunique() > 1).any():
            raise Unsuited(f"the events do not differ in {listing(names)}")
        self.job.journal.note(f"Features from the events columns {listing(names, 30)}.")
        return np.split(features.to_numpy(), np.cumsum([len(r.trials) for r in self.runs])[:-1])

    def _trials(self) -> tuple[Layers, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        runs = [run for run in self.runs if len(run.trials)]
        events = [run.trials[["onset", "duration", "trial_type"]] for run in runs]
        data = [run.data for run in runs], events, [run.nuisance for run in runs]
        mapper = self.job.mapper("Estimating trial responses")
        model = TrialResponses([run.t_r for run in runs], high_pass=None)
        responses = model.fit(*data, mapper=mapper).transform(*data, mapper=mapper)
        usable, layers = ~np.isnan(responses[:, 0]), {}
        stimuli = np.full(len(usable), NO_STIMULUS)
        if self.columns:
            usable &= ~np.isnan(np.concatenate(self.columns)).any(axis=1)
        if self.described:
            paths = [path for own in self.paths for path in own]
            codes = {path: code for code, path in enumerate(self.described)}
            stimuli = np.array([codes[path] if path else NO_STIMULUS for path in paths])
            usable &= stimuli != NO_STIMULUS
            shown = stack_layers(self.described.values())
            layers = {name: rows[stimuli[usable]] for name, rows in shown.items()}
        if self.columns:
            layers[COLUMNS] = np.concatenate(self.columns)[usable]
        if not usable.all():
            self.job.journal.note(
                f"Left out {np.sum(~usable)} of {len(usable)} trials, which have no features or "
                "whose response cannot be estimated."
            )
        numbers = np.repeat(np.arange(len(runs)), list(map(len, events)))
        onsets = pd.concat(events)["onset"].to_numpy()
        return layers, responses[usable], numbers[usable], onsets[usable], stimuli[usable]

    def _volumes(self) -> tuple[Layers, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        lags, parts, rest = self.job.options.lags, [], []
        recordings = self._recording_tracks() if RECORDINGS in self.chosen else None
        for number, run in enumerate(self.runs):
            tracks = [self._stimulus_track(run, self.paths[number])] if self.described else []
            tracks += recordings[number] if recordings else []
            if self.columns:
                values = self.columns[number]
                known = ~np.isnan(values).any(axis=1)
                onsets, durations = run.trials[["onset", "duration"]].to_numpy(float)[known].T
                tracks.append(Track({COLUMNS: values[known]}, onsets, durations.clip(FILM_STEP)))
            times, layers = np.arange(len(run.keep)) * run.t_r, {}
            for track in tracks:
                for name, rows in track.lagged(times, lags).items():
                    # What is removed from the responses is removed from their predictors too.
                    cleaned = rows if name == THUMBNAILS else run.model.remove_from(rows)
                    layers[name] = cleaned[run.keep]
            parts.append(layers)
            moments = tracks[0].moments_at(times - np.median(lags))[run.keep]
            rest.append(
                (run.cleaned()[run.keep], np.full(len(moments), number), times[run.keep], moments)
            )
        responses, runs, times, stimuli = map(np.concatenate, zip(*rest, strict=True))
        return stack_layers(parts), responses, runs, times, stimuli

    def _moments(self, path: Path, seconds: np.ndarray, length: float) -> np.ndarray:
        if path not in self._first_moments:
            self._first_moments[path] = self._n_moments
            self._n_moments += int(length / WINDOW) + 1
        return self._first_moments[path] + (seconds / WINDOW).astype(int)

    def _stimulus_track(self, run: Run, paths: list[Path | None]) -> Track:
        empty = {name: rows[:0] for name, rows in next(iter(self.described.values())).items()}
        parts, timing = [empty], [np.empty((3, 0))]
        for path, onset, duration in zip(
            paths, run.trials["onset"], run.trials["duration"], strict=True
        ):
            if path is None:
                continue
            layers = self.described[path]
            whole = len(layers[THUMBNAILS]) * FILM_STEP
            length = min(duration or whole, whole)
            offsets = np.arange(0, length, FILM_STEP)
            spans = (
                np.minimum(FILM_STEP, length - offsets)
                if path in self.films
                else [duration or whole]
            )
            parts.append({name: rows[: len(offsets)] for name, rows in layers.items()})
            timing.append(np.stack([onset + offsets, spans, self._moments(path, offsets, whole)]))
        onsets, durations, moments = np.hstack(timing)
        return Track(stack_layers(parts), onsets, durations, moments.astype(int))

    def _recording_tracks(self) -> list[list[Track]]:
        tracks, expected = [], None
        for run in self.runs:
            own, names = [], {}
            for label, recording in find_recordings(run.source).items():
                table, start, step = recording.read()
                table = table.sort_index(axis=1)
                names[label], offsets = list(table.columns), np.arange(len(table)) * step
                # Where nothing was recorded, a centred signal is rightly zero.
                values = (table - table.mean()).fillna(0).to_numpy(np.float32)
                self._check_length(recording.path, start, len(table) * step, run)
                own.append(
                    Track(
                        {RECORDINGS + label[:1].upper() + label[1:]: values},
                        start - run.source.start_time + offsets,
                        np.full(len(table), step),
                        self._moments(recording.path, offsets, len(table) * step),
                    )
                )
            if names != (expected := expected or names):
                raise BadData(
                    f"The recordings of {run.source.name} have other labels or columns than those "
                    f"of {self.runs[0].source.name}. Every run needs the same features."
                )
            tracks.append(own)
        return tracks

    def _check_length(self, path: Path, start: float, length: float, run: Run) -> None:
        seconds = len(run.keep) * run.t_r
        covered = max(0, min(start + length, seconds) - max(start, 0)) / seconds
        if covered < 0.8 or length > 5 * seconds:
            self.job.journal.note(
                f"{path.name} lasts {length:g} s and covers {covered:.0%} of a run of "
                f"{seconds:g} s. Check its SamplingFrequency and StartTime.",
                warning=True,
            )
