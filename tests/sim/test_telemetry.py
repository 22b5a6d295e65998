"""The bytes that simulated hosts capture."""

import io
import struct

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopsteer_controller.capture_analysis import CaptureAnalysis
from hopsteer_telemetry import CaptureReader, DecoderOptions, HopStamp, QpKey
from hopsteer_telemetry.scapy_layers import IFAMetadata
from hopsteer_telemetry.wire import hpcc, ifa, ioam, roce
from hopsteer_telemetry.wire.frame import encode_ethernet
from tests.support import needs
from tests.support.packets import tshark_fields
from tests.support.sims import ENGINES, MB, fault, flows, run, simulation


def record(engine, workload, **keys):
    stream, sim = io.BytesIO(), simulation(engine, workload, records=True, **keys)
    sim.run(pcap=stream)
    return sim, stream.getvalue()


def analyze(data, **options):
    analysis = CaptureAnalysis(DecoderOptions(**options))
    for batch in CaptureReader(io.BytesIO(data)):
        analysis.add(batch)
    return analysis.finish()


def first_frame(data):
    captured, length = struct.unpack_from(">II", data, 32)
    return data[40 : 40 + captured], length


@pytest.mark.parametrize("encoder", [ifa, ioam, hpcc], ids=lambda module: module.__name__[-4:])
def test_a_frame_is_what_the_python_encoders_write(tmp_path, encoder):
    telemetry = {"format": encoder.__name__.rpartition(".")[2], "sample_one_in": 1}
    sim, data = record("packet", flows(tmp_path, (0, 2, 1202, 1)), telemetry=telemetry)
    port = int(sim.world.engine.queue_pairs([0])["udp_sport"][0])
    # 1,250 bytes take 100 ns, and each cable 1 us.
    hops = [
        HopStamp(*ids, 0, 0, 10**11, 10**12 + 1100 * n, 0)
        for n, ids in enumerate([(1, 1, 4), (4, 1, 2), (2, 4, 1)], 1)
    ]
    qp = QpKey("fd00::1:1", "fd00::1:3", 256) if encoder is ioam else QpKey("10.0.0.1", "10.0.0.3", 256)
    transport = roce.encode_bth(roce.Opcode.WRITE_MIDDLE, 256, 0) + bytes(1202)
    expected = bytearray(encode_ethernet(encoder.encode_packet(qp, port, transport, hops, traffic_class=2)))
    checksum_at = expected.index(struct.pack(">HH", port, 4791)) + 6
    expected[checksum_at : checksum_at + 2] = bytes(2)  # NICs send none
    assert first_frame(data) == (expected[: -1202 - 4], len(expected))


def test_scapy_reads_the_ifa_stamps_and_accepts_the_checksum(tmp_path):
    frame = Ether(first_frame(record("flow", flows(tmp_path, (0, 2, 20 * MB, 1)))[1])[0])
    assert [hop.device_id for hop in frame[IFAMetadata].hops] == [2, 4, 1]
    again = frame.copy()
    del again[IP].chksum
    assert Ether(bytes(again))[IP].chksum == frame[IP].chksum


@needs.tshark
@pytest.mark.parametrize("engine", ENGINES)
def test_tshark_reads_the_ioam_trace_in_time_order(tmp_path, engine):
    workload = flows(tmp_path, (0, 2, 20 * MB, 1), (1, 2, 20 * MB, 1))
    rows = tshark_fields(
        record(engine, workload, telemetry={"format": "ioam"})[1],
        "ipv6.opt.ioam.trace.node.id",
        "frame.time_delta",
    )
    assert {tuple(int(node, 0) for node in nodes.split(",")) for nodes, _ in rows} == {(2, 4, 1)}
    assert min(float(delta) for _, delta in rows) >= 0


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "telemetry", [{"format": "ifa"}, {"format": "ioam"}, {"queue_depth": False}], ids=str
)
def test_analyze_finds_the_collision_in_what_one_host_saw(tmp_path, engine, telemetry):
    workload = flows(tmp_path, (0, 2, 400 * MB, 0), (1, 2, 400 * MB, 0))
    report = analyze(record(engine, workload, control="dcqcn", telemetry=telemetry)[1], sampled=True)
    assert [(finding.cause, finding.links[0][:2]) for finding in report.findings] == [("collision", (1, 3))]
    assert report.frames == pytest.approx(200_000 / 512, rel=0.15)
    for totals in report.queue_pairs:
        assert totals.latest_path.rate_bps == pytest.approx(48e9, rel=0.15)


@pytest.mark.parametrize("engine", ENGINES)
def test_under_hpcc_the_link_is_full_and_its_queue_empty(tmp_path, engine):
    workload = flows(tmp_path, (0, 2, 400 * MB, 0), (1, 3, 400 * MB, 0))
    data = record(engine, workload, control="hpcc", telemetry={"format": "hpcc"})[1]
    uplink = analyze(data, sampled=True, hpcc=True).queue_pairs[0].latest_path.hops[0]
    assert uplink.throughput_bps == pytest.approx(95e9, rel=0.02)
    assert uplink.mean_queue_bytes < 8000


@pytest.mark.parametrize("engine", ENGINES)
def test_with_every_packet_stamped_the_psns_show_the_loss(tmp_path, engine):
    keys = {"telemetry": {"sample_one_in": 1}, "faults": [fault("silent_loss", rate=0.002)]}
    report = analyze(record(engine, flows(tmp_path, (0, 2, 200 * MB, 0)), **keys)[1])
    assert report.queue_pairs[0].lost == pytest.approx(100, rel=0.35)


@pytest.mark.parametrize("engine", ENGINES)
def test_recording_changes_nothing_but_agents_stamps_take_room(tmp_path, engine):
    workload, keys = flows(tmp_path, (0, 2, 4 * MB)), {"telemetry": {"sample_one_in": 1}}
    plain_ns = run(engine, workload, **keys).max_fct_ns
    assert simulation(engine, workload, records=True, **keys).run(pcap=io.BytesIO()).max_fct_ns == plain_ns
    assert run(engine, workload, steering="local", **keys).max_fct_ns / plain_ns == pytest.approx(
        4152 / 4048, abs=0.002
    )
