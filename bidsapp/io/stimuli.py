"""The images and films that ``stim_file`` names, or that lie in a folder."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from bidsapp.errors import BadData, MissingInput
from bidsapp.io.inputs import Input
from bidsapp.io.names import natural_key
from bidsapp.io.tables import require_file

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FILM_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv"}
_IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
# FFmpeg also knows playlists, which name other files and addresses.
_CONTAINERS = "asf,avi,gif,matroska,mov,mpeg,mpegvideo,ogg"
_FRAMES_PER_BATCH = 32


def is_visual(name: str | Path) -> bool:
    return Path(name).suffix.lower() in IMAGE_SUFFIXES | FILM_SUFFIXES


def may_move(path: Path) -> bool:
    """Whether a file could be a film, by its name alone."""
    return path.suffix.lower() in {*FILM_SUFFIXES, ".gif"}


def stimulus_paths(source: Input, trials: pd.DataFrame) -> list[Path | None]:
    """Each trial's image or film, which may not exist; ``None`` for sounds and empty cells."""
    cells = trials.get("stim_file", [None] * len(trials))
    found = {c: _locate(source, c) for c in set(cells) if isinstance(c, str) and is_visual(c)}
    return [found.get(cell) for cell in cells]


def _locate(source: Input, name: str) -> Path:
    relative = PurePosixPath(name.replace("\\", "/"))
    roots = [root for root in (source.raw_root, source.root) if root]
    # BIDS asks for a path below stimuli/, but some datasets include that folder in it.
    candidates = [(root, root / folder / relative) for root in roots for folder in ("stimuli", "")]
    try:
        present = [(root, path) for root, path in candidates if path.is_symlink() or path.exists()]
        root, path = (present or candidates)[0]
        inside = path.resolve().is_relative_to(root.resolve())
    except (OSError, RuntimeError, ValueError) as error:
        raise BadData(f"{source.events}: the stim_file {name!r} is no path ({error}).") from None
    if relative.is_absolute() or not inside:
        raise BadData(
            f"{source.events}: the stim_file {name!r} leads outside the dataset. Put the file "
            f"itself in {root / 'stimuli'}, and give its path from there."
        )
    return path


def stimuli_in(folder: Path) -> list[Path]:
    """The images and films in a folder and below it."""
    if not folder.is_dir():
        raise MissingInput(f"There is no folder {folder}.")
    paths = [
        path
        for path in folder.rglob("*")
        if is_visual(path)
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise BadData(f"{folder} holds no image or film (such as .png, .jpg or .mp4).")
    return sorted(paths, key=lambda path: natural_key(str(path)))


def is_film(path: Path) -> bool:
    if path.suffix.lower() != ".gif":
        return may_move(path)
    with _open_image(path) as image:
        return bool(getattr(image, "is_animated", False))


def read_image(path: Path, size: int) -> np.ndarray:
    """An image as a square of RGB bytes, upright, with grey where it is transparent."""
    with _open_image(path) as opened:
        try:
            image = ImageOps.exif_transpose(opened)
        except (OSError, SyntaxError) as error:
            raise BadData(f"{path} is damaged ({error}). Replace it.") from None
    if image.mode.startswith("I"):
        # Converting 16-bit grey would clip it to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "gray"), image.convert("RGBA"))
    # Averaging over areas keeps the cells of a coarse pattern sharp.
    return np.asarray(shown.convert("RGB").resize((size, size), Image.Resampling.BOX))


def _open_image(path: Path) -> Image.Image:
    require_file(path)
    try:
        return Image.open(path, formats=_IMAGE_FORMATS)
    except (OSError, Image.DecompressionBombError) as error:
        raise BadData(f"{path} cannot be read as an image ({error}). Save it as PNG.") from None


def read_film(path: Path, size: int, frame_rate: float) -> Iterator[np.ndarray]:
    """Batches of what is on the screen, ``frame_rate`` times a second, as squares of RGB bytes."""
    import av

    require_file(path)
    frames, count = _frames(path, size, frame_rate), 0
    try:
        while batch := list(islice(frames, _FRAMES_PER_BATCH)):
            count += len(batch)
            yield np.stack(batch)
    except av.FFmpegError as error:
        raise BadData(
            f"{path} cannot be read as a film ({error.strerror}). Save it as MP4."
        ) from None
    if not count:
        raise BadData(f"{path} holds no picture, or too short a one. Is it a sound file?")


def _frames(path: Path, size: int, frame_rate: float) -> Iterator[np.ndarray]:
    """The frame at the middle of each step; the film's own rate may vary."""
    count = 0
    for frame, until in _timed_frames(path):
        if (due := int(until * frame_rate + 0.5)) > count:
            picture = frame.to_ndarray(
                width=size, height=size, format="rgb24", interpolation="AREA"
            )
            yield from [picture] * (due - count)
            count = due


def _timed_frames(path: Path) -> Iterator[tuple[Any, float]]:
    """Each frame, with the seconds after the first one at which it leaves the screen."""
    import av

    allowed = {"format_whitelist": _CONTAINERS}
    with path.open("rb") as file, av.open(file, "r", options=allowed) as film:
        for stream in film.streams.video[:1]:
            shown, start, end = None, 0.0, 0.0
            for frame in film.decode(stream):
                time = end if frame.pts is None else frame.time
                if shown is None:
                    start = time
                else:
                    yield shown, time - start
                own = (frame.duration or 0) * (stream.time_base or 0)
                shown, end = frame, time + float(own or 1 / (stream.guessed_rate or 25))
            if shown is not None:
                yield shown, end - start
