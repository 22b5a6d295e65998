import subprocess
import sys

from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from hopsteer_telemetry import HopStamp, HopSummary
from hopsteer_telemetry.scapy_layers import HPCC, HPCCHop
from hopsteer_telemetry.wire import hpcc, roce
from hopsteer_telemetry.wire.frame import encode_ethernet
from tests.support.packets import PORT, QP4, decode, only_summary, plain, send, via_spine

G = 10**9
# Speed code 2, time 0x123456, txBytes 0xABCDE and queue 0x1F00, laid out by the draft's figure.
VECTOR = bytes.fromhex("2123456abcde1f00")


def crafted(hops, transport=None, **header):
    ip = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(src=QP4.src, dst=QP4.dst)
    return bytes(ip / UDP(sport=PORT) / HPCC(hops=hops, **header) / (transport or BTH(opcode=4, icrc=0)))


def test_encoder_and_scapy_layer_both_give_the_drafts_layout():
    stamp = HopStamp(queue_bytes=0x1F00 * 80, speed_bps=100 * G, time_ns=0x123456, tx_bytes=0xABCDE * 128)
    assert hpcc.encode_record(stamp) == VECTOR
    assert bytes(HPCCHop(speed=2, timestamp=0x123456, tx_bytes=0xABCDE, queue_length=0x1F00)) == VECTOR


def test_hops_have_queues_but_no_names():
    summary = only_summary([crafted([HPCCHop(VECTOR), HPCCHop(speed=4)], path_id=0xABC)], hpcc=True)
    assert (summary.hop_format, summary.path_id, summary.echoed) == ("hpcc", 0xABC, False)
    assert summary.hops == (
        HopSummary(None, None, None, 634_880, 634_880, 50_790, 50_790, 100 * G, None, 1),
        HopSummary(None, None, None, 0, 0, 0, 0, 400 * G, None, 0),
    )


def test_scapy_reads_what_the_encoder_writes():
    packet = hpcc.encode_packet(QP4, PORT, send(77), via_spine(3, queues=(800, 0, 0)))
    header = HPCC(packet[28:])
    assert (header.n_hop, header.path_id, header[BTH].psn) == (3, 101 ^ 203 ^ 102, 77)
    assert [hop.queue_length for hop in header.hops] == [10, 0, 0]


def test_scapy_can_be_told_that_the_port_carries_hpcc():
    # In a process of its own, since the binding is global.
    script = (
        "from hopsteer_telemetry.scapy_layers import *; dissect_hpcc();"
        f"print(IP({hpcc.encode_packet(QP4, PORT, send(7), via_spine(1))!r})[HPCC].n_hop)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "3"


def test_each_path_id_is_a_path_and_they_share_the_last_hop():
    frames = [encode_ethernet(hpcc.encode_packet(QP4, PORT, send(n), via_spine(n))) for n in (1, 2)]
    first, second = (summary.path for summary in decode(frames, hpcc=True).drain())
    assert set(first) & set(second) == {first[-1]}


def test_an_ack_echoes_the_other_directions_hops():
    summary = only_summary([crafted([HPCCHop()], BTH(opcode=0x11, icrc=0) / AETH())], hpcc=True)
    assert (summary.echoed, summary.acks) == (True, 1)
    assert summary.as_forward(5, PORT).qp == (QP4.dst, QP4.src, 5)


def test_a_cnp_without_the_header_still_reads():
    assert only_summary([plain(roce.encode_cnp(5))], hpcc=True).cnps == 1


def test_an_unknown_speed_code_leaves_utilisation_unknown():
    frames = [crafted([HPCCHop(speed=9, timestamp=t, tx_bytes=t, queue_length=1)]) for t in (0, 1000)]
    assert only_summary(frames, hpcc=True).hops == (
        HopSummary(max_queue_bytes=80, mean_queue_bytes=80, queued_samples=0),
    )


def test_time_and_byte_counters_may_both_wrap():
    hops = [HPCCHop(timestamp=2**24 - 24, tx_bytes=2**20 - 5), HPCCHop(timestamp=1000, tx_bytes=45)]
    summary = only_summary([crafted([hop]) for hop in hops], hpcc=True)
    assert summary.hops[0].throughput_bps == 50 * G


def test_samples_a_whole_clock_wrap_apart_give_no_rate():
    hops = [HPCCHop(timestamp=0, tx_bytes=0), HPCCHop(timestamp=1024, tx_bytes=50)]
    summary = only_summary([crafted([hop]) for hop in hops], hpcc=True, gap_ns=2**24 + 1024)
    assert summary.hops[0].throughput_bps is None


def test_the_multiplier_scales_the_units():
    summary = only_summary([crafted([HPCCHop(queue_length=10)])], hpcc=True, hpcc_multiplier=4)
    assert summary.hops[0].max_queue_bytes == 3200


def test_more_hops_than_the_packet_holds_is_malformed():
    assert decode([crafted([HPCCHop()], n_hop=15)], hpcc=True).skipped == {"bad_hpcc": 1}
