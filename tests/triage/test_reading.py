"""The compiled reader and its columns, against the Python ones and protobuf's own parser."""

from contextlib import suppress
from random import Random

import pytest
from google.protobuf.message import DecodeError

from hopsteer_controller.access import intake
from hopsteer_controller.diagnosis import link_facts
from hopsteer_controller.diagnosis.period import Period
from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.triage import _rollup
from hopsteer_controller.triage._board import JUDGED, Board
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage._triage import Triage
from hopsteer_proto.columns import MalformedReportError, from_columns, to_columns
from hopsteer_proto.nic_links import nic_link
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_telemetry import PROBE_QP, HopSummary, Link, QpKey, QpSummary
from tests.support.picking import anyone, take

SECOND = 10**9
NOW = 1000 * SECOND
ADDRESSES = [*(f"10.0.0.{n}" for n in range(6)), "fd00::1", "fd00::2"]
EDGES = [
    0,
    1,
    2,
    64,
    65,
    65_536,
    10_001,
    1 << 24,
    (1 << 32) - 1,
    1 << 36,
    61 * SECOND,
    1 << 48,
    1 << 56,
    (1 << 63) - 1,
]


def new_triage(capacity=4096, **keys):
    return Triage(LinkColumns(capacity=capacity), queue_bytes=16_000, lossless=False, **keys)


def random_summary(rng, number):
    def maybe(most, chance=0.8):
        return rng.randrange(most) if rng.random() < chance else None

    def hop(index):
        switch_id = 4 * index + rng.randrange(4) if rng.random() < 0.9 else None
        return HopSummary(
            switch_id, maybe(3), maybe(3, 0.9), *(maybe(rng.choice([50_000, 1 << 40])) for _ in range(7))
        )

    counts = {name: rng.choice([0, rng.randrange(5000)]) for name in ("packets", "requests", "acks", "gaps")}
    last_ns = NOW - rng.randrange(1000) * 10**6
    return QpSummary(
        QpKey(*rng.sample(ADDRESSES, 2), rng.choice([number, number, PROBE_QP])),
        rng.randrange(65_536),
        last_ns - rng.randrange(SECOND // 10, SECOND),
        last_ns,
        request_bytes=1000 * counts["requests"],
        psn_advance=rng.randrange(5000),
        lost=rng.choice([None, 0, 0, 7, -2]),
        samples=rng.choice([0, 5, 500, 500]),
        path_id=maybe(3, 0.3),
        peer_qp=10_000 + number,
        path_complete=rng.random() < 0.9,
        echoed=rng.random() < 0.1,
        hop_format=rng.choice([None, "ifa", "ioam", "hpcc"]),
        hops=tuple(map(hop, range(rng.choice([0, 1, 3, 3, 5])))),
        sending_bps=rng.choice([None, 1e9]),
        **counts,
    )


def random_rows(rng, most):
    return [random_summary(rng, number) for number in range(rng.randrange(most))]


def spoiled(rng):
    """One value, one length or a few bytes are changed."""
    columns = to_columns(random_rows(rng, 4), sealed_ns=rng.choice([None, NOW]))
    values = getattr(columns, (field := rng.choice(columns.DESCRIPTOR.fields)).name)
    with suppress(IndexError, ValueError):
        if field.name == "addresses":
            values[0] = rng.choice(["FD00:0::1", " 10.0.0.1", "10.0.0", "", "\0", "ü"])
        elif (kind := rng.random()) < 0.6:
            values[-1] = rng.choice([1, 1, -1]) * rng.choice(EDGES) + rng.choice([0, 0, 1, -1])
        elif kind < 0.7:
            values.extend([1] * rng.choice([1, 3000])) if rng.random() < 0.5 else values.pop()
    data = bytearray(columns.SerializeToString())
    if rng.random() < 0.3:
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1000])] = rng.randbytes(rng.randrange(3))
    # Fields of a later release, of each wire type; and a value that is not packed.
    extras = [
        b"",
        b"",
        b"\xf8\x07\x01",
        b"\xfa\x07\x01a",
        b"\xfb\x07\x10\x01\xfc\x07",
        b"\x15abcd",
        b"\xc8\x01\x00",
    ]
    return bytes(data) + rng.choice(extras)


def read_in_python(data):
    columns = pb.SummaryColumns.FromString(data)
    intake.check_packet_counts(columns)
    untimed = intake.forget_absurd_spans(columns)
    return from_columns(columns, end_ns=NOW), untimed


@pytest.mark.parametrize("seed", range(3))
def test_it_reads_and_refuses_what_the_python_reader_does(seed):
    rng, triage, outcomes = Random(seed), new_triage(budget_rows=1 << 30), []
    for _ in range(500):
        data, counted = spoiled(rng), triage.rows_counted
        try:
            expected = read_in_python(data)
        except (MalformedReportError, DecodeError):
            expected = None
        try:
            picks = triage.take(data, end_ns=NOW, speaks_for=anyone, owns=anyone)
            found = picks.summaries, picks.untimed
        except MalformedReportError:
            found = None
            assert triage.rows_counted == counted
        assert found == expected, data.hex()
        outcomes.append(expected is None)
    assert 100 < sum(outcomes) < 400


def test_rows_between_other_hosts_are_dropped_and_leave_no_trace():
    hops = (HopSummary(1, 1, 2),)
    ends = [("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.3"), ("10.0.0.4", "10.0.0.5")]
    data = to_columns(
        [QpSummary(QpKey(*pair, 1), 1, samples=1, hops=hops) for pair in ends]
    ).SerializeToString()
    triage, is_own = new_triage(), "10.0.0.2".__eq__
    picks = triage.take(data, end_ns=NOW, speaks_for=is_own, owns=is_own)
    assert ([summary.qp[:2] for summary in picks.summaries], picks.foreign) == (ends[:2], 1)
    assert triage.columns.addresses == ["10.0.0.1", "10.0.0.2", "10.0.0.3"]


@pytest.mark.parametrize("way", ["report", "summaries", "shard"])
def test_the_columns_agree_with_a_period_that_saw_every_row(way):
    for seed in range(8):
        triage, period = new_triage(), Period(queue_bytes=16_000, lossless=False)
        summaries, columns = (
            take(triage, random_rows(Random(seed), 60), NOW).summaries,
            LinkColumns(capacity=4096),
        )
        for summary in summaries:
            period.add(summary)
        if way == "summaries":
            list(map(columns.add, summaries))
        elif way == "shard":
            _rollup.merge(columns, "pod", _rollup.export(triage.columns, NOW, 0, 4096)[0], NOW)
        else:
            columns = triage.columns
        table = columns.table()
        assert {columns.links[row] for row in table["samples"].nonzero()[0]} == period.links.keys()
        for link, load in period.links.items():
            row, figures = table[columns.row_of(link)], columns.figures(columns.row_of(link))
            made = link_facts.load_of(link, figures)
            for name in ("far_end", "reverse", "ends", "last_ns", "max_queue_bytes", "max_delay_ns"):
                assert getattr(made, name) == getattr(load, name), (seed, link, name)
            assert made.group == load.group or load.group[0] == "unnamed"
            assert (row["samples"], figures.queue_pairs) == (load.samples, len(load.rates_bps))
            assert figures.mean_queue_bytes == pytest.approx(load.queue_bytes.value, abs=1)
            assert figures.rate_bps == pytest.approx(sum(load.rates_bps.values()), abs=100)
            crossing = [(d.sent, d.lost) for d in period.deliveries for each in d.links if each == link]
            assert (row["sent"], row["lost"]) == tuple(map(sum, zip((0, 0), *crossing, strict=True)))


def test_a_roll_up_that_is_cut_short_or_of_another_version_merges_nothing():
    triage = new_triage()
    triage.columns.add(QpSummary(QpKey(*ADDRESSES[:2], 1), 1, samples=1, hops=(HopSummary(1, 1, 2),)))
    data, leader = _rollup.export(triage.columns, NOW, 0, 100)[0], LinkColumns(capacity=100)
    for bad in (b"", b"\2" + data[1:], data[:-1], data + b"\0"):
        with pytest.raises(MalformedReportError, match="roll-up"):
            _rollup.merge(leader, "pod", bad, NOW)
    assert len(leader) == 0
    assert _rollup.merge(leader, "pod", data, NOW) == len(leader) > 0
    assert _rollup.export(triage.columns, NOW, 0, 100) == (data[:1], 0)


def test_full_tables_count_what_they_shed_and_qps_that_lapse_make_room():
    triage = new_triage(capacity=8)

    def report(numbers, now_ns, port=2):
        qps = [QpKey(*ADDRESSES[:2], number) for number in numbers]
        take(
            triage,
            [QpSummary(qp, 1, 0, now_ns, samples=1, hops=(HopSummary(1, 1, port),)) for qp in qps],
            now_ns,
        )

    report(range(20), NOW)
    columns, row = triage.columns, triage.columns.row_of(Link(1, 2))
    assert (columns.figures(row).queue_pairs, columns.shed_flows) == (16, 4)
    columns.close(NOW + 3 * SECOND)
    assert columns.figures(row).queue_pairs == 0
    report(range(100, 116), NOW + 3 * SECOND)
    assert (columns.figures(row).queue_pairs, columns.shed_flows) == (16, 4)
    for port in range(3, 13):
        report([100], NOW + 4 * SECOND, port)
    assert (len(columns), columns.shed, columns.figures(row).queue_pairs) == (8, 4, 15)


def test_links_are_kept_in_order_as_they_come():
    rng, columns = Random(1), LinkColumns(capacity=4096)
    board = Board(columns)
    for count in (0, 1, 200, 3, 50, 1, 400):
        for _ in range(count):
            switch, port = rng.choice([rng.randrange(30), (1 << 64) - 1]), rng.randrange(20)
            kinds = Link(switch, port), Link(switch, None, f"a{port}"), Link(None, port, f"b{switch}")
            row = columns.row_for(rng.choice([*kinds, nic_link(rng.choice(ADDRESSES), switch)]))
            board.set_listed(row, JUDGED, True)
        board.sort()
        assert [link_order(columns.links[row]) for row in board.listed_rows(1)] == sorted(
            map(link_order, columns.links)
        )
