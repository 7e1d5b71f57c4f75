"""Region-by-region matrices as tables: square, with a header of names and no index column."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData
from bidsapp.io.outputs import Table
from bidsapp.io.tables import read_numbers


def relmat(
    entities: Mapping[str, str],
    matrix: np.ndarray,
    names: pd.Series,
    present: np.ndarray,
    metadata: Mapping[str, Any],
) -> Table:
    """The matrix of the ``present`` regions at the atlas's full size, with n/a for the others."""
    full = np.full((len(present), len(present)), np.nan)
    full[np.ix_(present, present)] = matrix
    return Table(entities, pd.DataFrame(full, columns=names), "relmat", metadata)


def grouping(regions: pd.DataFrame) -> str:
    """The column that groups regions: the atlas's networks, or else the communities found."""
    return "network" if "network" in regions and regions["network"].notna().any() else "community"


def read_relmat(path: Path, names: pd.Series) -> np.ndarray:
    """The rows and columns of the named regions, in that order. They must all be there."""
    frame = read_numbers(path).drop(columns="", errors="ignore")
    if frame.shape[0] != frame.shape[1]:
        raise BadData(
            f"{path} has {frame.shape[0]} rows and {frame.shape[1]} columns. It must be square, "
            "under one line of region names."
        )
    positions = frame.columns.get_indexer(names)
    if len(lacking := names[positions < 0]):
        raise BadData(
            f"{path} lacks {len(lacking)} regions, such as {lacking.iloc[0]!r}. Its first line "
            "must name the atlas's regions."
        )
    return frame.to_numpy()[np.ix_(positions, positions)]
