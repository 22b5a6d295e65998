"""The look that every table shares. Text is never read as markup, and a figure is never cut short."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

Cell = str | Text

_GAP = "  "
_PIPE_WIDTH = 110


def make_console() -> Console:
    return Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH
    )


def print_table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """A heading that starts with ">" is a column of figures, set to the right."""
    lines: list[Sequence[Cell]] = [[Text(heading.removeprefix(">"), "bold") for heading in headings], *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    table = Text()
    for line in lines:
        last = max((column for column, cell in enumerate(line) if len(cell)), default=-1)
        for column, cell in enumerate(line[: last + 1]):
            padding, figure = " " * (widths[column] - len(cell)), headings[column].startswith(">")
            table.append((_GAP if column else "") + (padding if figure else ""))
            table.append(cell)
            table.append("" if figure or column == last else padding)
        table.append("\n")
    console.print(table, soft_wrap=True, end="")
