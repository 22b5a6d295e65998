import gzip
import io
import struct
import subprocess
from random import Random

import pytest

from hopsteer_telemetry import CaptureReader, NotACaptureError
from tests.support import needs
from tests.support.packets import pcap_bytes, plain, read_capture, send

START_NS = 1_700_000_000_123_456_000
TIMED = [(START_NS + 1000 * n, plain(send(n))) for n in range(10)]
PCAP = pcap_bytes(TIMED)


def classic(order, magic, tick_ns):
    data = struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, 65535, 1)
    for time_ns, frame in TIMED:
        seconds, rest = divmod(time_ns, 10**9)
        data += struct.pack(order + "IIII", seconds, rest // tick_ns, len(frame), len(frame)) + frame
    return data


def block(order, kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)


def section(order, *link_types, resolution=9):
    data = block(order, 0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))
    for link_type in link_types:
        data += block(order, 1, struct.pack(order + "HHIHHB", link_type, 0, 0, 9, 1, resolution))
    return data


def packet_block(order, ticks, frame, interface=0):
    header = struct.pack(order + "5I", interface, ticks >> 32, ticks % 2**32, len(frame), len(frame))
    return block(order, 6, header + frame)


def pcapng(order):
    return section(order, 1) + b"".join(packet_block(order, *timed) for timed in TIMED)


def essentials(data):
    decoder, warnings = read_capture(data)
    return [(s.packets, s.lost, s.first_ns, s.last_ns) for s in decoder.drain()], warnings


WHOLE = ([(10, 0, START_NS, START_NS + 9000)], [])


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, lambda d: gzip.compress(d[:99]) + gzip.compress(d[99:])]
)
@pytest.mark.parametrize(
    "data",
    [
        *(classic(order, *kind) for order in "<>" for kind in [(0xA1B2C3D4, 1000), (0xA1B23C4D, 1)]),
        pcapng("<"),
        pcapng(">"),
    ],
    ids=range(6),
)
def test_every_container_reads_the_same(data, pack):
    assert essentials(pack(data)) == WHOLE


@needs.tshark
@pytest.mark.parametrize("flags", [["-F", "pcap"], ["-F", "pcapng", "-a", "3:a comment"], ["-s", "54"]])
def test_files_that_wireshark_wrote(flags):
    assert essentials(subprocess.check_output(["editcap", *flags, "-", "-"], input=PCAP)) == WHOLE


def test_pcapng_sections_interfaces_and_other_blocks():
    (first_ns, first), (_, second), (_, third), (_, fourth) = TIMED[:4]
    data = (
        section("<", 101, 1)
        + packet_block("<", first_ns, first, interface=1)
        + block("<", 0xBAD, bytes(300_000))
    )
    data += packet_block("<", first_ns, second[14:]) + section(">", 1, resolution=0x80 | 10)
    data += block(">", 3, struct.pack(">I", len(third)) + third) + packet_block(
        ">", 1_800_000_000 * 1024 + 512, fourth
    )
    assert essentials(data) == ([(4, 0, first_ns, 1_800_000_000_500_000_000)], [])


def test_an_interfaces_time_offset_is_added():
    interface = block("<", 1, struct.pack("<HHIHHq", 1, 0, 0, 14, 8, 1000))
    data = section("<") + interface + packet_block("<", 5, plain(send(1)))
    assert [summary.first_ns for summary in read_capture(data)[0].drain()] == [1000 * 10**9 + 5000]


def test_drops_by_the_capture_tool_are_a_warning():
    statistics = block("<", 5, bytes(12) + struct.pack("<HHQ", 5, 8, 1234))
    assert "dropped 1,234 packets" in essentials(pcapng("<") + statistics)[1][0]


@pytest.mark.parametrize(("data", "header_bytes"), [(PCAP, 24), (pcapng("<"), 56)], ids=["pcap", "pcapng"])
def test_a_file_cut_at_any_offset_gives_its_whole_packets(data, header_bytes):
    record_bytes = (len(data) - header_bytes) // 10
    for size in range(header_bytes, len(data)):
        decoder, warnings = read_capture(data[:size])
        whole, rest = divmod(size - header_bytes, record_bytes)
        assert (decoder.frames, ["cut short" in warning for warning in warnings]) == (
            whole,
            [True] * bool(rest),
        )


def test_a_cut_gzip_file_gives_what_can_be_unpacked():
    packed = gzip.compress(pcap_bytes((n, plain(send(n))) for n in range(5000)))
    decoder, warnings = read_capture(packed[: len(packed) // 2])
    assert 2000 < decoder.frames < 3000
    assert "cut short" in warnings[0]


def test_an_absurd_length_stops_the_read_without_allocating_it():
    decoder, warnings = read_capture(PCAP + struct.pack("<IIII", 0, 0, 2**32 - 1, 0) + bytes(99))
    assert decoder.frames == 10
    assert (
        f"damaged (a record claims 4,294,967,311 bytes; the limit is 16,777,216) at byte {len(PCAP)}"
        in warnings[0]
    )


def test_a_stream_that_arrives_a_byte_at_a_time():
    class Trickle(io.RawIOBase):
        source = io.BytesIO(gzip.compress(pcapng(">")))

        def readable(self):
            return True

        def readinto(self, buffer):
            return self.source.readinto(memoryview(buffer)[:1])

    assert sum(len(batch) for batch in CaptureReader(io.BufferedReader(Trickle()))) == 10


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"src,dst\n", "starts with 73 72 63 2c"),
        (PCAP[:10], "header is cut short"),
        (b"\n\r\r\n and then some text", "no byte-order mark"),
        (gzip.compress(b"hello", mtime=0), "starts with 68 65 6c 6c"),
        (b"\x1f\x8b not gzip at all", "gzip stream is damaged"),
        (b"\x28\xb5\x2f\xfd....", "zstd -dc"),
    ],
)
def test_what_is_no_capture_says_why(data, message):
    with pytest.raises(NotACaptureError, match=message):
        read_capture(data)


@pytest.mark.parametrize(
    "data", [PCAP, pcapng("<"), gzip.compress(PCAP, mtime=0)], ids=["pcap", "pcapng", "gzip"]
)
def test_damage_anywhere_is_a_warning_or_a_refusal(data):
    rng, outcomes = Random(2), set()
    for _ in range(2000):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        try:
            outcomes.add("warned" if read_capture(bytes(damaged))[1] else "read")
        except NotACaptureError:
            outcomes.add("refused")
    assert outcomes == {"read", "warned", "refused"}
