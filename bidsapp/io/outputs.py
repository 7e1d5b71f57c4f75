"""What a stage yields. The engine names, writes and records it.

``entities`` add to the job's own, and their values may be any text: they go through
``names.to_label``. A group stage that adds ``sub`` writes that subject's file in ``group/``.
``metadata`` goes in the JSON sidecar, beside the options and sources that the engine adds.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from bidsapp.numerics.domain import Domain


@dataclass(frozen=True)
class Map:
    """One map, or one per row, in the domain's own format. With ``t_r``, a time series."""

    entities: Mapping[str, str]
    values: np.ndarray
    domain: Domain
    metadata: Mapping[str, Any] = field(default_factory=dict)
    suffix: str = "statmap"
    t_r: float | None = None


@dataclass(frozen=True)
class Table:
    """A TSV file. The index is not written, and missing values are ``n/a``."""

    entities: Mapping[str, str]
    frame: pd.DataFrame
    suffix: str
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Arrays:
    """Plain arrays of numbers or text in an ``.npz`` file, such as a saved model."""

    entities: Mapping[str, str]
    arrays: Mapping[str, np.ndarray]
    suffix: str = "model"
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Note:
    """A line for the log and the report. A warning also shows in the report's summary."""

    text: str
    warning: bool = False


Output = Map | Table | Arrays | Note
