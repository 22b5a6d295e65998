"""A shard's work on reports: every row goes into per-link sums, and a few are picked. It does no I/O."""

from collections.abc import Collection, Iterator

from hopsteer_controller.server.parts import Part
from hopsteer_controller.triage import _rollup
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage._triage import Triage
from hopsteer_controller.triage.kinds import Watch
from hopsteer_proto.columns import MalformedReportError, to_columns
from hopsteer_proto.mapping import from_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.bounded import BoundedQueue
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import QpSummary

_STALE_AFTER_NS = 10 * SECOND_NS
# Each takes the leader a few milliseconds.
_ROWS_PER_MESSAGE, _LINKS_PER_MESSAGE = 128, 4000
_MAX_WAITING_ROWS = 65_536


def is_reducible(part: Part, owned: Collection[str]) -> bool:
    """Only the leader can judge switches' exports, and rows about NICs that are not plainly the agent's."""
    if part.message.report.HasField("collector"):
        return False
    columns = pb.SummaryColumns.FromString(part.columns)
    own = {index for index, address in enumerate(columns.addresses[:]) if address in owned}
    targets = columns.dst[:]
    return own.issuperset(targets) or all(
        src in own or dst in own for src, dst in zip(columns.src[:], targets, strict=False)
    )


class Reducer:
    def __init__(self, welcome: pb.ShardWelcome) -> None:
        self._columns = LinkColumns(queue_bytes=welcome.queue_bytes)
        self._triage = Triage(
            self._columns, queue_bytes=welcome.queue_bytes, lossless=welcome.lossless, is_selective=True
        )
        self._picked = BoundedQueue[QpSummary](_MAX_WAITING_ROWS)
        self._recalled = BoundedQueue[QpSummary](_MAX_WAITING_ROWS)
        self._closed_ns = self._swept_ns = self._next_row = 0
        self.adopt(welcome)

    @property
    def shed(self) -> dict[str, int]:
        rows = self._triage.shed + self._picked.shed + self._recalled.shed
        return {"trouble_rows": rows, "links": self._columns.shed}

    def adopt(self, welcome: pb.ShardWelcome) -> None:
        self._period_ns = welcome.period_ms * MS_NS
        self._columns.pace_ns = welcome.pace_ms * MS_NS

    def watch(self, watched: pb.WatchedLinks) -> None:
        self._triage.watch(from_message(Watch, watched))

    def take(self, part: Part, owned: Collection[str], sent_ns: int) -> pb.ReportReduced:
        report, owns = part.message.report, owned.__contains__
        reduced, age_ns = pb.ReportReduced(sequence=report.sequence), report.age_ms * MS_NS
        if age_ns > _STALE_AFTER_NS:
            reduced.outcome = "stale"
            return reduced
        try:
            picks = self._triage.take(part.columns, end_ns=sent_ns - age_ns, speaks_for=owns, owns=owns)
        except MalformedReportError:
            reduced.outcome = "malformed"
            return reduced
        for row in picks.summaries:
            self._picked.append(row)
        for row in picks.recalled:
            self._recalled.append(row)
        reduced.outcome, reduced.untimed_rows = "ingested", picks.untimed
        return reduced

    def messages(self, now_ns: int, turn_ns: int) -> Iterator[pb.ShardMessage]:
        """What is due for the leader. Call it every `turn_ns`."""
        if now_ns - self._closed_ns >= self._period_ns:
            for row in self._triage.recall():
                self._recalled.append(row)
            self._triage.close(now_ns)
            self._columns.close(now_ns)
            self._closed_ns = now_ns
        for field, queue in (("picked", self._picked), ("recalled", self._recalled)):
            rows = queue.take()
            for first in range(0, len(rows), _ROWS_PER_MESSAGE):
                message = pb.ShardMessage()
                getattr(message, field).CopyFrom(
                    to_columns(rows[first : first + _ROWS_PER_MESSAGE], sealed_ns=now_ns)
                )
                yield message
        yield from self._sweep(now_ns, turn_ns)

    def _sweep(self, now_ns: int, turn_ns: int) -> Iterator[pb.ShardMessage]:
        """Through all the links twice a pace, a few at a time, so that none looks silent to the leader."""
        every_ns = max(self._columns.pace_ns // 2, self._period_ns // 2)
        if not self._next_row:
            if now_ns - self._swept_ns < every_ns:
                return
            self._swept_ns = now_ns
        for _ in range(1 + len(self._columns) * turn_ns // (every_ns * _LINKS_PER_MESSAGE)):
            data, self._next_row = _rollup.export(self._columns, now_ns, self._next_row, _LINKS_PER_MESSAGE)
            yield pb.ShardMessage(rollup=data)
            if not self._next_row:
                return
