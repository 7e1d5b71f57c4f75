"""A stage is one frozen declaration, from which flags, plan, resume key and docs derive."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from bidsapp.io.inputs import Kind

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

Level = Literal["participant", "group"]


@dataclass(frozen=True)
class Stage:
    """A stage at one level. One that works at both is declared twice, with one ``options``."""

    name: str
    level: Level
    summary: str
    options: type
    """A frozen dataclass of ``bidsapp.options.option`` fields, each a flag ``--NAME-FIELD``."""
    reads: tuple[Kind, ...]
    """The kinds of input that it takes, the preferred one first."""
    writes: dict[str, str]
    """What each output holds, by its name after the job's entities. ``.nii.gz`` stands for any
    image format, and capitals for a label: ``contrast-NAME_stat-z_statmap.nii.gz``."""
    citations: tuple[str, ...]
    run: str
    """``module:function`` that takes a ``Job`` and yields outputs; imported when needed."""
    report: str
    """``module:function`` that takes the job's written ``Results`` and yields report blocks."""
    methods_text: Callable[[Any], str]
    """Sentences for a paper's methods section, given the options."""
    uses: tuple[str, ...] = ()
    """The shared options that it depends on, of ``events``, ``contrast``, ``atlas``, ``target``
    (with the covariates) and ``mask``. Cleaning and the seed need no mention."""
    unsuited: Callable[[Job], str | None] = lambda job: None
    """Why the stage cannot run on a job, if so. It opens no image and no confounds table."""
    by_default: bool = True
    """Whether it runs when ``--stages`` is not given."""
    across_tasks: bool = False
    """Whether one group job takes every task; ``Job.split_tasks`` then gives each in turn."""
    narrowed: Callable[[Job], Job] = lambda job: job
    """The job without the inputs that it must not mix with the rest."""
    runs_last: bool = False
    """Whether it waits for the level's other jobs, because it reads what they write."""
    related_tasks: Callable[[Any], tuple[str, ...]] = lambda options: ()
    """Other tasks whose runs it reads through ``Job.related``, given the options."""
    other_files: Callable[[Job], Iterable[Path]] = lambda job: ()
    """Files that it reads besides its inputs and those its options name, for the resume key."""

    def load(self, part: Literal["run", "report"]) -> Callable[..., Any]:
        return resolve_name(getattr(self, part))
