"""Features and thumbnails of image and film files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bidsapp.io.networks import Network
from bidsapp.io.stimuli import is_film, read_film, read_image
from bidsapp.methods.encoding import gabor_energy, motion_energy, pool_activations
from bidsapp.methods.encoding.features import FILM_STEP, Layers, stack_layers, thumbnails
from bidsapp.numerics.fanout import Mapper, chunks
from bidsapp.stages.encoding import Options

IMAGE_SIZE, FILM_SIZE, FRAME_RATE = 96, 64, 16
THUMBNAILS = "thumbnails"
"""The key under which the pictures travel with the layers, as rows of pixels."""


@dataclass(frozen=True)
class Visual:
    """Describes files by the pyramid or a network. With ``serial``, every file is a film."""

    options: Options
    serial: bool
    device: str
    mapper: Mapper

    @cached_property
    def network(self) -> Network | None:
        return Network(self.options.network, self.device) if self.options.network else None

    def describe(self, paths: Sequence[Path]) -> list[Layers]:
        """A row for each image, and one for each ``FILM_STEP`` of a film."""
        if self.network:
            # PyTorch uses the cores by itself, and its model is too large to send to workers.
            return [self._by_network(path, self.network) for path in paths]
        describe = _Pyramid(self.options.image_size, self.serial)
        batches = self.mapper(describe, [paths[piece] for piece in chunks(len(paths), 16)])
        return [layers for batch in batches for layers in batch]

    def steady(self, paths: Sequence[Path]) -> Layers:
        """A row for each file: its mean features, at every lag as if it stayed on."""
        lags = len(self.options.lags) if self.serial else 1
        return stack_layers(
            {
                name: np.tile(rows.mean(axis=0), (1, 1 if name == THUMBNAILS else lags))
                for name, rows in layers.items()
            }
            for layers in self.describe(paths)
        )

    def _by_network(self, path: Path, network: Network) -> Layers:
        most = self.options.max_features // (len(self.options.lags) if self.serial else 1)
        parts = []
        for frames in _frames(path, network.size, 1 / FILM_STEP):
            layers = stack_layers(
                {f"stage{n}": pool_activations(stage, most) for n, stage in enumerate(stages, 1)}
                for stages in network.activations(frames)
            )
            parts.append(layers | {THUMBNAILS: thumbnails(frames, self.options.image_size)})
        return stack_layers(parts)


@dataclass(frozen=True)
class _Pyramid:
    image_size: int
    serial: bool

    def __call__(self, paths: Sequence[Path]) -> list[Layers]:
        return list(map(self._film if self.serial else self._image, paths))

    def _image(self, path: Path) -> Layers:
        return stack_layers(
            gabor_energy(frames) | {THUMBNAILS: thumbnails(frames, self.image_size)}
            for frames in _frames(path, IMAGE_SIZE, 1 / FILM_STEP)
        )

    def _film(self, path: Path) -> Layers:
        small: list[np.ndarray] = []

        def passing(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            for frames in batches:
                small.append(thumbnails(frames, self.image_size))
                yield frames

        layers = motion_energy(passing(_frames(path, FILM_SIZE, FRAME_RATE)), FRAME_RATE)
        return layers | {THUMBNAILS: np.concatenate(small)[:: int(FRAME_RATE * FILM_STEP)]}


def _frames(path: Path, size: int, frame_rate: float) -> Iterable[np.ndarray]:
    return read_film(path, size, frame_rate) if is_film(path) else [read_image(path, size)[None]]
