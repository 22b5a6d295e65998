"""A real `hopsteer collector` on one core, against a bare receive loop and tshark, in CPU time.

It relays to a listener that checks each datagram's signature, and reports to a real controller.
"""

import argparse
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from measuring import measure

from hopsteer_agent.feedback.channel import FeedbackChannel
from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.status import read_collector_status
from hopsteer_runtime.addresses import Endpoint, parse_ip_endpoint
from hopsteer_runtime.errors import HopsteerError
from hopsteer_telemetry import HopStamp, PcapWriter, QpKey
from hopsteer_telemetry.wire import frame, ipfix, roce

_KEY = "only-for-this-benchmark"
_SWITCHES, _CLIP_BYTES, _PSN_AT = 32, 64, 14 + 20 + 8 + 9
_BUFFER_BYTES, _SO_RCVBUFFORCE = 32 << 20, 33
_FIRST_QP = 100_000
# QPs, the share of them that meet a queue, and reports in a datagram.
_CASES = [(1024, 0.0, 8), (16_384, 0.0, 8), (16_384, 0.1, 8), (1024, 0.0, 1)]


def record_of(number: int, is_queued: bool) -> bytes:
    host, leaf, spine = number // 16, number % _SWITCHES, number % 7
    qp = QpKey(f"127.1.{host >> 8}.{host & 255}", f"127.2.{leaf}.{host % 16}", number)
    packet = roce.encode_packet(qp, 49_152 + number % 16_384, roce.encode_bth(7, number, 0) + bytes(4000))
    path = [(100 + host // 16, spine, 90_000 * is_queued), (900 + spine, leaf, 0), (500 + leaf, host % 16, 0)]
    hops = [HopStamp(switch, 1, port, queue, 600, 400 * 10**9) for switch, port, queue in path]
    return ipfix.encode_ifa_record(frame.encode_ethernet(packet), hops, clip_bytes=_CLIP_BYTES)


def make_datagrams(reports: int, queue_pairs: int, queued_share: float, per_datagram: int) -> list[bytes]:
    """Each switch exports its QPs in turn, and each QP is sampled at one packet in 512."""
    records = [record_of(n, n % 101 < 101 * queued_share) for n in range(queue_pairs)]
    at, datagrams = len(records[0]) - _CLIP_BYTES + _PSN_AT, []
    for index in range(reports // per_datagram):
        turn, switch = divmod(index, _SWITCHES)
        batch = []
        for sequence in range(turn * per_datagram, (turn + 1) * per_datagram):
            sample, number = divmod(sequence * _SWITCHES + switch, queue_pairs)
            record = records[number]
            batch.append(record[:at] + (512 * sample % (1 << 24)).to_bytes(3) + record[at + 3 :])
        datagrams.append(
            ipfix.encode_ifa_message(
                batch, sequence=turn * per_datagram, domain=switch, with_template=not turn
            )
        )
    return datagrams


def send(datagrams: list[bytes], to: Endpoint, seconds: float) -> float:
    """Spreads them over that time, and returns how long it took."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.connect(to)
        started_s, sent = time.monotonic(), 0
        while sent < len(datagrams):
            time.sleep(0.0005)
            due = int((time.monotonic() - started_s) / seconds * len(datagrams))
            for datagram in datagrams[sent:due]:
                sock.send(datagram)
            sent = due
        return time.monotonic() - started_s


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until(is_done: Callable[[], object], seconds: float) -> bool:
    deadline_s = time.monotonic() + seconds
    while time.monotonic() < deadline_s:
        with suppress(HopsteerError):
            if is_done():
                return True
        time.sleep(0.1)
    return False


@contextmanager
def counting(work: Callable[["Synchronized[int]"], None]) -> Iterator[tuple[int, "Synchronized[int]"]]:
    context = multiprocessing.get_context("fork")
    count = context.Value("q", 0)
    process = context.Process(target=work, args=(count,))
    process.start()
    try:
        yield process.pid, count
    finally:
        process.kill()
        process.join()


@contextmanager
def daemon(ready: Path, *arguments: object, **options: object) -> Iterator[int]:
    command = [sys.executable, "-m", "hopsteer", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            if not wait_until(ready.exists, 60):
                sys.exit(f"`hopsteer {arguments[0]}` did not start")
            yield process.pid
        finally:
            process.terminate()


def run_bare_loop(datagrams: list[bytes], seconds: float) -> float:
    """The CPU seconds that Python takes to read as many, one call each, and decode nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        with suppress(PermissionError):
            sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        sock.bind(("127.0.0.1", 0))

        def receive(count: "Synchronized[int]") -> None:
            buffer, read = bytearray(2048), 0
            while sock.recv_into(buffer):
                read += 1
            count.value = read
            time.sleep(60)

        with counting(receive) as (pid, count):
            to = Endpoint(*sock.getsockname())
            send(datagrams, to, seconds)
            wait_until(lambda: send([b""], to, 0.001) and count.value, 10)
            return cpu_s(pid) * len(datagrams) / count.value


def run_tshark(datagrams: list[bytes], folder: Path) -> float:
    """Its CPU seconds for as many, less its start. It splits records into elements, and cannot read IFA."""
    times_s, some = [], datagrams[:20_000]
    for part in (some[:1], some):
        with (folder / "export.pcap").open("wb") as stream:
            writer = PcapWriter(stream)
            for datagram in part:
                udp = frame.encode_udp("127.0.0.1", "127.0.0.1", 9, datagram, udp_dport=4739)
                writer.write(0, frame.encode_ethernet(frame.encode_ip("127.0.0.1", "127.0.0.1", 17, udp)))
        flags = ("-n", "-r", str(folder / "export.pcap"), "-Tfields", "-ecflow.enterprise_private_entry")
        times_s.append(measure("tshark", *flags).cpu_s)
    return (times_s[1] - times_s[0]) * len(datagrams) / len(some)


def run_collector(datagrams: list[bytes], reports: int, seconds: float, folder: Path) -> dict[str, float]:
    with ExitStack() as stack:
        channel = FeedbackChannel(
            Endpoint("127.0.0.1", 0), Directory([], own_port=0, file_keys=[_KEY]), summaries_per_s=1e6
        )
        stack.callback(channel.close)

        def listen(count: "Synchronized[int]") -> None:
            while True:
                count.value += sum(
                    s.packets for s in channel.receive(time.monotonic_ns()) if s.qp.dest_qp != _FIRST_QP
                )
                time.sleep(0.002)

        _, relayed = stack.enter_context(counting(listen))
        grpc, state = f"unix:{folder}/grpc", folder / "controller"
        stack.enter_context(
            daemon(
                folder / "grpc", "controller", "--state-dir", state, "--grpc", grpc, "--http", "127.0.0.1:0"
            )
        )
        (folder / "key").write_text(_KEY)
        (folder / "c.toml").write_text(
            f'state_dir = "."\n[collector]\nexporters = "127.0.0.1"\nlisten = "127.0.0.1:0"\n'
            f'[controller]\naddress = "{grpc}"\ntoken_file = "controller/collector.token"\n'
            '[feedback]\nlisten = "127.0.0.1:0"\nkey_file = "key"\n'
            f'peers = [{{ addresses = "127.0.0.0/8", agent = "127.0.0.1:{channel.port}" }}]'
        )
        core = {max(os.sched_getaffinity(0))}
        flags = ("collector", "--config", folder / "c.toml")
        pid = stack.enter_context(
            daemon(folder / "status.sock", *flags, preexec_fn=lambda: os.sched_setaffinity(0, core))
        )

        def status() -> dict:
            return read_collector_status(folder, in_agent=False)

        wait_until(lambda: status()["controller"] == "connected", 30)
        to = parse_ip_endpoint(status()["listen"][0])
        # A stream's first datagram only earns a challenge, so another QP's goes first.
        send([ipfix.encode_ifa_message([record_of(_FIRST_QP, False)], sequence=0, domain=999)], to, 0.001)
        time.sleep(0.5)
        before_s = cpu_s(pid)
        took_s = send(datagrams, to, seconds)
        wait_until(lambda: relayed.value >= reports, 10)
        used_s, counters = cpu_s(pid) - before_s, status()["counters"]
        peak_kb = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        return {
            "per_s": reports / took_s,
            "cpu_s": used_s,
            "cores": used_s / took_s,
            "lost": reports + 1 - counters["exports"]["reports"],
            "relayed": relayed.value,
            "shed": counters["uplink"]["shed"],
            "mb": int(peak_kb) * 1024e-6,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports-per-s", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    print(
        "| QPs | Queued | In a datagram | Offered per s | Lost | Relayed | Reports shed | Cores"
        " | Reports per CPU s | CPU over a bare loop's | tshark's CPU over ours | MB |"
    )
    print("|---" * 12 + "|")
    has_lost = False
    for queue_pairs, queued_share, per_datagram in _CASES:
        wanted = int(options.reports_per_s * options.seconds)
        datagrams = make_datagrams(wanted, queue_pairs, queued_share, per_datagram)
        reports = len(datagrams) * per_datagram
        with tempfile.TemporaryDirectory(prefix="hopsteer-") as name:
            ours = run_collector(datagrams, reports, options.seconds, Path(name))
            tshark = (
                f"{run_tshark(datagrams, Path(name)) / ours['cpu_s']:.1f}" if shutil.which("tshark") else "-"
            )
        bare_s = run_bare_loop(datagrams, options.seconds)
        has_lost |= ours["lost"] > 0
        print(
            f"| {queue_pairs:,} | {queued_share:.0%} | {per_datagram} | {ours['per_s']:,.0f}"
            f" | {ours['lost']:,} | {ours['relayed'] / reports:.2%} | {ours['shed']}"
            f" | {ours['cores']:.2f} | {reports / ours['cpu_s']:,.0f}"
            f" | {ours['cpu_s'] / bare_s:.1f} | {tshark} | {ours['mb']:.0f} |",
            flush=True,
        )
    if has_lost:
        sys.exit("the collector lost reports; is net.core.rmem_max under 32 MiB?")


if __name__ == "__main__":
    main()
