"""Reads a table as spreadsheets and people really save it."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import read_text

MAX_TABLE_BYTES = 256 * 1024 * 1024

_MILLIONS = re.compile(r"\d{1,3}([,.'\s])\d{3}(?:\1\d{3})+")
# Where commas do not separate cells, one mark alone may group thousands or begin the decimals.
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(slots=True)
class Row:
    place: str
    cells: dict[str, str]
    decimal_comma: bool

    def error(self, problem: str) -> BadInputError:
        return BadInputError(f"{self.place}: {problem}")

    def number(self, column: str, lowest: float, highest: float) -> float:
        """A cell that is empty or absent is `lowest`."""
        text = self.cells.get(column, "")
        if grouped := _MILLIONS.fullmatch(text):
            text = text.replace(grouped[1], "")
        if self.decimal_comma and _GROUPED.fullmatch(text):
            raise self.error(
                f"{column} is {text!r}, which could be a thousand times larger; drop the mark or add a 0"
            )
        try:
            value = float(text.replace(",", ".") if self.decimal_comma else text) if text else lowest
        except ValueError:
            value = math.nan
        if not lowest <= value <= highest:
            raise self.error(f"{column} is {text!r:.40}; it must be a number from {lowest:g} to {highest:g}")
        return value

    def whole_number(self, column: str, lowest: int, highest: int) -> int:
        value = self.number(column, lowest, highest)
        if value % 1:
            raise self.error(f"{column} is {self.cells[column]!r:.40}; it must be a whole number")
        return int(value)


def read_rows(path: Path, *, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Columns are found by heading, in any case, and others are ignored. `#` starts a comment line."""
    text = read_text(path, max_bytes=MAX_TABLE_BYTES)
    title_lines, first_line = _find_headings(text, required)
    separator = max(",;\t| ", key=lambda mark: (mark in first_line and mark != " ", first_line.count(mark)))
    numbered = enumerate(io.StringIO(text))
    lines = ("\n" if number < title_lines or _is_blank(line) else line for number, line in numbered)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = ([cell.strip() for cell in row] for row in reader if row)
        headings = [heading.lower().replace("-", "_").replace(" ", "_") for heading in next(rows, [])]
        _check_headings(path, headings, required, optional)
        for cells in rows:
            row = Row(
                f"{path}: line {reader.line_num}", dict(zip(headings, cells, strict=False)), separator != ","
            )
            if any(cells[len(headings) :]):
                raise row.error(f"it has {len(cells)} cells, and there are {len(headings)} headings")
            for column in required:
                if not row.cells.get(column):
                    raise row.error(f"{column} is empty")
            yield row
    except csv.Error as error:
        raise BadInputError(f"{path}: line {reader.line_num}: {error}") from None


def _find_headings(text: str, required: Sequence[str]) -> tuple[int, str]:
    """Passes over a title. If no early line has the headings, the first line is what the error is about."""
    early = [(n, line) for n, line in enumerate(islice(io.StringIO(text), 1000)) if not _is_blank(line)]
    with_headings = (
        (number, line) for number, line in early if set(re.findall(r"\w+", line.lower())).issuperset(required)
    )
    return next(with_headings, early[0] if early else (0, ""))


def _is_blank(line: str) -> bool:
    return not line.strip(' \t\n,;|"') or line.lstrip().startswith("#") or line.lower().startswith("sep=")


def _check_headings(
    path: Path, headings: list[str], required: Sequence[str], optional: Sequence[str]
) -> None:
    for column in (*required, *optional):
        if headings.count(column) > 1:
            raise BadInputError(f"{path}: two columns are called {column}")
        if column in required and column not in headings:
            raise BadInputError(
                f"{path}: no column is called {column}; the first line must name {', '.join(required)}"
            )
