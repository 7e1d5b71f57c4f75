"""Which folders hold the preprocessed data, and what to say when none does."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidsapp.errors import AppError, BadData, InvalidDataset, MissingInput, Unreadable, unreadable
from bidsapp.io.settings import Settings
from bidsapp.io.sidecars import read_json

DESCRIPTION = "dataset_description.json"


@dataclass(frozen=True)
class Dataset:
    root: Path
    description: dict[str, Any]
    raw_root: Path | None = None

    @property
    def generator(self) -> tuple[str, str]:
        """The name, in lower case, and the version of the tool that made the dataset."""
        tool = self.description.get("GeneratedBy") or self.description.get("PipelineDescription")
        tool = tool[0] if isinstance(tool, list) else tool
        if not isinstance(tool, dict):
            return "", ""
        return str(tool.get("Name", "")).lower(), str(tool.get("Version", ""))

    @property
    def subjects(self) -> set[str]:
        return subjects_in(self.root)


def subjects_in(root: Path) -> set[str]:
    return {path.name.removeprefix("sub-") for path in root.glob("sub-*/")}


def describe(root: Path, raw_root: Path | None = None) -> Dataset:
    try:
        described = (root / DESCRIPTION).exists() or (root / DESCRIPTION).is_symlink()
        return Dataset(root, read_json(root / DESCRIPTION) if described else {}, raw_root)
    except BadData as error:
        raise InvalidDataset(str(error)) from None


def find_datasets(settings: Settings) -> list[Dataset]:
    """``--derivatives``, or else ``BIDS_DIR`` and the datasets under its ``derivatives``."""
    root, given = settings.bids_dir, settings.selection.derivatives
    for folder in (root, *given):
        if not folder.is_dir():
            raise MissingInput(f"There is no folder {folder}.")
    own = describe(root, _raw_behind(root))
    patterns = ("derivatives/", "derivatives/*/", "derivatives/*/fmriprep/")
    below = [folder for pattern in patterns for folder in sorted(root.glob(pattern))]
    found = [
        describe(folder, own.raw_root if folder.samefile(root) else root)
        for folder in given or below
        if given or (subjects_in(folder) and not folder.name.startswith("sub-"))
    ]
    if not own.description and not any(dataset.description for dataset in found):
        raise InvalidDataset(
            f"{root} is not a BIDS dataset: it has no {DESCRIPTION}. Give the folder of the raw "
            "data, with fMRIPrep's output under derivatives/, or that output itself."
        )
    return found if given else [own, *(d for d in found if d.generator[0] != "bidsapp")]


def dataset_links(settings: Settings) -> dict[str, Path]:
    """The input datasets, by the names that BIDS URIs give them."""
    given = enumerate(settings.selection.derivatives, 1)
    links = {"input": settings.bids_dir}
    links |= {f"derivatives{number if number > 1 else ''}": root for number, root in given}
    return links | ({"raw": raw} if (raw := _raw_behind(settings.bids_dir)) else {})


def _raw_behind(root: Path) -> Path | None:
    """The raw dataset of a derivative, in the places where BIDS puts it."""
    above = [folder.parent for folder in root.parents[:2] if folder.name == "derivatives"]
    inside = [root / "sourcedata" / "raw", root / "sourcedata" / "rawdata", root / "sourcedata"]
    return next((folder for folder in [*above, *inside] if subjects_in(folder)), None)


def why_nothing(datasets: list[Dataset], bids_dir: Path) -> AppError:
    """The cause of there being no preprocessed data."""
    below = bids_dir / "derivatives"
    if closed := next(filter(unreadable, [below, *sorted(below.glob("*/"))]), None):
        return Unreadable.at(closed)
    for dataset in datasets:
        name, version = dataset.generator
        old_names = any(dataset.root.glob("sub-*/**/*_bold_space-*_preproc.nii*"))
        if old_names or ("fmriprep" in name and re.match(r"0\.[1-9]|1\.[01]\.", version)):
            return InvalidDataset(
                f"{dataset.root} was made by fMRIPrep {version or 'before 1.2'}, which predates "
                "BIDS derivatives. Run fMRIPrep 20 or later."
            )
        if any(dataset.root.glob("sub-*/**/*_desc-hmc_xfm.txt")):
            return MissingInput(
                f"{dataset.root} has transforms but no preprocessed BOLD, as fMRIPrep leaves them "
                "with `--level minimal` or `resampling`. Run it again with `--level full`."
            )
    return MissingInput(
        f"{bids_dir} has no preprocessed BOLD (desc-preproc_bold), region series or effect maps. "
        "Run fMRIPrep first, and put its output under derivatives/ or give it with --derivatives."
    )
