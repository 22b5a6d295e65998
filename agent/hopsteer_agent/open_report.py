"""The summaries gathered for the next report to the controller."""

from collections import defaultdict

from hopsteer_telemetry import QpSummary
from hopsteer_telemetry.merge import merge_all

_MERGE_AT = 32


class OpenReport:
    """A path's packets from before its first trouble get a row of their own, so that the onset shows."""

    def __init__(self) -> None:
        self._rows: defaultdict[object, list[QpSummary]] = defaultdict(list)
        self._before_trouble: dict[object, list[QpSummary]] = {}
        self._urgent: dict[object, None] = {}

    def __len__(self) -> int:
        return len(self._rows) + len(self._before_trouble)

    @property
    def is_urgent(self) -> bool:
        return bool(self._urgent)

    def add(self, summary: QpSummary, *, is_urgent: bool = False) -> None:
        key = summary.qp, summary.udp_sport, summary.path, summary.echoed
        if is_urgent and key not in self._urgent:
            self._urgent[key] = None
            # Seconds of calm would hide a new queue in their mean.
            if key in self._rows and key not in self._before_trouble:
                self._before_trouble[key] = self._rows.pop(key)
        if summary.gaps and key not in self._before_trouble:
            self._before_trouble[key] = self._rows.pop(key, [])
        row = self._rows[key]
        row.append(summary)
        if len(row) >= _MERGE_AT:
            row[:] = [merge_all(row)]

    def take(self) -> list[QpSummary]:
        rows = [*self._before_trouble.values(), *self._rows.values()]
        self._rows, self._before_trouble, self._urgent = defaultdict(list), {}, {}
        return [merge_all(row) for row in rows if row]

    def take_urgent(self) -> list[QpSummary]:
        keys, self._urgent = self._urgent, {}
        rows = [table.pop(key, None) for table in (self._before_trouble, self._rows) for key in keys]
        return [merge_all(row) for row in rows if row]
