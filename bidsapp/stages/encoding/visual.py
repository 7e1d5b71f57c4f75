"""Features and thumbnails of image and film files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsapp.io.networks import load_network
from bidsapp.io.stimuli import is_film, read_film, read_image
from bidsapp.methods.encoding import gabor_energy, motion_energy, pool_activations
from bidsapp.methods.encoding.features import FILM_STEP, Layers, stack_layers, thumbnails
from bidsapp.numerics.fanout import Mapper
from bidsapp.stages.encoding import Options

IMAGE_SIZE, FILM_SIZE, FRAME_RATE = 96, 64, 16
THUMBNAILS = "thumbnails"
"""The key under which the pictures travel with the layers, as rows of pixels."""


@dataclass(frozen=True)
class Visual:
    """Describes files by a network or by a pyramid, which is of motion energy if ``moving``."""

    options: Options
    moving: bool
    n_lags: int
    device: str

    @property
    def method(self) -> str:
        if self.options.network:
            return f"the layers of the network {self.options.network} (Eickenberg et al., 2017)"
        if self.moving:
            return "a motion-energy pyramid (Nishimoto et al., 2011)"
        return "a Gabor pyramid (Kay et al., 2008)"

    def describe(self, paths: Sequence[Path], mapper: Mapper) -> Iterable[Layers]:
        """For each file, a row if it is an image, and one for each ``FILM_STEP`` of a film."""
        if self.options.network:
            return (mapper if self.device == "cpu" else map)(self._by_network, paths)
        return mapper(self._by_motion if self.moving else self._by_gabor, paths)

    def steady(self, paths: Sequence[Path], mapper: Mapper) -> Layers:
        """A row for each file: its mean features, at every lag as if it stayed on."""
        return stack_layers(
            {
                name: np.tile(rows.mean(axis=0), (1, 1 if name == THUMBNAILS else self.n_lags))
                for name, rows in layers.items()
            }
            for layers in self.describe(paths, mapper)
        )

    def _by_network(self, path: Path) -> Layers:
        network = load_network(self.options.network, self.device)
        most, parts = self.options.max_features // self.n_lags, []
        for frames in _frames(path, network.size, 1 / FILM_STEP):
            layers = stack_layers(
                {f"stage{n}": pool_activations(stage, most) for n, stage in enumerate(stages, 1)}
                for stages in network.activations(frames)
            )
            parts.append(layers | {THUMBNAILS: thumbnails(frames, self.options.image_size)})
        return stack_layers(parts)

    def _by_gabor(self, path: Path) -> Layers:
        return stack_layers(
            gabor_energy(frames) | {THUMBNAILS: thumbnails(frames, self.options.image_size)}
            for frames in _frames(path, IMAGE_SIZE, 1 / FILM_STEP)
        )

    def _by_motion(self, path: Path) -> Layers:
        small: list[np.ndarray] = []

        def passing(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            for frames in batches:
                small.append(thumbnails(frames, self.options.image_size))
                yield frames

        layers = motion_energy(passing(_frames(path, FILM_SIZE, FRAME_RATE)), FRAME_RATE)
        return layers | {THUMBNAILS: np.concatenate(small)[:: int(FRAME_RATE * FILM_STEP)].copy()}


def _frames(path: Path, size: int, frame_rate: float) -> Iterable[np.ndarray]:
    return read_film(path, size, frame_rate) if is_film(path) else [read_image(path, size)[None]]
