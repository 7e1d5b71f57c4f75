"""Features that are on for a while in a run: of files, of events columns and of recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsapp.errors import BadData
from bidsapp.io.bold import Run
from bidsapp.io.journal import Journal
from bidsapp.io.recordings import find_recordings
from bidsapp.methods.encoding import lagged_features
from bidsapp.methods.encoding.features import FILM_STEP, Layers, stack_layers
from bidsapp.methods.encoding.samples import NO_STIMULUS, content_numbers
from bidsapp.methods.encoding.timing import WINDOW
from bidsapp.stages.encoding.visual import THUMBNAILS

COLUMNS, RECORDINGS = "columns", "recordings"
BLANK = 0.5
"""The grey of an empty screen."""


@dataclass(frozen=True, eq=False)
class Track:
    """Rows of features, each of which is on for a while in a run."""

    layers: Layers
    onsets: np.ndarray
    durations: np.ndarray
    moments: np.ndarray | None = None
    """For each row, a number that is the same wherever that moment of that stimulus recurs."""

    def lagged(self, times: np.ndarray, lags: Sequence[float]) -> Layers:
        """The features at each lag before ``times``; thumbnails at the middle one."""
        timing = self.onsets, self.durations, times
        return {
            name: BLANK + lagged_features(rows - BLANK, *timing, [float(np.median(lags))])
            if name == THUMBNAILS
            else lagged_features(rows, *timing, lags)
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


def _moments(stimulus: int, seconds: np.ndarray) -> np.ndarray:
    return (int(stimulus) << 32) + (seconds / WINDOW).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Stimulus:
    """A described file. Copies of it under other names have the same ``number``."""

    layers: Layers
    number: int
    is_film: bool


def stimulus_track(run: Run, paths: list[Path | None], known: Mapping[Path, Stimulus]) -> Track:
    """A film plays from its onset until its duration is over, or to its end if it has none."""
    parts = [{name: rows[:0] for name, rows in next(iter(known.values())).layers.items()}]
    timing = [(np.empty(0), np.empty(0), np.empty(0, np.int64))]
    timed = run.trials[["onset", "duration"]].to_numpy(float)
    for path, (onset, duration) in zip(paths, timed, strict=True):
        if path is None:
            continue
        shown = known[path]
        whole = len(shown.layers[THUMBNAILS]) * FILM_STEP
        length = min(duration or whole, whole)
        offsets = np.arange(0, length, FILM_STEP)
        spans = np.minimum(FILM_STEP, length - offsets) if shown.is_film else [duration or whole]
        parts.append({name: rows[: len(offsets)] for name, rows in shown.layers.items()})
        timing.append((onset + offsets, np.asarray(spans), _moments(shown.number, offsets)))
    return Track(stack_layers(parts), *map(np.concatenate, zip(*timing, strict=True)))


def column_track(run: Run, values: np.ndarray, centre: np.ndarray) -> Track:
    """Values less their ``centre``, beside a column that says only that an event is on."""
    known = ~np.isnan(values).any(axis=1)
    onsets, durations = run.trials[["onset", "duration"]].to_numpy(float)[known].T
    features = np.column_stack([values[known] - centre, np.ones(len(onsets), np.float32)])
    return Track({COLUMNS: features}, onsets, np.where(durations > 0, durations, FILM_STEP))


def recording_tracks(runs: Sequence[Run], journal: Journal) -> list[list[Track]]:
    """For each run, a track for each of its recordings."""
    found = [sorted(find_recordings(run.source).items()) for run in runs]
    files = dict.fromkeys(recording for own in found for _, recording in own)
    read = {recording: recording.read() for recording in files}
    contents = content_numbers([table.to_numpy()] for table, _, _ in read.values())
    numbers, tracks, expected = dict(zip(read, contents, strict=True)), [], None
    for run, recordings in zip(runs, found, strict=True):
        names = {label: sorted(read[recording][0]) for label, recording in recordings}
        if names != (expected := expected or names):
            raise BadData(
                f"The recordings of {run.source.name} have other labels or columns than those "
                f"of {runs[0].source.name}. Every run needs the same features."
            )
        own = []
        for label, recording in recordings:
            table, start, step = read[recording]
            _check_length(recording.path, start, len(table) * step, run, journal)
            # Where nothing was recorded, a centred signal is rightly zero.
            values = (table - table.mean())[names[label]].fillna(0).to_numpy(np.float32)
            offsets = np.arange(len(table)) * step
            layers = {RECORDINGS + label[:1].upper() + label[1:]: values}
            onsets, moments = start - run.source.start_time + offsets, numbers[recording]
            own.append(Track(layers, onsets, np.full(len(table), step), _moments(moments, offsets)))
        tracks.append(own)
    return tracks


def _check_length(path: Path, start: float, length: float, run: Run, journal: Journal) -> None:
    seconds = len(run.keep) * run.t_r
    covered = max(0, min(start + length, seconds) - max(start, 0)) / seconds
    if covered < 0.8 or length > 5 * seconds:
        journal.note(
            f"{path.name} lasts {length:g} s and covers {covered:.0%} of a run of "
            f"{seconds:g} s. Check its SamplingFrequency and StartTime.",
            warning=True,
        )
