"""`analyze --json`."""

from hopsteer.views import findings_json
from hopsteer_controller.capture_analysis import CaptureReport, QpTotals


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
        "hops": [hop._asdict() for hop in path.hops] if path else [],
    }


def to_json(report: CaptureReport, warnings: list[str]) -> dict[str, object]:
    return {
        "frames": report.frames,
        "first_ns": report.first_ns,
        "last_ns": report.last_ns,
        "queue_pairs": [_queue_pair(totals) for totals in report.queue_pairs],
        "findings": [findings_json.to_json(finding) for finding in report.findings],
        "drop_reports": [],  # switches' drop reports are not decoded; they count as not_roce
        "pause_frames": report.pause_frames,
        "pauses_by_priority": report.pauses_by_priority,
        "skipped": report.skipped,
        "warnings": warnings,
    }
