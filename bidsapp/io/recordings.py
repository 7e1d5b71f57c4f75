"""Continuous recordings of the stimulus: ``_stim.tsv.gz`` with its sidecar."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import BadData
from bidsapp.io.inputs import Input
from bidsapp.io.names import parse_name
from bidsapp.io.sidecars import Inheritance, read_json
from bidsapp.io.tables import MISSING, require_file
from bidsapp.numerics.ranges import Interval


@dataclass(frozen=True)
class Recording:
    path: Path
    sidecars: tuple[Path, ...]
    """The most specific last."""

    def read(self) -> tuple[pd.DataFrame, float, float]:
        """The samples, with NaN where there is none; the time of the first; and their spacing."""
        metadata = {key: value for path in self.sidecars for key, value in read_json(path).items()}
        rate, start, names = map(metadata.get, ("SamplingFrequency", "StartTime", "Columns"))
        named = isinstance(names, list) and len(set(map(str, names))) == len(names)
        if not (named and rate in Interval(0, strict=True) and start in Interval()):
            raise BadData(
                f"{self.path} needs a JSON sidecar with SamplingFrequency (Hz), StartTime "
                "(seconds) and Columns (a list of distinct names), as BIDS requires."
            )
        table = _read_samples(self.path)
        if table.shape[1] != len(metadata["Columns"]):
            raise BadData(
                f"{self.path} has {table.shape[1]} columns, but its sidecar names "
                f"{len(metadata['Columns'])}. Correct its Columns."
            )
        table.columns = list(map(str, metadata["Columns"]))
        return table, float(metadata["StartTime"]), 1 / metadata["SamplingFrequency"]


def _read_samples(path: Path) -> pd.DataFrame:
    require_file(path)
    try:
        # In a single column an empty line is a missing sample, and skipping it would shift time.
        table = pd.read_csv(
            path, sep="\t", header=None, dtype=float, na_values=MISSING, skip_blank_lines=False
        )
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise BadData(
            f"{path} must be a gzipped table of numbers with no header row ({error})."
        ) from None
    if np.isinf(table.to_numpy()).any() or table.isna().all().any():
        raise BadData(f"{path} has an infinite value, or a column with no value at all.")
    return table


def find_recordings(source: Input) -> dict[str, Recording]:
    """The recordings that apply to a run, by their ``recording`` label; ``""`` for none."""
    inheritance, found = Inheritance(), {}
    for root in filter(None, [source.raw_root, source.root]):
        files = [*root.glob("*_stim.tsv.gz"), *root.glob(f"sub-{source.subject}/**/*_stim.tsv.gz")]
        for label in sorted({parse_name(f.name).entities.get("recording", "") for f in files}):
            own = {"recording": label} if label else {}
            if paths := inheritance.applicable(root, source.entities, "stim", ".tsv.gz", **own):
                sidecars = inheritance.applicable(root, {**source.entities, **own}, "stim", ".json")
                # One that names the recording outranks a closer one that describes another.
                sidecars.sort(key=lambda path: "recording" in parse_name(path.name).entities)
                found[label] = Recording(paths[-1], tuple(sidecars))
    return found
