"""The one reader of text files and tables. It reads what BIDS allows and names what it does not."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, MissingInput, Unreadable
from bidsapp.io.journal import listing

MISSING = ("n/a", "")
_LARGEST_FILE = 2**30
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_SEPARATORS = {",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}


def require_file(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise MissingInput(f"{path} is a link to content that is missing. Run `datalad get` on it.")
    if not path.is_file():
        raise MissingInput(f"There is no file {path}.")


def read_text(path: Path) -> str:
    require_file(path)
    if path.stat().st_size > _LARGEST_FILE:
        raise BadData(f"{path} is larger than the limit of 1 GB for a text file.")
    try:
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except PermissionError:
        raise Unreadable.at(path) from None
    except UnicodeDecodeError:
        raise BadData(f"{path} is not UTF-8 text, as BIDS requires. Save it as UTF-8.") from None


def read_table(path: Path) -> pd.DataFrame:
    """A TSV file as text cells, with ``None`` for missing ones, indexed by line number."""
    rows = _read_rows(path)
    if not rows:
        raise BadData(f"{path} is empty; it needs at least a header row.")
    header = rows.pop(next(iter(rows)))
    while not header[-1]:
        header.pop()
    _check_header(header, path)
    for line, cells in rows.items():
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise BadData(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)} "
                f"({listing(header, 4)}). The first line must name the columns, and each row "
                "needs one tab-separated cell for each, with n/a where there is no value."
            )
    kept = [[None if c in MISSING else c for c in cells[: len(header)]] for cells in rows.values()]
    return pd.DataFrame(kept, index=list(rows), columns=header, dtype=object)


def _read_rows(path: Path) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(read_text(path)), delimiter="\t", skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    try:
        for cells in reader:
            if any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error("an earlier quotation mark is not closed")
            if any(stripped := [cell.strip() for cell in cells]):
                rows[reader.line_num] = stripped
    except csv.Error as error:
        raise BadData(f"{path}, line {reader.line_num}: {error}.") from None
    return rows


def _check_header(header: list[str], path: Path) -> None:
    if len(header) == 1:
        for separator, name in _SEPARATORS.items():
            if separator in header[0]:
                raise BadData(
                    f"{path} starts with {header[0][:60]!r}, which has {name} but no tabs. BIDS "
                    "requires the first line to name the columns, separated by tabs."
                )
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise BadData(f"{path} has more than one column named {listing(repeated)}. Rename them.")


def find_column(table: pd.DataFrame, name: str, path: Path) -> str | None:
    """The column of this name or, failing that, the one that differs from it only in spelling."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if _plain(column) == _plain(name)]
    if len(alike) > 1:
        raise BadData(f"{path}: {name!r} could be any of the columns {listing(alike)}.")
    return alike[0] if alike else None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()


def require_column(table: pd.DataFrame, name: str, path: Path, remedy: str = "") -> str:
    if (column := find_column(table, name, path)) is None:
        raise BadData(f"{path} has no column {name!r}; it has {listing(table.columns)}. {remedy}")
    return column


def is_number(cell: str) -> bool:
    """Whether a cell was meant as a number, even if with a decimal comma."""
    return bool(_NUMBER.fullmatch(cell) or _DECIMAL_COMMA.fullmatch(cell))


def numbers(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    """A column as floats, with NaN for missing cells."""
    cells = table[column]
    for line, cell in cells.items():
        if cell is not None and not (_NUMBER.fullmatch(cell) and abs(float(cell)) < np.inf):
            remedy = (
                "BIDS requires a decimal point, not a decimal comma"
                if _DECIMAL_COMMA.fullmatch(cell)
                else "Write a plain number, or n/a where there is none"
            )
            raise BadData(
                f"{path}, line {line}, column {column!r}: {cell!r} is not a number. {remedy}."
            )
    return np.array(cells.tolist(), dtype=float)


def mostly_numbers(cells: pd.Series) -> bool:
    """Whether a column was meant as numbers, so that a word in it is a slip and no class."""
    return sum(map(is_number, cells.dropna())) * 2 > cells.count()


def groups(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """A column that names groups, none of which may be spelled in two ways."""
    spellings: dict[str, str] = {}
    for line, cell in table[column].dropna().items():
        plain = " ".join(unicodedata.normalize("NFKC", cell).casefold().rstrip(".").split())
        if (other := spellings.setdefault(plain, cell)) != cell:
            raise BadData(
                f"{path}, line {line}, column {column!r}: {cell!r} and {other!r} differ only in "
                "letter case or typing. Spell each group in one way."
            )
    return table[column]


def read_numbers(path: Path) -> pd.DataFrame:
    """A table that holds only numbers. Large clean ones are parsed in C, many times faster."""
    first, _, body = read_text(path).partition("\n")
    header = first.split("\t")
    if body.strip() and all(re.fullmatch(r'[^\s",;]+', name) for name in header):
        try:
            lines = body.replace("n/a", "nan").splitlines()
            values = np.loadtxt(lines, delimiter="\t", ndmin=2, comments=None)
            if len(set(header)) == len(header) and not np.isinf(values).any():
                return pd.DataFrame(values, columns=header)
        except ValueError:
            pass  # The general reader takes the file, or says what is wrong with it.
    table = read_table(path)
    return pd.DataFrame({column: numbers(table, column, path) for column in table.columns})


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The plain arrays of an ``.npz`` file; pickled objects are refused."""
    require_file(path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadData(f"{path} is not an .npz file of plain arrays ({error}).") from None
