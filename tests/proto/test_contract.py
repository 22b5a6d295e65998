import math
import subprocess
import sys
from inspect import getmembers, isfunction
from typing import get_args, get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopsteer_proto import client, messages, records
from hopsteer_proto.columns import MAX_REPORT_ROWS, MalformedReportError, from_columns, to_columns
from hopsteer_proto.mapping import from_message
from hopsteer_proto.records import Cause, Health, RuleKind, Stage
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_telemetry import HopSummary, QpKey, QpSummary
from tests.support import needs

SUMMARY = QpSummary(
    QpKey("10.0.0.1", "10.0.0.2", 7), 9, 400, 1000, packets=5, hops=(HopSummary(101, None, 0),)
)
COUNT = st.integers(0, 2**32 - 1)
SUMMARIES = st.builds(
    QpSummary,
    st.builds(QpKey, st.sampled_from(["fd00::1", "10.0.0.1"]), st.just("fd00::2"), st.integers(0, 2**24 - 1)),
    st.integers(0, 65_535),
    st.integers(0, 1000),
    st.just(1000),
    *[COUNT] * 4,
    st.none() | st.integers(-99, 99),
    *[COUNT] * 9,
    *[st.none() | COUNT] * 2,
    *[st.booleans()] * 3,
    st.sampled_from([None, "ifa", "ioam", "hpcc"]),
    st.lists(st.builds(HopSummary, *[st.none() | COUNT] * 10), max_size=4).map(tuple),
    # Rates travel as logarithms, so only these come back exactly.
    st.none() | st.integers(1, 63).map(lambda power: 2.0**power),
)


@given(st.lists(SUMMARIES, max_size=5))
def test_columns_keep_every_field_and_tell_unknown_from_zero(summaries):
    columns = pb.SummaryColumns.FromString(to_columns(summaries).SerializeToString())
    assert from_columns(columns, end_ns=1000) == summaries


@pytest.mark.parametrize("rate_bps", [1234.5, 99.9e9, 1.6e12])
def test_the_sending_rate_travels_in_the_flags_upper_half(rate_bps):
    columns = to_columns([SUMMARY._replace(sending_bps=rate_bps)])
    assert (columns.flags[0] & 0xFFFF, columns.flags[0] >> 16) == (3, round(1024 * math.log2(rate_bps)))
    assert from_columns(columns, end_ns=1000)[0].sending_bps == pytest.approx(rate_bps, rel=0.00035)


def test_columns_mean_what_the_contract_says():
    columns = to_columns([SUMMARY])
    assert (columns.addresses, columns.src, columns.dst, columns.span_ns) == (
        ["10.0.0.1", "10.0.0.2"],
        [0],
        [1],
        [600],
    )
    assert (columns.flags, columns.packets, columns.path_id, columns.hops) == ([3], [5], [-1], [1])
    assert (columns.hop_switch_id, columns.hop_ingress_port, columns.hop_egress_port) == ([101], [-1], [0])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("packets", []),
        ("packets", [-1]),
        ("packets", [2**62]),
        ("dst", [2]),
        ("hops", [2**31]),
        ("hop_egress_port", [1, 2]),
        ("hop_egress_port", [2**32]),
        ("peer_qp", [2**32]),
        ("addresses", ["\x1b[2J", "10.0.0.2"]),
        ("src", [0] * (MAX_REPORT_ROWS + 1)),
    ],
)
def test_malformed_columns_are_refused(name, values):
    columns = to_columns([SUMMARY])
    getattr(columns, name)[:] = values
    with pytest.raises(MalformedReportError, match="rows" if name == "src" else name):
        from_columns(columns, end_ns=0)


def test_values_newer_than_this_client_read_as_unknown():
    assert from_message(records.Finding, pb.Finding(cause=99)).cause is Cause.UNKNOWN
    assert from_message(records.LinkStatus, pb.LinkStatus(health=99)).health is Health.UNKNOWN
    assert messages.move_from_message(pb.Move(stage=99)).stage is Stage.UNKNOWN
    assert from_message(records.Rule, pb.Rule(kind=99)).kind is RuleKind.UNKNOWN


def test_every_type_in_the_clients_calls_has_a_public_name():
    def types_in(hint):
        return {hint}.union(*map(types_in, get_args(hint)))

    calls = [call for name, call in getmembers(client.Client, isfunction) if not name.startswith("_")]
    used = {kind for call in calls for hint in get_type_hints(call).values() for kind in types_in(hint)}
    ours = {kind for kind in used if getattr(kind, "__module__", "").startswith("hopsteer")}
    assert client.Isolation in ours
    assert {kind.__name__ for kind in ours} <= {*client.__all__, *vars(records)}


@needs.protoc
def test_the_committed_stubs_match_the_contract(tmp_path):
    subprocess.run(
        [sys.executable, needs.PROJECT / "proto/generate.py", tmp_path], check=True, capture_output=True
    )
    generated = {path.relative_to(tmp_path): path.read_bytes() for path in tmp_path.rglob("*.py*")}
    assert len(generated) == 4 * len(list((needs.PROJECT / "proto").rglob("*.proto")))
    assert generated == {name: (needs.PROJECT / "proto" / name).read_bytes() for name in generated}
