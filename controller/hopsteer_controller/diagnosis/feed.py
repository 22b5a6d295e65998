"""Gathers rows into periods. The columns count them all, but a large fleet's periods have only some."""

from collections.abc import Iterable

from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.period import Period
from hopsteer_controller.triage import _rollup
from hopsteer_controller.triage._triage import Triage
from hopsteer_controller.triage.kinds import Picks
from hopsteer_telemetry import Link, QpSummary


class Feed:
    """A capture's links have no health, so unless it `is_live` nothing is counted."""

    def __init__(
        self, links: LinkTable, *, queue_bytes: int, lossless: bool, budget_rows: int, is_live: bool
    ) -> None:
        self._links, self._columns = links, links.columns
        self._queue_bytes, self._lossless, self._is_live = queue_bytes, lossless, is_live
        self.triage = Triage(
            links.columns, queue_bytes=queue_bytes, lossless=lossless, budget_rows=budget_rows
        )
        self.period = self._new_period()
        self.has_shards = False

    @property
    def is_picking(self) -> bool:
        return self.triage.is_picking or self.has_shards

    def observe(self, summaries: Iterable[QpSummary]) -> None:
        """They go past the triage."""
        for summary in summaries:
            self.period.add(summary)
            if self._is_live:
                self._columns.add(summary)

    def observe_picks(self, picks: Picks) -> None:
        """They have been counted already, here or in a shard."""
        for summary in picks.summaries:
            self.period.add(summary)
        for summary in picks.recalled:
            self.period.recall(summary)

    def merge_rollup(self, shard: str, data: bytes, now_ns: int) -> int:
        """Returns how many links it had. Raises MalformedReportError."""
        count = _rollup.merge(self._columns, shard, data, now_ns)
        self.has_shards = True
        return count

    def take_period(self, now_ns: int) -> Period:
        self.observe_picks(Picks((), self.triage.recall()))
        period, self.period = self.period, self._new_period()
        if self.is_picking or self._columns.pace_ns:
            self._links.become_partial()
            period.fill_out(self._links.traffic_of)
        self.triage.close(now_ns)
        return period

    def close_columns(self, period: Period, unmeasured: Iterable[Link], now_ns: int) -> None:
        """Call it once the period has what single switches reported."""
        for link in unmeasured:
            self._columns.row_for(link)
        for link, load in period.links.items() if self._is_live else ():
            if load.is_one_hop or self.has_shards:  # a shard's rows come before its columns do
                self._columns.note_seen(link, 0 if load.is_one_hop else load.last_ns)
        self._columns.close(now_ns)

    def _new_period(self) -> Period:
        return Period(queue_bytes=self._queue_bytes, lossless=self._lossless)
