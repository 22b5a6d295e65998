"""The compiled reader of censuses, against what protobuf itself reads in the same bytes."""

from array import array
from random import Random

import pytest

from hopsteer_controller.history._census import LinkNumbers, read_entries
from hopsteer_controller.history.link_sets import LinkSet
from hopsteer_controller.history.listing import checked_census
from hopsteer_controller.history.roster import Roster
from hopsteer_proto.census import Census, CountedQp
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.mapping import to_message
from hopsteer_proto.nic_links import whole_path
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, QpKey
from tests.support.listings import listing_of

QP = QpKey("10.0.0.1", "10.0.0.2", 7)


def random_qp(random):
    def link():
        ported = Link(random.choice([0, 3, (1 << 56) - 1, random.randrange(900)]), random.randrange(3) << 30)
        return random.choice([ported, ported, Link(5, None, "switch 6"), Link(None, None, "hop 1 of é")])

    return CountedQp(
        qp=QpKey(
            f"10.0.0.{random.randrange(4)}", f"fd00::{random.randrange(1, 9)}", random.randrange(1 << 24)
        ),
        job=random.choice([None, "", "a", "café"]),
        udp_sport=random.choice([0, 65_535]),
        path=tuple(link() for _ in range(random.choice([0, 1, 5]))),
        rate_bps=random.choice([None, 0.0, 1.5e11]),
        seen_ago_ns=random.choice([None, 0, 1 << 56]),
        unsteerable=random.choice([None, "no job has registered it"]),
        is_only_probed=random.random() < 0.5,
        pod=random.choice([None, "ml/llama-0"]),
    )


def test_every_field_and_link_is_read_as_it_was_sent():
    random, numbers = Random(1), LinkNumbers(10_000)
    sent = tuple(random_qp(random) for _ in range(800))
    for counted, entry in zip(sent, listing_of(Census(queue_pairs=sent), numbers).queue_pairs, strict=True):
        for name in ("job", "udp_sport", "rate_bps", "seen_ago_ns", "unsteerable", "is_only_probed", "pod"):
            assert getattr(entry, name) == getattr(counted, name)
        path, links = whole_path(counted.qp.src, counted.path), array("i", entry.links).tolist()
        assert ((entry.src, entry.dst), tuple(numbers.links_at(links))) == (counted.qp[:2], path)
        assert list(map(numbers.find, path)) == links
    assert len(numbers) == len({k for c in sent for k in whole_path(c.qp.src, c.path)})


@pytest.mark.parametrize(
    "fields",
    [
        {"rate_bps": float("nan")},
        {"rate_bps": -1},
        {"udp_sport": 65_536},
        {"seen_ago_ns": 1 << 63},
        {"job": "\x1b[2J"},
        {"queue_pair": {"src": "10.0.0.1", "dst": "gpu2"}},
        {"queue_pair": {"src": "10.0.0.1", "dst": "10.0.0.2", "dest_qp": 1 << 24}},
        {"path": [{"switch_id": 1 << 56}]},
        {"path": [{"toward": "x" * 257}]},
        {"path": [{"switch_id": 1, "egress_port": 1}] * 65},
    ],
)
def test_a_qp_out_of_bounds_spoils_its_census(fields):
    message = pb.Census(queue_pairs=[{"queue_pair": {"src": QP.src, "dst": QP.dst}} | fields])
    with pytest.raises(MalformedReportError):
        checked_census(message, lambda _: True, LinkNumbers(100))


def test_a_later_releases_fields_are_passed_over():
    data = to_message(Census(queue_pairs=(CountedQp(qp=QP, job="a", udp_sport=1),)), pb.Census)
    later = pb.Census.FromString(data.SerializeToString() + b"\xfd\x01abcd")
    assert checked_census(later, lambda _: True, LinkNumbers(100))[0].queue_pairs[0].job == "a"


def test_damaged_bytes_are_read_or_refused():
    random, refused = Random(2), 0
    sound = to_message(Census(queue_pairs=tuple(random_qp(random) for _ in range(4))), pb.Census)
    for _ in range(2000):
        data = bytearray(sound.SerializeToString())
        data[random.randrange(len(data))] = random.randrange(256)
        try:
            read_entries(bytes(data[: random.choice([None, 99])]), LinkNumbers(4), len, len, bool)
        except MalformedReportError:
            refused += 1
    assert 100 < refused < 1900


def test_links_past_the_bound_are_counted_and_left_out():
    numbers, path = LinkNumbers(3), tuple(Link(1, port) for port in range(5))
    (entry,) = listing_of(
        Census(queue_pairs=(CountedQp(qp=QP, job="a", udp_sport=1, path=path),)), numbers
    ).queue_pairs
    assert (list(LinkSet(numbers, [entry.links])), numbers.shed) == (list(whole_path(QP.src, path)[:3]), 3)


def test_a_slowed_fleets_hosts_are_kept_for_three_censuses():
    roster = Roster(host_at=lambda _: None, silence_of=lambda *_: None, patience_ns=SECOND_NS)
    counted = [CountedQp(qp=QP._replace(dest_qp=n), job=job, udp_sport=1) for n, job in enumerate("aba")]
    roster.take("gpu1", listing_of(Census(queue_pairs=tuple(counted)), roster.numbers), 0)
    roster.census_interval_ns = 60 * SECOND_NS
    roster.forget_silent(179 * SECOND_NS)
    assert [roster.job_of(QP._replace(dest_qp=n)) for n in range(4)] == ["a", "b", "a", None]
    roster.forget_silent(181 * SECOND_NS)
    assert roster.job_of(counted[0].qp) is None
