"""Sends summaries to a diagnoser as agents do, alone or through shards."""

from hopsteer_controller.triage import _rollup
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage._triage import Triage
from hopsteer_controller.triage.kinds import Picks
from hopsteer_proto.columns import from_columns, to_columns
from hopsteer_telemetry import QpKey, QpSummary

# Rows with no path use up the budget, and say nothing.
BALLAST = to_columns([QpSummary(QpKey("10.255.0.1", "10.255.0.2", 1), 1)] * 2048).SerializeToString()


def anyone(address):
    return True


def take(triage, summaries, now_ns):
    data = to_columns(summaries, sealed_ns=now_ns).SerializeToString()
    return triage.take(data, end_ns=now_ns, speaks_for=anyone, owns=anyone)


def overfill(triage, now_ns):
    """As the rest of a large fleet would."""
    for _ in range(3):
        triage.take(BALLAST, end_ns=now_ns, speaks_for=anyone, owns=anyone)
    assert triage.is_picking


class Shards:
    """Each receiver reports to one of them."""

    def __init__(self, diagnoser, count, *, lossless=False):
        self._diagnoser = diagnoser
        self.triages = [
            Triage(LinkColumns(), queue_bytes=16_000, lossless=lossless, is_selective=True)
            for _ in range(count)
        ]

    def report(self, summaries, now_ns):
        for number, triage in enumerate(self.triages):
            own = [s for s in summaries if sum(s.qp.dst.encode()) % len(self.triages) == number]
            self._relay(take(triage, own, now_ns), now_ns)

    def close(self, now_ns):
        for number, triage in enumerate(self.triages):
            triage.watch(self._diagnoser.watched)
            self._relay(Picks((), triage.recall()), now_ns)
            triage.close(now_ns)
            triage.columns.close(now_ns)
            row = None
            while row != 0:
                data, row = _rollup.export(triage.columns, now_ns, row or 0, 16)
                self._diagnoser.merge_rollup(f"pod{number}", data, now_ns)

    def _relay(self, picks, now_ns):
        parts = [from_columns(to_columns(rows, sealed_ns=now_ns), end_ns=now_ns) for rows in picks[:2]]
        self._diagnoser.observe_picks(Picks(*parts))
