"""What `analyze` shows of switches' exports."""

from rich.console import Console

from hopsteer.views.tables import Cell, print_table
from hopsteer_controller.capture_analysis import CaptureReport
from hopsteer_runtime.units import count_of
from hopsteer_telemetry import DropReport

_MAX_ROWS = 20
_HEADINGS = ("Dropped by", ">In", ">Out", ">Packets", "Kind", "Reason", "Traffic")


def _row(drop: DropReport) -> list[Cell]:
    return [
        drop.exporter if drop.switch_id is None else f"switch {drop.switch_id}",
        *("-" if port is None else str(port) for port in (drop.ingress_port, drop.egress_port)),
        f"{drop.packets:,}",
        drop.kind.value,
        f"{drop.reason} ({drop.detail})" if drop.detail else drop.reason,
        str(drop.qp) if drop.qp else "not RoCEv2" if drop.other_traffic else "unknown",
    ]


def print_exports(console: Console, report: CaptureReport, *, show_all: bool) -> None:
    shown = report.drop_reports if show_all else report.drop_reports[:_MAX_ROWS]
    if shown:
        console.print()
        print_table(console, _HEADINGS, list(map(_row, shown)))
    if hidden := len(report.drop_reports) - len(shown):
        console.print(f"These are the {_MAX_ROWS} with the most packets; --all lists the other {hidden:,}.")
    if report.exporters:
        reports = count_of(sum(exporter.reports for exporter in report.exporters), "report")
        sources = count_of(len({exporter.address for exporter in report.exporters}), "exporter")
        formats = ", ".join(sorted({exporter.format for exporter in report.exporters}))
        console.print(f"Exports: {reports} from {sources} ({formats}).")
