"""Columns of participants.tsv, joined on the subject's id."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from bidsapp.errors import BadData, MissingInput
from bidsapp.io.journal import Journal, listing
from bidsapp.io.tables import groups, mostly_numbers, numbers, read_table, require_column

# BIDS has only n/a, so these are text; but as a group of their own they would be a silent fault.
_MEANT_AS_MISSING = {"n/a", "nan", "#n/a", "null", "-", "?"}


def find_participants(roots: Iterable[Path]) -> Path | None:
    paths = (root / "participants.tsv" for root in roots)
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def read_columns(
    path: Path | None, columns: Sequence[str], subjects: Sequence[str], journal: Journal
) -> pd.DataFrame:
    """The columns for those of the subjects who have a value in each."""
    if not columns:
        return pd.DataFrame(index=list(subjects))
    if path is None:
        raise MissingInput(f"The dataset has no participants.tsv in which to find {columns[0]!r}.")
    table = read_table(path)
    ids = table[require_column(table, "participant_id", path)]
    labels = ids.dropna().str.replace(r"(?i)^sub-", "", regex=True)
    labels = labels[labels.isin(subjects)]
    table = table.loc[labels.index, [require_column(table, name, path) for name in columns]]
    if table.columns.has_duplicates:
        raise BadData(f"--target and --covariates name a column twice: {listing(columns)}.")
    distinct = table.assign(participant_id=labels).drop_duplicates()
    if len(twice := labels[distinct.index][labels[distinct.index].duplicated()]):
        raise BadData(f"{path} has rows that disagree for sub-{twice.iloc[0]}. Keep one row each.")
    table = table.loc[distinct.index]

    values = pd.DataFrame(
        {
            name: _typed(table, found, path)
            for name, found in zip(columns, table.columns, strict=True)
        }
    )
    values = values.set_axis(labels[table.index].tolist()).reindex(list(subjects))
    if len(lacking := values.index[values.isna().any(axis=1)]) == len(values):
        raise BadData(
            f"{path} has no value of {listing(columns)} for any selected subject. Its ids are "
            f"{listing(ids.dropna(), 3) or 'missing'}; the subjects are {listing(subjects, 3)}."
        )
    if len(lacking):
        names = listing((f"sub-{label}" for label in lacking), most=len(lacking))
        journal.exclude(names, f"no value of {' or '.join(columns)} in participants.tsv")
    return values.dropna()


def _typed(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """Numbers if most cells are, so that a stray word is refused and not made a class."""
    cells = table[column].dropna()
    if mostly_numbers(cells):
        return pd.Series(numbers(table, column, path), table.index)
    for line, cell in cells.items():
        if cell.lower() in _MEANT_AS_MISSING:
            raise BadData(f"{path}, line {line}, column {column!r}: write n/a, not {cell!r}.")
    return groups(table, column, path)
