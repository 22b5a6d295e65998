from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopsteer_telemetry import PROBE_QP, Decoder, FrameBatch, QpKey
from hopsteer_telemetry.wire import roce
from hopsteer_telemetry.wire.roce import Opcode
from tests.support.packets import QP4, decode, only_summary, plain, send


def sends(psns):
    return [plain(send(psn)) for psn in psns]


def read(psn, length_bytes):
    return plain(roce.encode_read_request(QP4.dest_qp, psn, length_bytes=length_bytes))


@pytest.mark.parametrize("start", [0, 1000, 2**24 - 3])
@pytest.mark.parametrize(
    ("psns", "lost", "reordered", "retransmitted"),
    [
        ([1, 2, 3, 4], 0, 0, 0),
        ([1, 2, 5, 6], 2, 0, 0),
        ([1, 2, 4, 3, 5], 0, 1, 0),
        ([1, 5, 4, 3, 2, 6], 0, 3, 0),
        ([1, 5, 2, 6, 3, 7, 4, 8], 0, 3, 0),
        ([1, 2, 5, 3, 6], 1, 1, 0),
        ([1, 2, 2, 3], 0, 0, 1),
        ([1, 2, 4, 5, 3, 4, 5, 6], 1, 0, 3),  # go-back-N
        ([1, 2, 4, 3, 4, 5], 1, 0, 2),
        ([1, 2, 5, 6, 3, 4, 5, 6, 7], 2, 0, 4),
        ([1, 2, 4, 6, 3, 4, 5, 6, 7], 2, 0, 4),
        ([1, 2, 4, 5, 2, 3, 4, 5, 6], 1, 0, 4),  # a timeout rewinds to before the hole
        ([1, 2, 4, 3, 5, 6, 3, 4, 5, 6, 7], 0, 1, 4),  # reordering provokes a needless rewind
        ([1, 2, 4, 5, 6, 7, 3, 4, 6, 7, 8], 2, 0, 4),  # a retransmission is lost too
        ([1, 2, 4, 5, 6, 3, 5, 6, 7], 2, 0, 3),
        ([1, 2, 3, 4, 5, 6, 7, 2, 6, 8], 0, 0, 2),  # two stray duplicates are no replay
        ([1, 2, 4, 5, 3, 5, 6], 0, 1, 1),
    ],
)
def test_loss_reordering_and_retransmission_are_told_apart(start, psns, lost, reordered, retransmitted):
    summary = only_summary(sends(start + psn for psn in psns))
    assert (summary.lost, summary.reordered, summary.retransmitted) == (lost, reordered, retransmitted)
    assert summary.packets == len(psns)


@given(st.integers(0, 2**32))
def test_shuffled_delivery_loses_exactly_what_was_dropped(seed):
    rng = Random(seed)
    start = rng.randrange(2**24)
    middle = [psn for psn in range(1, 400) if rng.random() > 0.1]
    middle.sort(key=lambda psn: psn + rng.uniform(0, 30))
    assert only_summary(sends(start + psn for psn in [0, *middle, 400])).lost == 399 - len(middle)


@given(st.integers(0, 2**32))
def test_a_go_back_n_sender_loses_exactly_what_was_dropped(seed):
    rng, psns = Random(seed), []
    dropped = sorted(rng.sample(range(20, 1000, 20), 10))
    for psn in range(1020):
        if psn in dropped:
            psns += range(psn + 1, psn + rng.randint(2, 15))
        psns.append(psn)
    assert only_summary(sends(psns)).lost == len(dropped)


def test_a_capture_that_shows_each_frame_twice_still_shows_go_back_n_loss():
    assert only_summary(sends(psn for psn in [1, 2, 4, 5, 3, 4, 5, 6] for _ in range(2))).lost == 1


def test_a_lost_read_of_one_packet_is_counted():
    assert only_summary([read(psn, 1024) for psn in (0, 1, 2, 4, 5)]).lost == 1


def test_a_late_read_fills_every_psn_that_it_uses():
    assert only_summary([*sends([0, 5]), read(1, 4096), *sends([6])]).lost == 0


def test_holes_are_not_confused_with_psns_one_window_later():
    summary = only_summary(sends([0, *range(2, 8200), 8193]))
    assert (summary.lost, summary.reordered, summary.retransmitted) == (1, 0, 1)


def test_a_late_packet_takes_back_loss_that_was_already_reported():
    decoder = decode(sends([1, 3]))
    assert [summary.lost for summary in decoder.drain()] == [1]
    decoder.decode(FrameBatch.of([(0, plain(send(2)))]))
    assert [summary.lost for summary in decoder.drain()] == [-1]


def test_a_reused_qp_number_is_not_millions_of_lost_packets():
    assert only_summary(sends([1, 2, 5_000_000, 5_000_002])).lost == 1


@pytest.mark.parametrize("mtu", [256, 512, 1024, 2048, 4096])
def test_a_read_request_uses_one_psn_per_response(mtu):
    step = -(-65_000 // mtu)
    assert only_summary([read(0, 65_000), read(step, 65_000), plain(send(2 * step))]).lost == 0


def test_a_read_of_nothing_uses_one_psn():
    assert only_summary([read(0, 0), read(1, 0), plain(send(3))]).lost == 1


def test_loss_just_after_a_read_is_still_seen():
    assert only_summary([read(0, 65_536), plain(send(64 + 2))]).lost == 2


def test_the_mtu_that_sends_reveal_makes_reads_exact():
    full = plain(roce.encode_bth(Opcode.SEND_MIDDLE, QP4.dest_qp, 0) + bytes(4096))
    assert only_summary([full, read(1, 8192), read(5, 8192)]).lost == 2


def test_a_read_cut_before_its_length_causes_no_loss():
    assert only_summary([read(0, 65_536)[:54], plain(send(16))]).lost == 0


def test_responses_stay_out_of_the_request_sequence():
    others = [
        roce.encode_ack(QP4.dest_qp, 900),
        roce.encode_ack(QP4.dest_qp, 5, syndrome=roce.SYNDROME_SEQUENCE_NAK),
        roce.encode_ack(QP4.dest_qp, 5, syndrome=0x2C),  # receiver not ready
        roce.encode_bth(Opcode.READ_RESPONSE_MIDDLE, QP4.dest_qp, 4000),
    ]
    cnp = plain(roce.encode_cnp(QP4.dest_qp), port=0)
    summary = only_summary([*sends([1]), *map(plain, others), *sends([2]), cnp])
    assert (summary.packets, summary.lost, summary.acks, summary.naks, summary.cnps) == (7, 0, 1, 1, 1)
    assert summary.udp_sport == 50_001


def test_datagram_psns_have_no_sequence():
    frames = [plain(roce.encode_datagram(1, psn, queue_key=0, src_qp=1)) for psn in (1, 50, 7)]
    assert only_summary(frames).lost == 0


def test_each_probed_port_has_its_own_sequence_even_under_sampling():
    qp = QP4._replace(dest_qp=PROBE_QP)
    probes = [(1, 10), (2, 500), (1, 11), (2, 502)]
    frames = [
        plain(roce.encode_datagram(PROBE_QP, psn, queue_key=0, src_qp=1), qp, port) for port, psn in probes
    ]
    assert {s.udp_sport: s.lost for s in decode(frames, sampled=True).drain()} == {1: 0, 2: 1}


def test_sampling_gives_a_rate_but_no_loss():
    frames = [plain(send(512 * n, payload_bytes=956)) for n in range(11)]
    summary = only_summary(frames, sampled=True, gap_ns=1_000_000)
    assert summary.lost is None
    assert summary.rate_bps == pytest.approx(512 * 1000 * 8 / 1e-3)


def test_gaps_among_the_captures_own_drops_are_unknown_and_not_loss():
    decoder, losses = Decoder(), []
    for psns, follows_drops in [([1, 2], False), ([3, 9], True), ([20, 21], False), ([22, 24], False)]:
        batch = FrameBatch.of((0, frame) for frame in sends(psns))
        batch.follows_drops = follows_drops
        decoder.decode(batch)
        losses += [summary.lost for summary in decoder.drain()]
    assert losses == [0, None, None, 1]


def test_an_ack_pairs_the_two_directions_only_when_one_qp_can_be_meant():
    other, back = QP4._replace(dest_qp=7), QpKey(QP4.dst, QP4.src, 99)
    ack = plain(roce.encode_ack(99, 100), back)
    for other_psn, expected in [(900_000, QP4.dest_qp), (100, None)]:
        summaries = decode([plain(send(100)), plain(send(other_psn, other), other), ack]).drain()
        assert {summary.qp: summary.peer_qp for summary in summaries}[back] == expected
