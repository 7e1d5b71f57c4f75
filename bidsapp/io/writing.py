"""Writing outputs and their sidecars."""

import glob
import json
import math
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from bidsapp.errors import BadData
from bidsapp.io.names import Entities, format_entities
from bidsapp.io.outputs import Arrays, Map, Table


def plain(value: Any) -> Any:
    """A value in the types of JSON, which has no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(content: Mapping[str, Any]) -> str:
    return json.dumps(plain(content), indent=2, ensure_ascii=False) + "\n"


def replace_text(path: Path, text: str) -> None:
    """Write a file whole or not at all, even if another job writes it too."""
    if path.exists() and path.read_bytes() == text.encode():
        return
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_text(text, encoding="utf-8")
        # A job that has just written the same file may have removed ours as a leftover.
        with suppress(FileNotFoundError):
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
        leftover.unlink(missing_ok=True)


def write_output(
    output: Map | Table | Arrays, folder: Path, entities: Entities, sidecar: dict[str, Any]
) -> list[str]:
    """Write one output, and return the names of its data files: one, or one per hemisphere."""

    def start(extension: str, more: dict[str, Any], **hemisphere: str) -> Path:
        stem = "_".join(filter(None, [format_entities({**entities, **hemisphere}), output.suffix]))
        if (path := folder / f"{stem}{extension}").exists():
            raise BadData(
                f"Two outputs would both be named {path.name}. Rename what they stand for."
            )
        # A table and an image of one name share their sidecar.
        shared = folder / f"{stem}.json"
        earlier = json.loads(shared.read_bytes()) if shared.exists() else {}
        shared.write_text(
            to_json({**sidecar, **more, **output.metadata, **earlier}), encoding="utf-8"
        )
        return path

    if isinstance(output, Map):
        if np.isnan(output.values).all():
            raise BadData(f"The map {format_entities(entities)} could not be estimated anywhere.")
        timing = {} if output.t_r is None else {"RepetitionTime": output.t_r}
        paths = []
        for side, image in output.domain.to_images(output.values, output.t_r).items():
            paths.append(
                start(_extension(image, output), timing, **({"hemi": side} if side else {}))
            )
            _save_image(image, paths[-1])
        return [path.name for path in paths]
    if isinstance(output, Table):
        text = [str(name) for name, kind in output.frame.dtypes.items() if kind.kind not in "biuf"]
        path = start(".tsv", {"TextColumns": text} if text else {})
        _save_table(output.frame, path)
    else:
        path = start(".npz", {})
        np.savez(path, allow_pickle=False, **output.arrays)
    return [path.name]


def _extension(image: Any, output: Map) -> str:
    if isinstance(image, nib.Cifti2Image):
        return ".dscalar.nii" if output.t_r is None else ".dtseries.nii"
    return ".func.gii" if isinstance(image, nib.GiftiImage) else ".nii.gz"


def _save_image(image: Any, path: Path) -> None:
    if path.suffix != ".gz":
        image.to_filename(path)
        return
    # Without a time stamp, equal maps are equal files.
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) as stream:
        image.to_stream(stream)


def _save_table(frame: Any, path: Path) -> None:
    style = {"sep": "\t", "index": False, "lineterminator": "\n"}
    if frame.empty or any(kind.kind != "f" for kind in frame.dtypes):
        frame.to_csv(path, na_rep="n/a", float_format="%.8g", **style)
        return
    # Matrices are formatted a row at a time, which is several times faster than pandas.
    row = "\t".join(["%.8g"] * frame.shape[1]) + "\n"
    body = "".join(row % tuple(values) for values in frame.to_numpy().tolist())
    path.write_text(frame[:0].to_csv(**style) + body.replace("nan", "n/a"), encoding="utf-8")
