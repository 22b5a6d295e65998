"""The summaries gathered for the next report to the controller."""

from collections import defaultdict

from hopsteer_telemetry import QpSummary
from hopsteer_telemetry.merge import merge_all

_MERGE_AT = 32


class OpenReport:
    def __init__(self) -> None:
        self._rows: defaultdict[object, list[QpSummary]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, summary: QpSummary) -> None:
        row = self._rows[summary.qp, summary.udp_sport, summary.path, summary.echoed]
        row.append(summary)
        if len(row) >= _MERGE_AT:
            row[:] = [merge_all(row)]

    def take(self) -> list[QpSummary]:
        rows, self._rows = self._rows, defaultdict(list)
        return [merge_all(row) for row in rows.values()]
