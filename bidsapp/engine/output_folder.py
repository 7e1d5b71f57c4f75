"""Claiming the output folder as a derivative dataset of this app, and of no other."""

from collections.abc import Iterable
from pathlib import Path

from bidsapp import __version__
from bidsapp.engine.records import FORMAT_VERSION, LOG
from bidsapp.engine.request import Request
from bidsapp.errors import CannotWrite, InvalidDataset
from bidsapp.io.datasets import DESCRIPTION, Dataset, dataset_links, describe, subjects_in
from bidsapp.io.inputs import Input
from bidsapp.io.names import parse_name
from bidsapp.io.writing import replace_text, to_json
from bidsapp.stages import STAGES

ENGINE_WRITES = {
    "desc-STAGE_qc.tsv": "Timing, displacement, volumes kept, regressors, degrees of freedom, "
    "events left out and any exclusion, for each run that the stage read.",
    "desc-STAGE_count.nii.gz": "How many subjects cover each location.",
}


def check_output_folder(request: Request, input_roots: Iterable[Path]) -> None:
    """Refuse to write into the input, or among the results of another tool."""
    output_dir = request.settings.output_dir
    for root in {request.settings.bids_dir, *input_roots}:
        for folder in filter(None, [output_dir, request.execution.work_dir]):
            real, inside = folder.resolve(), root.resolve()
            if real.is_relative_to(inside) and inside / "derivatives" not in real.parents:
                raise CannotWrite(
                    f"{folder} lies in the input dataset {root}, which is never written to. Use "
                    f"a folder outside it, or one such as {root / 'derivatives' / 'bidsapp'}."
                )
    try:
        existing: Dataset | None = describe(output_dir)
    except InvalidDataset:
        existing = None
    if existing is None or (
        existing.generator[0] != "bidsapp" if existing.description else subjects_in(output_dir)
    ):
        raise CannotWrite(
            f"{output_dir} holds a dataset that bidsapp did not make. Give a new or empty folder."
        )


def claim_output_folder(request: Request) -> None:
    """Jobs that share the folder write the same files, so it does not matter who is last."""
    settings = request.settings
    for folder in filter(None, [settings.output_dir, request.execution.work_dir]):
        folder.mkdir(parents=True, exist_ok=True)
    before = describe(settings.output_dir).description
    links = {name: root.as_uri() for name, root in dataset_links(settings).items()}
    ours = {
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "bidsapp", "Version": __version__}],
        "DatasetLinks": before.get("DatasetLinks", {}) | links,
        "FormatVersion": FORMAT_VERSION,
    }
    names = [*ENGINE_WRITES, *(name for stage in STAGES for name in stage.writes)]
    suffixes = sorted({parse_name(name).suffix for name in names})
    ignored = ["*.html", "figures", "group", LOG, *(f"*_{suffix}.*" for suffix in suffixes)]
    # What users have added, such as authors or patterns, stays.
    description = {"Name": "bidsapp outputs"} | before | ours
    replace_text(settings.output_dir / DESCRIPTION, to_json(description))
    path = settings.output_dir / ".bidsignore"
    earlier = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    replace_text(path, "\n".join(dict.fromkeys(earlier + ignored)) + "\n")


def roots_of(inputs: Iterable[Input], output_dir: Path) -> set[Path]:
    """The input datasets that are really read."""
    return {root for item in inputs for root in (item.root, item.raw_root) if root} - {output_dir}
