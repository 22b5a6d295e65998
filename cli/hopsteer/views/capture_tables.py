"""`analyze` for people."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from hopsteer.views.capture_exports import print_exports
from hopsteer.views.findings_text import print_findings
from hopsteer.views.paths import format_path
from hopsteer.views.tables import Cell, make_console, print_table
from hopsteer_controller.capture_analysis import CaptureReport, QpTotals
from hopsteer_proto.records import Finding
from hopsteer_runtime.units import count_of, format_bytes, format_duration, format_share
from hopsteer_telemetry import PROBE_QP, SampledHop

_MAX_ROWS = 40
_HEADINGS = (
    "From",
    "To",
    ">QP",
    ">Port",
    ">Packets",
    ">Lost",
    ">Max queue",
    ">Max delay",
    "Path (switch:port)",
)
_TRANSPORT_COUNTS = {
    "retransmitted": "retransmitted",
    "reordered": "reordered",
    "naks": "NAKs",
    "cnps": "CNPs",
}


def _peak(totals: QpTotals, field: str) -> int | None:
    values = [getattr(hop, field) for hop in totals.latest_path.hops] if totals.latest_path else []
    return max((value for value in values if value is not None), default=None)


def _sampled_hops(samples: list[SampledHop], blamed: set[object]) -> Text:
    """Commas, since other switches may lie between them."""
    hops = []
    for sample in samples:
        hop = sample.summary.hops[0]
        name = f"{sample.agent if hop.switch_id is None else hop.switch_id}:{hop.egress_port or '?'}"
        hops.append(Text(f"{name}*", "bold red") if sample.link in blamed else Text(name))
    return Text("sampled at ") + Text(", ").join(hops)


def _row(totals: QpTotals, blamed: set[object]) -> list[Cell]:
    packets, lost, path = totals.counts["packets"], totals.lost, totals.latest_path
    lost_cell: Cell = "-" if lost is None else "0"
    if lost:
        lost_cell = Text(f"{lost:,} ({format_share(lost / (lost + packets))})", "red")
    route = Text("no hop telemetry", "dim")
    if path and path.hop_format == "sflow" and totals.sampled:
        route = _sampled_hops(totals.sampled.hops(), blamed)
    elif path:
        route = format_path(path.path, blamed)
        route.append(f" (path {path.path_id:#05x})" if path.path_id is not None else "")
        route.append(" (echoed)" * path.echoed + " > ..." * (not path.path_complete))
    return [
        totals.qp.src,
        totals.qp.dst,
        "probes" if totals.qp.dest_qp == PROBE_QP else str(totals.qp.dest_qp),
        str(totals.udp_sport),
        f"{packets:,}",
        lost_cell,
        format_bytes(_peak(totals, "max_queue_bytes")),
        format_duration(_peak(totals, "max_delay_ns")),
        route,
    ]


def _remarks(report: CaptureReport) -> Iterator[str]:
    sums = {
        label: sum(t.counts[name] for t in report.queue_pairs) for name, label in _TRANSPORT_COUNTS.items()
    }
    if any(sums.values()):
        yield "Transport: " + ", ".join(f"{label} {count:,}" for label, count in sums.items() if count) + "."
    if report.pause_frames:
        pauses = ", ".join(
            f"priority {n} paused {count_of(c, 'time')}" for n, c in report.pauses_by_priority.items()
        )
        yield f"PFC: {count_of(report.pause_frames, 'frame')}; {pauses or 'all were resumes'}."
    if report.skipped:
        yield "Skipped: " + ", ".join(f"{reason} {count:,}" for reason, count in report.skipped.items()) + "."


def _is_unmeasured_sample(totals: QpTotals) -> bool:
    peaks = [_peak(totals, field) for field in ("max_queue_bytes", "max_delay_ns")]
    return totals.sampled is not None and peaks == [None, None]


def _print_verdict(console: Console, report: CaptureReport) -> None:
    def when(finding: Finding) -> str:
        start_s, end_s = (
            max(0, ns - (report.first_ns or 0)) / 1e9 for ns in (finding.first_ns, finding.last_ns)
        )
        return f"When: within {start_s:.2f} s to {end_s:.2f} s of the capture"

    lost = sum(totals.lost or 0 for totals in report.queue_pairs)
    if report.findings:
        print_findings(console, report.findings, when)
    elif report.drop_reports:
        console.print("No findings: no drop report shows a RoCEv2 QP.")
    elif report.exporters and not report.queue_pairs:
        console.print("No findings: no export shows a RoCEv2 QP.")
    elif not report.queue_pairs:
        console.print("No findings: the capture holds no RoCEv2 packets (UDP port 4791).")
    elif not any(totals.latest_path for totals in report.queue_pairs):
        console.print("No findings: no packet carries IFA, IOAM or HPCC hops, so no link can be judged.")
    elif all(map(_is_unmeasured_sample, report.queue_pairs)):
        console.print(
            "No findings: the samples carry neither queue depth nor delay, so no link can be judged."
        )
    elif lost:
        console.print(
            f"No findings: no standing queue, and {count_of(lost, 'lost packet')} point to no link."
        )
    else:
        unknown_loss = all(totals.lost is None for totals in report.queue_pairs)
        seen = (
            "no standing queue; loss cannot be seen in samples"
            if unknown_loss
            else "no standing queue and no loss"
        )
        console.print(Text(f"No findings: the telemetry shows {seen}.", "green"))


def print_report(name: str, report: CaptureReport, *, show_all: bool) -> None:
    console = make_console()
    span = format_duration((report.last_ns or 0) - (report.first_ns or 0))
    formats = sorted({t.latest_path.hop_format or "" for t in report.queue_pairs if t.latest_path})
    headline = (
        f"{name}: {count_of(report.frames, 'frame')} over {span}, {count_of(len(report.queue_pairs), 'QP')}"
    )
    console.print(
        headline
        + (f", {' and '.join(formats).upper().replace('SFLOW', 'sFlow')} telemetry" if formats else ""),
        soft_wrap=True,
    )
    shown = report.queue_pairs
    if len(shown) > _MAX_ROWS and not show_all:
        shown = sorted(shown, key=lambda t: (-(t.lost or 0), -(_peak(t, "max_queue_bytes") or 0)))[:_MAX_ROWS]
    if shown:
        console.print()
        blamed: set[object] = {link for finding in report.findings for link in finding.links}
        print_table(console, _HEADINGS, [_row(totals, blamed) for totals in shown])
    if hidden := len(report.queue_pairs) - len(shown):
        console.print(f"These are the worst {_MAX_ROWS}; --all lists the other {hidden:,}.")
    print_exports(console, report, show_all=show_all)
    for remark in _remarks(report):
        console.print(remark)
    console.print()
    _print_verdict(console, report)
