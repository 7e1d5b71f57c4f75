"""Files that come with nilearn or from TemplateFlow, and the space that a file says it is in."""

import os
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_dir

from bidsapp.errors import BadData, MissingInput
from bidsapp.io.inputs import space_of
from bidsapp.io.names import Entities, parse_name


def nilearn_file(name: str) -> Path:
    """A file in nilearn's wheel, found without the seconds that importing it takes."""
    spec = find_spec("nilearn")
    assert spec and spec.origin
    return Path(spec.origin).parent / "datasets" / "data" / name


def templateflow_home() -> Path:
    return Path(os.environ.get("TEMPLATEFLOW_HOME") or user_cache_dir("templateflow"))


def cached(template: str, *patterns: str) -> Path | None:
    """The first match in TemplateFlow's cache, in which an empty file awaits its download."""
    folder = templateflow_home() / f"tpl-{template}"
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return next((path for path in found if path.is_file() and path.stat().st_size), None)


def download(template: str, what: str, **query: object) -> None:
    """Fill the cache through TemplateFlow's client."""
    try:
        from templateflow import TemplateFlowClient

        TemplateFlowClient(templateflow_home()).get(template, **query)
    except (OSError, RuntimeError):
        raise MissingInput(
            f"{what} is not in the TemplateFlow cache ({templateflow_home()}) and could not be "
            "downloaded. Run once with a network, or point TEMPLATEFLOW_HOME at a cache with it."
        ) from None


def space_conflict(path: Path, entities: Entities) -> str | None:
    """Why an image cannot go with the data, if its name puts it in another space."""
    named = parse_name(path.name).entities
    theirs, ours = named.get("space", named.get("tpl")), space_of(entities)
    # TemplateFlow files the fsaverage family under one name, and CIFTI's voxels lie in MNI152.
    agree = {ours, ours.rstrip("34567") if ours.startswith("fsaverage") else ours}
    if theirs is None or theirs in agree or (ours, theirs) == ("fsLR", "MNI152NLin6Asym"):
        return None
    return (
        f"{path} is in {theirs} space and the data are in {ours} space, and resampling does not "
        "convert between spaces. Give a file in the data's space, or choose one with --space-label"
    )


def require_same_space(path: Path, entities: Entities) -> None:
    if conflict := space_conflict(path, entities):
        raise BadData(f"{conflict}.")
