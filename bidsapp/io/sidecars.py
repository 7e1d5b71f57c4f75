"""JSON sidecars, and the files that apply to a run by inheritance."""

import json
import os
from pathlib import Path
from typing import Any

from bidsapp.errors import BadData
from bidsapp.io.journal import listing
from bidsapp.io.names import Entities, Name, comparable, parse_name
from bidsapp.io.tables import read_text


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise BadData(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise BadData(f"{path} must hold a JSON object, in braces.")
    return content


def sidecar_of(path: Path, extension: str = ".json") -> Path:
    return path.with_name(path.name.removesuffix(parse_name(path.name).extension) + extension)


class Inheritance:
    """Looks for files in a run's own folders only, each of which it lists once.

    pybids indexes metadata for a whole dataset, which takes minutes on a large one, and does
    not look from a derivative into its raw dataset.
    """

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[tuple[str, Name]]]] = {}

    def applicable(
        self, root: Path, entities: Entities, suffix: str, extension: str, **required: str
    ) -> list[Path]:
        """The files whose entities are all among these, the most specific last."""
        own = comparable({**entities, **required})
        folders = [root, root / f"sub-{entities['sub']}"]
        if "ses" in entities:
            folders += [folders[-1] / "func", folders[-1] / f"ses-{entities['ses']}"]
        found = []
        for depth, folder in enumerate([*folders, folders[-1] / "func"]):
            for file, name in self._listing(folder).get(suffix + extension, []):
                # A combined series has no echo, but the files that describe it may.
                theirs = comparable(name.entities, without=["echo"])
                if required.items() <= theirs.items() <= own.items():
                    echo = name.entities.get("echo", "")
                    found.append(((depth, len(theirs), not echo), theirs, folder / file))
        found.sort(key=lambda match: (match[0], match[2]))
        if extension != ".json" and found:
            rivals = [path for rank, theirs, path in found if rank == found[-1][0]]
            if any(rank == found[-1][0] and theirs != found[-1][1] for rank, theirs, _ in found):
                raise BadData(f"More than one file applies to one run: {listing(rivals)}.")
        return [path for _, _, path in found]

    def metadata(self, root: Path, entities: Entities, suffix: str) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for path in self.applicable(root, entities, suffix, ".json"):
            merged |= read_json(path)
        return merged

    def _listing(self, folder: Path) -> dict[str, list[tuple[str, Name]]]:
        if folder not in self._listings:
            by_ending = self._listings[folder] = {}
            for file in os.listdir(folder) if folder.is_dir() else []:  # noqa: PTH208
                name = parse_name(file)
                if not file.startswith(".") and len(name.entities) == file.count("_"):
                    by_ending.setdefault(name.suffix + name.extension, []).append((file, name))
        return self._listings[folder]
