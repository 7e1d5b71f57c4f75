"""One stage on one pool of inputs: all that a stage's ``run`` can ask for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, Self, TypeVar

import pandas as pd

from bidsapp.errors import BadData, Excluded, Unsuited, UsageError
from bidsapp.io import atlas, events, series
from bidsapp.io.bold import Bold, BoldReader
from bidsapp.io.inputs import Input, Kind, in_template, space_of
from bidsapp.io.journal import Journal
from bidsapp.io.maps import GroupMaps, gather_maps
from bidsapp.io.names import Entities, natural_key, shared_entities, to_label, to_labels
from bidsapp.io.participants import find_participants, read_columns
from bidsapp.io.settings import Settings
from bidsapp.io.workspace import Workspace
from bidsapp.numerics.fanout import Mapper
from bidsapp.stages.declaration import Stage

Options = TypeVar("Options")


@dataclass(frozen=True)
class Job(Generic[Options]):
    """A participant's pooled runs of a task, or a group's inputs for a task."""

    stage: Stage
    options: Options
    settings: Settings
    inputs: tuple[Input, ...]
    by_name: bool = False
    """Whether the user asked for this stage with ``--stages``."""
    related_inputs: Mapping[str, tuple[Input, ...]] = field(default_factory=dict)
    every_run: Iterable[Input] = ()
    """With ``--contrast``, the runs of every subject and task, to tell a slip from a
    condition that only this job lacks."""
    device: str = "cpu"
    """``"cpu"`` or ``"cuda"``."""
    mapper: Callable[[str], Mapper] = lambda label: map
    """``job.mapper("Fitting HRFs")`` is a ``map`` that uses the workers and shows progress."""
    workspace: Workspace = field(default_factory=Workspace)
    journal: Journal = field(default_factory=Journal)

    # What is known without opening an image.

    @property
    def entities(self) -> Entities:
        """Those that all inputs share, with which every output's name starts."""
        shared = shared_entities(item.entities for item in self.inputs)
        own = ("contrast", "sub") if self.stage.level == "group" else ("contrast",)
        return {key: value for key, value in shared.items() if key not in own}

    @property
    def kind(self) -> Kind:
        return self.inputs[0].kind

    @property
    def task(self) -> str:
        return self.entities.get("task", "")

    @property
    def subjects(self) -> list[str]:
        """Labels, without ``sub-``."""
        return sorted({item.subject for item in self.inputs}, key=natural_key)

    @property
    def in_template(self) -> bool:
        return in_template(self.inputs[0].entities)

    @property
    def seed(self) -> int:
        return self.settings.model.random_seed

    @property
    def target(self) -> str | None:
        return self.settings.model.target

    def trials(self) -> list[pd.DataFrame]:
        """The events of each input, as in ``Run.trials``; empty where it has none."""
        return [events.read_events(item, self.settings.events).trials for item in self.inputs]

    def conditions(self) -> list[str]:
        """The conditions of all inputs, without modulators. Two spellings of one are refused."""
        names = {name for trials in self.trials() for name in trials["trial_type"]}
        return list(to_labels(sorted(names, key=natural_key)))

    def contrast_expressions(self) -> dict[str, str]:
        """``--contrast`` as expressions by name; empty when each condition is its own contrast."""
        given: dict[str, str] = {}
        for text in self.settings.model.contrast:
            name, _, expression = (part.strip() for part in text.partition("="))
            if name in given or not name:
                raise UsageError(f"--contrast {text!r}: give each contrast a name of its own.")
            given[name] = expression or name
        to_labels(given)
        return given

    def map_contrasts(self) -> list[str]:
        """The labels of the input maps' contrasts; with ``--contrast``, those named, in order."""
        found = {item.entities["contrast"] for item in self.inputs}
        named = [to_label(name) for name in self.contrast_expressions()]
        return (
            [name for name in named if name in found] if named else sorted(found, key=natural_key)
        )

    def atlas_unsuited(self) -> str | None:
        """Why region series cannot be had from the inputs, if so."""
        if self.kind is Kind.SERIES:
            return None
        return atlas.unsuited(self.settings.model.atlas, self.inputs[0])

    def related(self, task: str) -> Self:
        """The same job on the runs of one of the stage's ``related_tasks``."""
        if not self.related_inputs.get(task):
            raise BadData(f"The selected subjects have no runs of the task {task!r}.")
        return replace(self, inputs=self.related_inputs[task])

    def of_subjects(self, subjects: Iterable[str]) -> Self:
        """The same job without the other subjects, who then cannot shrink the group mask."""
        kept = set(subjects)
        return replace(self, inputs=tuple(i for i in self.inputs if i.subject in kept))

    def split_tasks(self) -> dict[str, Self]:
        """For a stage that works across tasks, the job of each task."""
        tasks = sorted({item.entities.get("task", "") for item in self.inputs})
        return {
            task: replace(
                self, inputs=tuple(i for i in self.inputs if i.entities.get("task", "") == task)
            )
            for task in tasks
        }

    def participants(self, subjects: list[str] | None = None) -> pd.DataFrame:
        """``--target``, then ``--covariates``, indexed by subject label, in the order given.

        A column is float where all its values are numbers, and text otherwise. Subjects who
        lack a value are left out and listed.
        """
        model = self.settings.model
        columns = [*filter(None, [model.target]), *model.covariates]
        return read_columns(
            self.participants_file, columns, subjects or self.subjects, self.journal
        )

    @property
    def participants_file(self) -> Path | None:
        roots = [self.settings.bids_dir, self.inputs[0].root, self.inputs[0].raw_root]
        return find_participants(filter(None, roots))

    # What reads data. Exclusions, notes and the QC table are recorded on the way.

    def bold(self, *, task_model: bool) -> Bold:
        """One participant's runs. ``task_model`` chooses the default confounds."""
        (found,) = self.bolds(task_model=task_model).values()
        return found

    def bolds(
        self, *, task_model: bool, common: bool = False, streamed: bool = False
    ) -> dict[str, Bold]:
        """Each subject's runs, on a domain of their own or a ``common`` one.

        The data stay on disk until they are used. A subject with no usable run is left out.
        Runs that are ``streamed`` need memory for one at a time, not for all of a subject's.
        """
        if common:
            self._require_template()
        reader = BoldReader(
            self._reading_settings(),
            self.workspace,
            self.journal,
            self.mapper,
            task_model,
            with_events="events" in self.stage.uses,
            streamed=streamed,
        )
        if not (found := reader.read(self.inputs, common)):
            raise Excluded("every run was excluded")
        return found

    def region_series(self) -> series.RegionSeries:
        """One participant's denoised series in the regions of ``--atlas``, or those given."""
        if self.kind is Kind.SERIES:
            return series.read_series(self.inputs, self.journal)
        runs = self.bold(task_model=False)
        regions = atlas.load_atlas(self.settings.model.atlas, self.inputs[0], runs.domain)
        return series.extract_series(runs, regions, self.journal)

    def group_series(self) -> series.GroupSeries:
        """Every subject's region series, on one common set of regions."""
        return series.gather_series(self.inputs, self.workspace, self.journal)

    def maps(self, *contrasts: str) -> GroupMaps:
        """The maps of the subjects who have all these contrasts, inside the group mask."""
        self._require_template()
        return gather_maps(
            self.inputs,
            contrasts,
            self._reading_settings(),
            self.journal,
            self.mapper("Reading maps"),
        )

    def methods_text(self) -> str:
        """For a paper: how the data were cleaned and what the stage did."""
        return " ".join([*self.journal.methods, self.stage.methods_text(self.options)])

    def _require_template(self) -> None:
        if not self.in_template:
            space = space_of(self.inputs[0].entities)
            raise Unsuited(f"subjects cannot be compared voxel by voxel in {space} space")

    def _reading_settings(self) -> Settings:
        if "mask" in self.stage.uses:
            return self.settings
        return replace(self.settings, locations=replace(self.settings.locations, mask=()))
