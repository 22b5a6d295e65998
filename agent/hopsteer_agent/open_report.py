"""The summaries gathered for the next report to the controller."""

from hopsteer_telemetry import QpSummary, merge_summaries


class OpenReport:
    def __init__(self) -> None:
        self._rows: dict[object, QpSummary] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, summary: QpSummary) -> None:
        key = (summary.qp, summary.udp_sport, summary.path, summary.echoed)
        known = self._rows.get(key)
        self._rows[key] = merge_summaries(known, summary) if known else summary

    def take(self) -> list[QpSummary]:
        rows, self._rows = self._rows, {}
        return list(rows.values())
