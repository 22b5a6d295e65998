"""`analyze --json`."""

from hopsteer.views import findings_json
from hopsteer_controller.capture_analysis import CaptureReport, QpTotals
from hopsteer_telemetry import DropReport, QpKey


def _hops(totals: QpTotals) -> list[dict[str, object]]:
    path = totals.latest_path
    if path and path.hop_format == "sflow" and totals.sampled:
        return [hop.summary.hops[0]._asdict() | {"agent": hop.agent} for hop in totals.sampled.hops()]
    return [hop._asdict() for hop in path.hops] if path else []


def _drop_report(drop: DropReport) -> dict[str, object]:
    fields = drop._asdict()
    del fields["qp"]
    return fields | (drop.qp._asdict() if drop.qp else dict.fromkeys(QpKey._fields))


def _queue_pair(totals: QpTotals) -> dict[str, object]:
    path = totals.latest_path
    return {
        **totals.qp._asdict(),
        "udp_sport": totals.udp_sport,
        **totals.counts,
        "lost": totals.lost,
        "peer_qp": totals.peer_qp,
        "format": path and path.hop_format,
        "path_id": path and path.path_id,
        "path_complete": path and path.path_complete,
        "hops_echoed": bool(path and path.echoed),
        "hops": _hops(totals),
    }


def to_json(report: CaptureReport, warnings: list[str]) -> dict[str, object]:
    return {
        "frames": report.frames,
        "first_ns": report.first_ns,
        "last_ns": report.last_ns,
        "queue_pairs": [_queue_pair(totals) for totals in report.queue_pairs],
        "findings": [findings_json.to_json(finding) for finding in report.findings],
        "drop_reports": [_drop_report(drop) for drop in report.drop_reports],
        "exporters": [exporter._asdict() for exporter in report.exporters],
        "pause_frames": report.pause_frames,
        "pauses_by_priority": report.pauses_by_priority,
        "skipped": report.skipped,
        "warnings": warnings,
    }
