"""Tasks with pictures, films or a recorded sound, and locations that respond to their parts."""

import gzip
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter1d, zoom

from bidsapp.simulate.anatomy import Brain
from bidsapp.simulate.noise import autoregressive
from bidsapp.simulate.signals import NOISE_AUTOCORRELATION, Run, finish_run, hrf
from bidsapp.simulate.study import START_TIME, T_R

SIZE, FRAME_RATE, STEP, GRAIN = 96, 16, 0.25, 0.05
# For each property of a stimulus: the cells along a side, and the cycles of its grating.
PROPERTIES = {"luminance": (4, 0), "fine": (2, 16), "coarse": (2, 4)}
AREAS = {"luminance": (0, -88, 4), "fine": (-38, -70, -8), "coarse": (38, -70, -8)}
RADIUS, SIGNAL, PICTURE_SPACING, N_NEW = 26.0, 1.5, 5.0, 8
KINDS = np.repeat(list(PROPERTIES), [cells**2 for cells, _ in PROPERTIES.values()])
"""The property that each part of a stimulus has. A part is one cell, with a level from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Tuning:
    """For each location, the part that drives it (-1 for none) and that part's property."""

    parts: np.ndarray
    properties: np.ndarray


@dataclass(frozen=True, eq=False)
class Shown:
    """One run's stimulus: the level of each part at every ``STEP``, and its events, if any."""

    levels: np.ndarray
    events: pd.DataFrame | None


def draw_tuning(brain: Brain) -> Tuning:
    parts = np.full(brain.domain.size, -1)
    for name, centre in AREAS.items():
        area = brain.distances(centre) < RADIUS
        parts[area] = np.resize(np.flatnonzero(name == KINDS), area.sum())
    return Tuning(parts, np.where(parts < 0, "", KINDS[parts]))


def render(levels: np.ndarray, rng: np.random.Generator, drift: float = 0.0) -> np.ndarray:
    """Grey bytes: smooth luminance, under a fine and a coarse grating that drift by cycles."""
    # Without grain, the faintest leak of a grating into another octave would predict as well.
    position, picture = np.arange(SIZE) / SIZE, rng.normal(0.5, GRAIN, (SIZE, SIZE))
    for name, (cells, cycles) in PROPERTIES.items():
        grid = levels[name == KINDS].reshape(cells, cells)
        field = _upsampling(cells) @ grid @ _upsampling(cells).T
        if cycles:
            wave = np.sin(2 * np.pi * (cycles * position + drift))
            picture += 0.15 * field * (wave if name == "fine" else wave[:, None])
        else:
            picture += 0.4 * (field - 0.5)
    return np.rint(255 * picture.clip(0, 1)).astype(np.uint8)


def write_pictures(root: Path, number: int, seconds: float, rng: np.random.Generator) -> Shown:
    """A new picture every few seconds. With the first run come some that nobody sees."""
    onsets = np.arange(6, seconds - 10, PICTURE_SPACING)
    onsets = onsets + STEP * rng.integers(0, 8, len(onsets))
    levels, names = np.zeros((int(seconds / STEP), len(KINDS))), []
    for index, onset in enumerate(onsets, 1):
        levels[int(onset / STEP) : int((onset + 1) / STEP)] = own = rng.random(len(KINDS))
        names.append(f"pictures/run{number}_{index:03}.png")
        _save(root / "stimuli" / names[-1], render(own, rng))
    for name in ("fine", "coarse") if number == 1 else ():
        for index in range(N_NEW):
            own = (rng.random(len(KINDS)) + (name == KINDS) + 0.5 * (KINDS == "luminance")) / 2
            _save(root / "sourcedata" / "new-pictures" / name / f"{index}.png", render(own, rng))
    events = {"onset": onsets, "duration": 1.0, "trial_type": "picture", "stim_file": names}
    return Shown(levels, pd.DataFrame(events))


def write_clips(root: Path, number: int, seconds: float, rng: np.random.Generator) -> Shown:
    """One film as long as the run, in which the gratings drift and every part waxes and wanes."""
    import av

    levels, name = _wandering(seconds, rng), f"run{number}.mp4"
    (root / "stimuli").mkdir(exist_ok=True)
    with av.open(root / "stimuli" / name, "w") as film:
        stream = film.add_stream("mpeg4", FRAME_RATE, width=SIZE, height=SIZE, bit_rate=200_000)
        for step in levels:
            # At 4 Hz, every step of a quarter of a second starts in the same phase.
            for drift in np.arange(0, 1, 1 / (STEP * FRAME_RATE)):
                frame = av.VideoFrame.from_ndarray(render(step, rng, drift), "gray")
                film.mux(stream.encode(frame))
        film.mux(stream.encode())
    events = {"onset": [0.0], "duration": [seconds], "trial_type": "clip", "stim_file": name}
    return Shown(levels, pd.DataFrame(events))


def write_sounds(root: Path, number: int, seconds: float, rng: np.random.Generator) -> Shown:
    """A recording with a column for each part, which all subjects inherit."""
    levels, stem = _wandering(seconds, rng), root / f"task-sounds_run-{number}_stim"
    text = pd.DataFrame(levels.round(4)).to_csv(sep="\t", header=False, index=False)
    Path(f"{stem}.tsv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    columns = [f"band{index:02}" for index in range(len(KINDS))]
    sidecar = {"SamplingFrequency": 1 / STEP, "StartTime": 0, "Columns": columns}
    Path(f"{stem}.json").write_text(json.dumps(sidecar))
    return Shown(levels, None)


WRITERS = {"pictures": write_pictures, "clips": write_clips, "sounds": write_sounds}


def respond(shown: Shown, tuning: Tuning, n_volumes: int, rng: np.random.Generator) -> Run:
    lags = (
        START_TIME
        + T_R * np.arange(n_volumes)[:, None]
        - STEP * (np.arange(len(shown.levels)) + 0.5)
    )
    responses = hrf(lags, 5.0) @ shown.levels
    responses *= SIGNAL / responses.std(axis=0).mean()
    signal = autoregressive((n_volumes, len(tuning.parts)), NOISE_AUTOCORRELATION, rng)
    signal[:, tuning.parts >= 0] += responses[:, tuning.parts[tuning.parts >= 0]]
    return finish_run(signal, shown.events, rng)


@cache
def _upsampling(cells: int) -> np.ndarray:
    return zoom(np.eye(cells), (SIZE / cells, 1), order=1, mode="nearest", grid_mode=True)


def _wandering(seconds: float, rng: np.random.Generator) -> np.ndarray:
    noise = gaussian_filter1d(
        rng.normal(size=(int(seconds / STEP), len(KINDS))), 1.5 / STEP, axis=0
    )
    return (0.5 + 0.3 * noise / noise.std()).clip(0, 1)


def _save(path: Path, picture: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(path)
