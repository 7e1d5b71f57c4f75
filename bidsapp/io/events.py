"""Events files: conditions, modulators and the run's clock."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, UsageError
from bidsapp.io.inputs import Input
from bidsapp.io.journal import listing
from bidsapp.io.names import to_label
from bidsapp.io.settings import EventRules
from bidsapp.io.tables import (
    find_column,
    is_number,
    mostly_numbers,
    numbers,
    read_table,
    require_column,
)

ONLY_CONDITION = "event"
# A run that was stopped early leaves events past its end, but not this many lengths past it.
_FAR_PAST_THE_END = 10
_RESPONSE_SECONDS = 32.0
# Long events of one condition do not cover their run this many times over.
_MOST_OVERLAP = 5


def _no_trials() -> pd.DataFrame:
    return pd.DataFrame({"onset": [], "duration": [], "trial_type": pd.Series(dtype=object)})


@dataclass(frozen=True)
class Events:
    trials: pd.DataFrame = field(default_factory=_no_trials)
    """A row per event, in time order, with the first volume at time 0."""
    modulators: tuple[str, ...] = ()
    path: Path | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    """How many rows were left out, by reason."""
    notes: tuple[str, ...] = ()

    def without(self, rows: Iterable[bool], reason: str) -> Self:
        dropped = np.fromiter(rows, bool)
        if not dropped.any():
            return self
        counts = {**self.left_out, reason: int(dropped.sum())}
        return replace(self, trials=self.trials[~dropped].reset_index(drop=True), left_out=counts)

    def within(self, seconds: float) -> Self:
        """The events that can affect a run of this length."""
        onsets = self.trials["onset"]
        if len(onsets) and (onsets.max() > _FAR_PAST_THE_END * seconds or onsets.min() >= seconds):
            raise BadData(
                f"{self.path}: onsets reach {onsets.max():g}, but the run lasts {seconds:g} s. Are "
                "they in milliseconds? BIDS requires seconds from the start of the run."
            )
        events = self.without(onsets >= seconds, "after the end of the run")
        ends = events.trials["onset"] + events.trials["duration"]
        events = events.without(ends < -_RESPONSE_SECONDS, "long before the run")
        for name, durations in events.trials.groupby("trial_type")["duration"]:
            overlap = durations.clip(upper=seconds).sum() / seconds
            if overlap >= _MOST_OVERLAP and durations.median() > _RESPONSE_SECONDS:
                raise BadData(
                    f"{self.path}: the {len(durations)} events of {name!r} last about "
                    f"{durations.median():g} s each, in a run of {seconds:g} s. Are the durations "
                    "in milliseconds? BIDS requires seconds."
                )
        return events

    def column(self, name: str, flag: str) -> pd.Series:
        """The column that an option names. A stray word among numbers is refused."""
        assert self.path is not None
        remedy = f"Check {flag}, or choose the task with --task-label."
        cells = self.trials[require_column(self.trials, name, self.path, remedy)]
        if pd.api.types.is_numeric_dtype(cells) or cells.name == "trial_type":
            return cells
        if mostly_numbers(cells):
            stray = next(cell for cell in cells.dropna() if not _is_plain_number(cell))
            raise BadData(
                f"{self.path}, column {cells.name!r}: {stray!r} is not a number, as most cells "
                "are. Write numbers with a decimal point, and n/a where there is none."
            )
        return cells

    def regressors(self) -> pd.DataFrame:
        """The rows of a design: the trials, then those of each modulated condition."""
        plain = self.trials[["onset", "duration", "trial_type"]]
        parts = [plain.assign(modulation=self.trials.get("modulation", 1.0))]
        for column in self.modulators:
            values = self.trials[column].groupby(plain["trial_type"])
            varies = (values.transform("nunique") > 1) & self.trials[column].notna()
            centred = self.trials[column] - values.transform("mean")
            named = plain["trial_type"] + f"_x_{column}"
            parts.append(plain.assign(trial_type=named, modulation=centred)[varies])
        return pd.concat(parts, ignore_index=True)


def read_events(source: Input, rules: EventRules) -> Events:
    path = source.events
    if path is None or (path.exists() and not path.stat().st_size):
        return Events()
    table = read_table(path)
    if table.empty:
        return Events()
    onset, duration = (require_column(table, name, path) for name in ("onset", "duration"))
    trials = pd.DataFrame(
        {
            "onset": numbers(table, onset, path) - source.start_time,
            "duration": _durations(table, duration, path),
            "trial_type": _conditions(table, rules, path),
        },
        index=table.index,
    )
    remedy = "Check --modulators, or choose the task with --task-label."
    numeric = {name: require_column(table, name, path, remedy) for name in rules.modulators}
    if amplitude := find_column(table, "modulation", path):
        numeric["modulation"] = amplitude
    named = find_column(table, "trial_type", path)
    if shown := find_column(table, "stim_file", path):
        table = table.rename(columns={shown: "stim_file"})
    taken = {onset, duration, named, *trials.columns, *numeric, *numeric.values()}
    others = {name: _as_read(table[name]) for name in table.columns if name not in taken}
    others |= {
        name: numbers(table, column, path) for name, column in numeric.items() if name not in trials
    }
    trials = pd.concat([trials, pd.DataFrame(others, index=table.index)], axis=1)

    notes = []
    if unknown := int((trials["duration"].isna() & trials["onset"].notna()).sum()):
        notes.append(f"{path.name}: {unknown} events have no duration and count as impulses.")
    if not named and not rules.condition_column:
        notes.append("Without trial_type all events are one condition; see --condition-column.")
    if amplitude:
        notes.append(f"{path.name}: the column {amplitude!r} scales each event's amplitude.")
    events = Events(trials.fillna({"duration": 0.0}), rules.modulators, path, notes=tuple(notes))
    events = _usable(events, rules)
    ordered = events.trials.sort_values(["onset", "trial_type", "duration"], ignore_index=True)
    return replace(events, trials=ordered)


def _usable(events: Events, rules: EventRules) -> Events:
    events = events.without(events.trials["onset"].isna(), "without an onset")
    events = events.without(events.trials["trial_type"].isna(), "without a condition")
    events = events.without(events.trials.duplicated(), "that repeat another row in full")
    if "modulation" in events.trials:
        events = events.without(events.trials["modulation"].isna(), "without a modulation")
    if rules.keep_conditions:
        kept = events.trials["trial_type"].isin(map(_typed, rules.keep_conditions))
        events = events.without(~kept, "of conditions not in --keep-conditions")
    return events


def _durations(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    durations = numbers(table, column, path)
    # Logging software leaves rounding errors below a millisecond.
    if (negative := durations < -1e-3).any():
        raise BadData(
            f"{path}, line {table.index[negative][0]}: the duration is negative. "
            "Write seconds, 0 for an impulse, or n/a."
        )
    return np.maximum(durations, 0)


def _conditions(table: pd.DataFrame, rules: EventRules, path: Path) -> pd.Series:
    if rules.condition_column:
        remedy = "Check --condition-column, or choose the task with --task-label."
        column: str | None = require_column(table, rules.condition_column, path, remedy)
    else:
        column = find_column(table, "trial_type", path)
    if column is None or table[column].isna().all():
        return pd.Series(ONLY_CONDITION, table.index, object)
    renamed = merged_names(rules)
    _check_near_misses(table[column], {*renamed, *map(_typed, rules.keep_conditions)}, path)
    return pd.Series([renamed.get(name, name) for name in table[column]], table.index, object)


def _check_near_misses(names: pd.Series, in_options: set[str], path: Path) -> None:
    """An option that names ``face`` would otherwise pass over ``Face`` unseen."""
    meant = {to_label(name).lower(): name for name in in_options}
    for line, name in names.dropna().drop_duplicates().items() if meant else ():
        if name not in in_options and (other := meant.get(to_label(name).lower())):
            raise BadData(
                f"{path}, line {line}: is {name!r} the condition {other!r}? Spell it in one way, "
                "or join or rename them with --merge-conditions."
            )


def _as_read(cells: pd.Series) -> pd.Series:
    """A column that no option names: numbers if it holds nothing else."""
    return cells.astype(float) if all(map(_is_plain_number, cells.dropna())) else cells


def _is_plain_number(cell: str) -> bool:
    return is_number(cell) and "," not in cell


def _typed(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def merged_names(rules: EventRules) -> dict[str, str]:
    """The new name of each condition in ``--merge-conditions``."""
    renamed: dict[str, str] = {}
    for rule in rules.merge_conditions:
        new, _, olds = map(_typed, rule.partition("="))
        if not new or not olds:
            raise UsageError(f"--merge-conditions {rule!r}: write it as NEW=OLD,OLD.")
        for old in map(_typed, olds.split(",")):
            if renamed.setdefault(old, new) != new:
                raise UsageError(f"--merge-conditions puts {old!r} in two conditions.")
    return renamed


def check_condition_names(inputs: Iterable[Input], rules: EventRules) -> None:
    """Refuse a name in the options that no run has, since a slip would drop events unseen."""
    renamed = merged_names(rules)
    unseen = set(renamed) | (set(map(_typed, rules.keep_conditions)) - set(renamed.values()))
    seen: set[str] = set()
    for source in inputs if unseen else ():
        try:
            plain = read_events(source, EventRules(rules.condition_column))
        except BadData:
            continue  # The job that reads this file reports it.
        seen.update(plain.trials["trial_type"])
        if unseen <= seen:
            return
    if seen and (missing := unseen - seen):
        raise UsageError(
            f"No run has the condition {listing(map(repr, sorted(missing)))}. "
            f"The conditions are {listing(sorted(seen), 30)}."
        )
