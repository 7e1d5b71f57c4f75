"""Reading back what a job wrote, from which its report is made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.io.images import read_maps
from bidsapp.io.inputs import in_template, space_of
from bidsapp.io.names import Entities, parse_name, to_label
from bidsapp.io.sidecars import read_json, sidecar_of
from bidsapp.io.tables import read_arrays
from bidsapp.numerics.domain import Domain


@dataclass(frozen=True)
class Written:
    """One output: a file, or a GIFTI for each hemisphere."""

    paths: tuple[Path, ...]
    add_geometry: Callable[[Domain], Domain] = lambda domain: domain

    @cached_property
    def entities(self) -> Entities:
        return parse_name(self.paths[0].name).entities

    @property
    def suffix(self) -> str:
        return parse_name(self.paths[0].name).suffix

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return read_json(sidecar_of(self.paths[0]))

    def table(self) -> pd.DataFrame:
        """The table, in which the columns that were written as text are text again."""
        text = dict.fromkeys(self.metadata.get("TextColumns", []), str)
        return pd.read_csv(
            self.paths[0], sep="\t", dtype=text, na_values="n/a", keep_default_na=False
        )

    def map(self) -> tuple[np.ndarray, Domain]:
        """The values (with a row per map, if several) and the domain in which they are not NaN."""
        values, domain = read_maps(self.paths)
        inside = ~np.isnan(values).all(axis=0)
        values = values[:, inside]
        return values[0] if len(values) == 1 else values, self.add_geometry(domain.restrict(inside))

    def arrays(self) -> dict[str, np.ndarray]:
        return read_arrays(self.paths[0])


@dataclass(frozen=True)
class Results:
    """The outputs of one job, in the order in which they were yielded."""

    entities: Entities
    outputs: tuple[Written, ...]

    @property
    def in_mni(self) -> bool:
        """Whether maps can be drawn over the adult MNI template."""
        return in_template(self.entities) and space_of(self.entities).startswith("MNI152")

    def find(self, suffix: str, **entities: str | None) -> list[Written]:
        """The outputs with this suffix and these entities; ``None`` means without that entity."""
        wanted = {key: value and to_label(value) for key, value in entities.items()}
        return [
            output
            for output in self.outputs
            if output.suffix == suffix
            and all(output.entities.get(key) == value for key, value in wanted.items())
        ]

    def one(self, suffix: str, **entities: str | None) -> Written:
        """The first such output, which must exist."""
        return self.find(suffix, **entities)[0]
