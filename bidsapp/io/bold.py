"""BOLD runs, ready for a stage: checked, on one domain, with their nuisance and events."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited
from bidsapp.io.confounds import Nuisance, describe_cleaning, plan_nuisance
from bidsapp.io.denoised import is_low_passed, removed_signals
from bidsapp.io.events import Events, read_events
from bidsapp.io.images import image_shape, open_image, read_mask, sampler_from
from bidsapp.io.inputs import Input, by_subject
from bidsapp.io.journal import Journal
from bidsapp.io.names import Entities
from bidsapp.io.settings import Settings
from bidsapp.io.store import Stored, move_run, store_run
from bidsapp.io.templates import require_same_space
from bidsapp.io.workspace import Workspace, mapped
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.fanout import Mapper, chunks

PERCENT = "% signal change"


@dataclass(frozen=True, eq=False)
class Run:
    """One run. It is small and picklable: its data stay on disk until they are asked for."""

    source: Input
    stored: Stored
    model: Nuisance
    timeline: Events
    low_passed: bool = False
    """Whether another tool's denoising filtered it. Only task models look."""

    @property
    def data(self) -> np.ndarray:
        """Volumes × columns, centred but not cleaned, and zero at censored volumes."""
        return mapped(self.stored.path)

    @property
    def t_r(self) -> float:
        assert self.source.t_r is not None
        return self.source.t_r

    @property
    def entities(self) -> Entities:
        return self.source.entities

    @property
    def keep(self) -> np.ndarray:
        return self.model.keep

    @property
    def nuisance(self) -> np.ndarray:
        return self.model.with_spikes()

    @property
    def trials(self) -> pd.DataFrame:
        return self.timeline.trials

    @cached_property
    def events(self) -> pd.DataFrame:
        return self.timeline.regressors()

    def cleaned(self, columns: slice | np.ndarray = np.s_[:]) -> np.ndarray:
        """The residuals of these columns at full length, with zero at censored volumes."""
        return self.model.remove_from(self.data[:, columns])


@dataclass(frozen=True, eq=False)
class Bold:
    """One subject's runs."""

    domain: Domain
    runs: list[Run]

    @property
    def units(self) -> str:
        return "arbitrary units" if self.runs[0].stored.baseline is None else PERCENT

    def refuse_low_passed(self, harm: str) -> None:
        """For a test that models the noise in time; permuting labels needs no such model."""
        if any(run.low_passed for run in self.runs):
            raise Unsuited(
                f"the denoised runs were low-pass filtered, which makes {harm}; give the "
                "desc-preproc runs, or denoise without that filter"
            )


@dataclass(frozen=True)
class BoldReader:
    settings: Settings
    workspace: Workspace
    journal: Journal
    mapper: Callable[[str], Mapper]
    task_model: bool
    with_events: bool
    streamed: bool = False

    def read(self, inputs: Sequence[Input], common: bool) -> dict[str, Bold]:
        """Each subject's usable runs. All that can be checked is checked before any is read."""
        timelines = (read_events(source, self.settings.events) for source in inputs)
        timed = self.task_model and self.with_events and any(own.path for own in timelines)
        plans = {source.paths: plan for source in inputs if (plan := self._plan(source, timed))}
        usable = [source for source in inputs if source.paths in plans]
        subjects = by_subject(usable)
        self._check_room(subjects)
        stored = self._store([(source, plans[source.paths][0].keep) for source in usable])
        filtered = set()
        for source in usable:
            if self.task_model and source.denoised:
                nuisance, events = plans[source.paths]
                if self._is_low_passed(source, stored, nuisance):
                    filtered.add(source.paths)
                else:
                    plans[source.paths] = self._as_cleaned(source, stored, nuisance), events

        pools = [usable] if common and usable else list(subjects.values())
        moved = self._move([(pool, [stored[source.paths] for source in pool]) for pool in pools])
        found = {}
        for subject, sources in subjects.items():
            runs = [Run(s, moved[s.paths], *plans[s.paths], s.paths in filtered) for s in sources]
            if len({run.stored.baseline is None for run in runs}) > 1:
                raise BadData(
                    f"Some runs of sub-{subject} are centred and others are not, so their units "
                    "differ. Select runs that were preprocessed alike."
                )
            found[subject] = Bold(runs[0].stored.domain, runs)
        return found

    def _plan(self, source: Input, needs_events: bool) -> tuple[Nuisance, Events] | None:
        """A run's nuisance and events, or ``None`` if it is excluded. Records its QC row."""
        assert source.t_r is not None
        n_volumes, _ = image_shape(source.paths)
        self.workspace.require_memory(self._bytes(source), str(source.paths[0]))
        nuisance = plan_nuisance(source, n_volumes, self.settings.cleaning, self.task_model)
        events = read_events(source, self.settings.events) if self.with_events else Events()
        events = events.within(n_volumes * source.t_r)
        reason = self._exclusion(nuisance, source.t_r)
        if needs_events and events.path is None:
            reason = "it has no events, unlike the other runs"
        self.journal.quality[source.name] = {
            "run": source.name,
            "repetition_time": source.t_r,
            "start_time": source.start_time,
            "mean_framewise_displacement": nuisance.mean_displacement,
            "volumes": n_volumes,
            "volumes_kept": int(nuisance.keep.sum()),
            "regressors": nuisance.basis.shape[1],
            "degrees_of_freedom": nuisance.degrees_of_freedom,
            "events": len(events.trials) if self.with_events else None,
            "events_left_out": sum(events.left_out.values()) if self.with_events else None,
            "excluded": reason,
            "confounds": " ".join(nuisance.confounds) or None,
        }
        self.journal.methods[describe_cleaning(source, self.settings.cleaning, self.task_model)] = (
            None
        )
        for text in (*source.notes, *events.notes):
            self.journal.note(text)
        for why, count in events.left_out.items():
            doubtful = why == "after the end of the run"
            self.journal.note(f"{source.name}: left out {count} events {why}.", warning=doubtful)
        if reason:
            self.journal.exclude(source.name, reason)
        return None if reason else (nuisance, events)

    def _is_low_passed(self, source: Input, stored: dict[tuple, Stored], own: Nuisance) -> bool:
        if (key := ("low-passed", source.paths)) not in self.workspace.cache:
            self.workspace.cache[key] = is_low_passed(mapped(stored[source.paths].path), own.keep)
        return bool(self.workspace.cache[key])

    def _as_cleaned(self, source: Input, stored: dict[tuple, Stored], own: Nuisance) -> Nuisance:
        """A design must lose what denoising took from the data, or its effects come out small."""
        signals = removed_signals(mapped(stored[source.paths].path), own.keep)
        if not signals.shape[1]:
            return own
        own = replace(own, regressors=np.hstack([own.regressors, signals]))
        self.journal.quality[source.name] |= {
            "regressors": own.basis.shape[1],
            "degrees_of_freedom": own.degrees_of_freedom,
        }
        self.journal.methods[
            "The signals that denoising had removed were found as the null space of each run, "
            "and were removed from the design too."
        ] = None
        return own

    def _exclusion(self, nuisance: Nuisance, t_r: float) -> str | None:
        cleaning, seconds = self.settings.cleaning, nuisance.keep.sum() * t_r
        if seconds < cleaning.min_seconds:
            return f"{seconds:g} s of data are left, under --min-seconds {cleaning.min_seconds:g}"
        if (left := nuisance.degrees_of_freedom) < cleaning.min_dof:
            return f"{left} degrees of freedom are left, under --min-dof {cleaning.min_dof}"
        return None

    def _bytes(self, source: Input) -> int:
        """The size of a run as masked float32."""
        if (key := ("bytes", source.paths)) not in self.workspace.cache:
            n_volumes, n_columns = image_shape(source.paths)
            if source.mask:
                grid = open_image(source.paths).domain
                n_columns = int(read_mask([source.mask], grid).sum())
            self.workspace.cache[key] = 4 * n_volumes * n_columns
        return int(self.workspace.cache[key])

    def _check_room(self, subjects: dict[str, list[Input]]) -> None:
        on_disk = 0
        for subject, sources in subjects.items():
            what = f"Pooling the {len(sources)} runs of sub-{subject}"
            if not self.streamed:
                self.workspace.require_memory(sum(map(self._bytes, sources)), what)
            on_disk += sum(self._bytes(s) for s in sources if s.paths not in self.workspace.cache)
        self.workspace.require_disk(on_disk)

    def _map_runs(self, label: str, function: Callable, runs: Sequence[tuple]) -> Iterator[Stored]:
        """Each task holds a whole run, so no more are started than fit in memory together."""
        largest = max((self._bytes(run[0]) for run in runs), default=1)
        for batch in chunks(len(runs), self.workspace.at_once(largest)):
            yield from self.mapper(label)(function, runs[batch])

    def _store(self, runs: list[tuple[Input, np.ndarray]]) -> dict[tuple, Stored]:
        # The kept volumes do not depend on the stage, so neither does the stored run.
        new = [run for run in runs if run[0].paths not in self.workspace.cache]
        store = partial(store_run, settings=self.settings, folder=self.workspace.folder)
        for (source, _), stored in zip(
            new, self._map_runs("Reading runs", store, new), strict=True
        ):
            self.workspace.cache[source.paths] = stored
        return {source.paths: self.workspace.cache[source.paths] for source, _ in runs}

    def _move(self, pools: list[tuple[list[Input], list[Stored]]]) -> dict[tuple, Stored]:
        """Bring each pool of runs to the locations that all of them cover."""
        keys: dict[tuple, tuple] = {}
        new: dict[tuple, tuple[Input, Stored, Domain]] = {}
        for sources, stored in pools:
            pool = (tuple(source.paths for source in sources), self.settings.locations.mask)
            keys |= {source.paths: (source.paths, pool) for source in sources}
            if keys[sources[0].paths] not in self.workspace.cache:
                domain = self._shared_domain(sources, stored)
                new |= {
                    keys[s.paths]: (s, own, domain) for s, own in zip(sources, stored, strict=True)
                }
        move = partial(move_run, folder=self.workspace.folder)
        moved = self._map_runs("Aligning runs", move, list(new.values()))
        self.workspace.cache.update(zip(new, moved, strict=True))
        return {paths: self.workspace.cache[key] for paths, key in keys.items()}

    def _shared_domain(self, sources: list[Input], stored: list[Stored]) -> Domain:
        domain = stored[0].domain
        if region := self.settings.locations.mask:
            require_same_space(region[0], sources[0].entities)
            domain = domain.restrict(read_mask(region, domain))
        for source, own in zip(sources[1:], stored[1:], strict=True):
            covered = sampler_from(source.paths[0], own.domain, domain, nearest=True).covered
            if not covered.any():
                raise BadData(f"{source.paths[0]} shares no location with the other runs.")
            if covered.mean() < 0.8:
                lost = f"{1 - covered.mean():.0%} of what the runs before it cover"
                self.journal.note(f"{source.name} lacks {lost}; that is left out.", warning=True)
            domain = domain.restrict(covered)
        return domain
