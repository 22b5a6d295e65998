"""Screens of labelled lines, as `why`, `status` and `incidents` print them."""

import re
import textwrap
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from hopsteer.views.output import one_line
from hopsteer_proto.insight import Concern
from hopsteer_runtime.units import SECOND_NS

_LABEL_WIDTH = 11
_WIDEST = 120
# A link's name, a figure with its unit and a command to paste are never broken across lines.
_UNBROKEN = re.compile(r"\S+ <?-> \S+|\d (?:[kMGT]?(?:B|b/s)|[mun]?s|min|h|days|QPs?)\b|`[^`]*`")
_GLUE = "\0"


class Line(NamedTuple):
    """A label that repeats the one above is left out."""

    label: str
    text: str
    style: str = ""


def wrapped(text: str, width: int) -> list[str]:
    glued = _UNBROKEN.sub(lambda match: match[0].replace(" ", _GLUE), one_line(text))
    rows = textwrap.wrap(glued, min(width, _WIDEST), break_long_words=False, break_on_hyphens=False)
    return [row.replace(_GLUE, " ") for row in rows]


def rows_of(lines: Iterable[Line], width: int) -> list[Text]:
    rows, above = [], None
    for label, text, style in lines:
        for row in wrapped(text, max(30, min(width, _WIDEST) - _LABEL_WIDTH)):
            rows.append(
                Text.assemble((f"{'' if label == above else label:<{_LABEL_WIDTH}}", "bold"), (row, style))
            )
            above = label
    return rows


def print_rows(console: Console, rows: Iterable[Text]) -> None:
    console.print(Text("\n").join(rows), soft_wrap=True)


def clock(time_ns: int, *, after_ns: int | None = None) -> str:
    """Local time, with the date unless it is today's or that of `after_ns`."""
    moment, known = (datetime.fromtimestamp(ns / 1e9) for ns in (time_ns, after_ns or time.time_ns()))
    return moment.strftime("%H:%M:%S" if moment.date() == known.date() else "%Y-%m-%d %H:%M:%S")


def zone(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / 1e9).astimezone().strftime("%Z")


def length(duration_ns: int) -> str:
    seconds = max(1, round(duration_ns / SECOND_NS))
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{seconds} s"


def listed(names: Sequence[str], most: int, count: int | None = None) -> str:
    more = (len(names) if count is None else count) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def concern_text(concern: Concern, most: int = 3) -> str:
    if not concern.examples:
        return f"{concern.text}."
    # These examples are sums, and not one for each thing counted.
    if concern.kind in ("unsteerable", "refused_reports", "uncounted"):
        shown = concern.examples[: 1 if concern.kind == "unsteerable" else most]
        return f"{concern.text} ({', '.join(shown)}{', ...' * (len(concern.examples) > len(shown))})."
    return f"{concern.text}: {listed(concern.examples, most, concern.count)}."
