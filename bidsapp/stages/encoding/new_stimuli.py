"""Stimuli that nobody saw: a library of candidates, and those whose maps are synthesised."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from bidsapp.errors import BadData
from bidsapp.io.bold import Bold
from bidsapp.io.names import to_labels
from bidsapp.io.outputs import Map
from bidsapp.io.stimuli import is_film, stimuli_in
from bidsapp.methods.encoding import LayerEncoder, class_contrast
from bidsapp.methods.encoding.evaluation import Library
from bidsapp.methods.encoding.features import FILM_STEP, Layers, stack_layers
from bidsapp.stages.encoding.design import Design
from bidsapp.stages.encoding.tracks import Track
from bidsapp.stages.encoding.visual import THUMBNAILS


def read_library(design: Design, folder: Path) -> Library:
    """Each image, and each moment of each film, as the model would be given it."""
    job, paths = design.job, stimuli_in(folder)
    lags, mapper = job.options.lags, job.mapper("Describing the library")
    films = [path for path in paths if design.serial and is_film(path)]
    stills = sorted(set(paths) - set(films))
    parts = [design.visual.steady(stills, mapper)] if stills else []
    held = sum(rows.nbytes for part in parts for rows in part.values())
    for layers in design.visual.describe(films, mapper):
        onsets = np.arange(len(layers[THUMBNAILS])) * FILM_STEP
        track = Track(layers, onsets, np.full(len(onsets), FILM_STEP))
        times = np.arange(1, max(onsets[-1], 1.5), design.runs[0].t_r) + np.median(lags)
        parts.append(track.lagged(times, lags))
        held += sum(rows.nbytes for rows in parts[-1].values())
        job.workspace.require_memory(1.5 * held, f"The library {folder}")
    layers = stack_layers(parts)
    images = design.images_from(layers)
    assert images is not None
    for name, rows in layers.items():
        rows -= design.feature_means.get(name, 0)
    return layers, images


@dataclass(frozen=True, eq=False)
class Synthesis:
    """New stimuli, of the class that their subfolder names."""

    names: list[str]
    classes: np.ndarray
    contrasted: list[str]
    layers: Layers

    @classmethod
    def read(cls, design: Design, folder: Path) -> Self:
        paths = stimuli_in(folder)
        names = [path.relative_to(folder) for path in paths]
        classes = np.array([name.parts[0] if len(name.parts) > 1 else "" for name in names])
        contrasted = list(to_labels(sorted(set(classes) - {""}))) if len(set(classes)) > 1 else []
        for name in contrasted:
            if not 2 <= np.sum(classes == name) <= len(classes) - 2:
                raise BadData(
                    f"{folder / name}: a contrast needs at least two stimuli in a subfolder, and "
                    "two outside it. Add some."
                )
        n_voxels = design.runs[0].data.shape[1]
        what = f"Synthesising {len(paths)} maps"
        design.job.workspace.require_memory(8 * len(paths) * n_voxels, what)
        layers = design.visual.steady(paths, design.job.mapper("Describing new stimuli"))
        return cls(list(map(str, names)), classes, contrasted, layers)

    def maps(self, encoder: LayerEncoder, bold: Bold, predictable: np.ndarray) -> Iterator[Map]:
        predicted, units = encoder.predict(self.layers), {"Units": bold.units}
        yield Map({"desc": "synthesized"}, predicted, bold.domain, {"Stimuli": self.names} | units)
        for name in self.contrasted:
            effect, t = class_contrast(predicted, self.classes == name)
            entities = {"contrast": str(name), "desc": "synthesized"}
            yield Map(entities | {"stat": "effect"}, effect, bold.domain, units)
            # A model of pure noise also tells two classes of stimuli apart, with any t.
            yield Map(entities | {"stat": "t"}, np.where(predictable, t, 0), bold.domain)
