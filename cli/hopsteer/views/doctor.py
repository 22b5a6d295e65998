"""`doctor` for people."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from hopsteer.views.host_ports import counts_text
from hopsteer.views.output import one_line
from hopsteer.views.screen import wrapped
from hopsteer.views.tables import make_console
from hopsteer_runtime.units import format_rate

_STYLES = {"yes": "green", "no": "red", "untested": "yellow"}
_LABEL_WIDTH, _ANSWER_WIDTH = 17, 10


def _rows(label: str, answer: str, text: str, width: int, style: str = "") -> Iterator[Text]:
    for row in wrapped(one_line(text), max(20, width - _LABEL_WIDTH - _ANSWER_WIDTH)):
        shown = (answer.ljust(_ANSWER_WIDTH), _STYLES.get(answer, ""))
        yield Text.assemble(f"  {label}".ljust(_LABEL_WIDTH), shown, (row, style))
        label = answer = ""


def _check_rows(checks: Mapping[str, Any], told: set[str], width: int) -> Iterator[Text]:
    """Eight NICs alike need the advice once."""
    for name, check in checks.items():
        yield from _rows(name.replace("_", " ").capitalize(), check["answer"], check["reason"], width)
        if check["configure"] and check["configure"] not in told:
            told.add(check["configure"])
            yield from _rows("", "", check["configure"], width, "bold")


def _heading(device: Mapping[str, Any], port: Mapping[str, Any]) -> str:
    parts = [
        port["driver"],
        device["firmware"] and f"firmware {device['firmware']}",
        port["link_layer"],
        port["state"],
        port["rate_bps"] and format_rate(port["rate_bps"]),
        *port["interfaces"],
        *port["addresses"][:2],
    ]
    return f"{device['name']}/{port['port']}  {', '.join(filter(None, parts))}"


def print_report(report: Mapping[str, Any]) -> None:
    console, told = make_console(), set[str]()
    rows = [Text("Host", "bold"), *_check_rows(report["checks"], told, console.width)]
    for device in report["devices"]:
        if not device["ports"]:
            rows += [Text(), Text(one_line(f"{device['name']}  no ports can be read"), "bold")]
        for port in device["ports"]:
            rows += [Text(), Text(one_line(_heading(device, port)), "bold")]
            rows += _check_rows(port["checks"], told, console.width)
            if counted := counts_text(port["totals"]):
                rows += _rows("Counted so far", "", counted, console.width)
    for row in rows:
        console.print(row, soft_wrap=True)
