"""The controller's compiled readers: of agents' report columns and censuses, and of shards' roll-ups."""

from array import array
from itertools import count

from hopsteer_controller.history._census import LinkNumbers, read_entries
from hopsteer_controller.triage import _rollup
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage._triage import Triage
from hopsteer_proto.columns import MalformedReportError, to_columns
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS
from tests.fuzz.controller_targets import lossy_fleet
from tests.fuzz.harness import Target, fenced
from tests.fuzz.message_mutations import mutate_message
from tests.fuzz.mutations import mutate_bytes
from tests.fuzz.wire_targets import stamped_summaries

_BEGAN_NS = 10**18
_INPUTS_PER_PERIOD, _PERIODS_PER_TABLE = 512, 16


def _reports():
    summaries = stamped_summaries()
    lossy = [summary._replace(lost=2, gaps=1, psn_advance=4) for summary in summaries[::5]]
    groups = [*([summary] for summary in summaries[::2]), summaries[:3], lossy[:2]]
    return [to_columns(group, sealed_ns=10**9).SerializeToString() for group in groups]


def _new_triage(capacity):
    return Triage(LinkColumns(capacity=capacity), queue_bytes=16_000, lossless=False, budget_rows=64)


def _take(triage, data, now_ns):
    return triage.take(data, end_ns=now_ns, speaks_for=bool, owns=bool)


def _in_periods(feed):
    """Every other table is small enough to fill."""
    turns, triages = count(), []

    def read(data):
        period, step = divmod(next(turns), _INPUTS_PER_PERIOD)
        now_ns = _BEGAN_NS + (period * _INPUTS_PER_PERIOD + step) * MS_NS
        if step == 0:
            for triage in triages:
                triage.recall()
                triage.close(now_ns)
                triage.columns.close(now_ns)
                _rollup.export(triage.columns, now_ns, 0, 100)
            if period % _PERIODS_PER_TABLE == 0:
                triages[:] = [_new_triage(64 if period // _PERIODS_PER_TABLE % 2 else 8192)]
        feed(triages[0], fenced(data), now_ns)
        return "read"

    return read


def _triage(run):
    yield _reports(), _in_periods(_take)


def _rollups(run):
    seeds = []
    for report in _reports()[::3]:
        shard = _new_triage(64)
        _take(shard, report, _BEGAN_NS)
        shard.close(_BEGAN_NS)
        shard.columns.close(_BEGAN_NS)
        seeds.append(_rollup.export(shard.columns, _BEGAN_NS, 0, 100)[0])
    yield seeds, _in_periods(lambda leader, data, now_ns: _rollup.merge(leader.columns, "pod1", data, now_ns))


def _census(run):
    with lossy_fleet(run.folder) as (_, said):
        seeds = [message.census.SerializeToString() for _, message in said if message.HasField("census")]
    # Small enough to fill, and large enough to grow first.
    numbers = LinkNumbers(1000)

    def read(data):
        for entry in read_entries(fenced(data), numbers, len, len, bool):
            numbers.links_at(number for number in array("i", entry.links) if number >= 0)
        return "read"

    yield seeds, read


def _mostly_bytes(kind):
    """Changes to bytes test the reader, and changes to values what is counted from them."""
    by_value = mutate_message(kind)
    return lambda data, other, rng: (by_value if rng.random() < 0.1 else mutate_bytes)(data, other, rng)


def _compiled(name, start, mutate):
    return Target(name, start, mutate, MalformedReportError, 150_000, 2000, is_compiled=True)


TARGETS = (
    _compiled("report-triage", _triage, _mostly_bytes(pb.SummaryColumns)),
    _compiled("roll-ups", _rollups, mutate_bytes),
    _compiled("census", _census, _mostly_bytes(pb.Census)),
)
