"""`hopsteer analyze` against tshark, in packets per CPU second. docs/benchmarks.md has the method."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import Run, measure
from traffic import write_capture

_NODE = "ipv6.opt.ioam.trace.node"
_TSHARK_FIELDS = (
    *(
        "ipv6.src",
        "ipv6.dst",
        "udp.srcport",
        "infiniband.bth.opcode",
        "infiniband.bth.destqp",
        "infiniband.bth.psn",
    ),
    *(f"{_NODE}.id", f"{_NODE}.eif", f"{_NODE}.qdepth"),
)


def analyze(path: Path, hop_format: str) -> Run:
    return measure(
        sys.executable, "-m", "hopsteer", "analyze", str(path), "--json", *["--hpcc"] * (hop_format == "hpcc")
    )


def tshark(path: Path) -> Run:
    return measure(
        "tshark", "-n", "-r", str(path), "-T", "fields", *(f"-e{field}" for field in _TSHARK_FIELDS)
    )


def check_same_answers(ours: Run, theirs: Run) -> None:
    psns: dict[int, list[int]] = {}
    deepest: dict[int, int] = {}
    for line in theirs.output.splitlines():
        *_, qp, psn, _, _, depths = line.split("\t")
        psns.setdefault(int(qp, 0), []).append(int(psn))
        deepest[int(qp, 0)] = max(deepest.get(int(qp, 0), 0), int(depths.split(",")[-1], 0))
    expected = {qp: (len(seen), seen[-1] - seen[0] + 1 - len(seen), deepest[qp]) for qp, seen in psns.items()}
    rows = json.loads(ours.output)["queue_pairs"]
    if expected != {
        row["dest_qp"]: (row["packets"], row["lost"], row["hops"][0]["max_queue_bytes"]) for row in rows
    }:
        sys.exit("analyze and tshark disagree on packets, loss or queue depth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--packets", type=int, default=20_000_000, help="takes 216 bytes of temporary disk each"
    )
    parser.add_argument("--tshark-packets", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("tshark"):
        sys.exit("this benchmark needs tshark")
    print("| Format | QPs | Packets per CPU s | tshark | Ratio | MB, small file | MB, large file |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.pcap"), Path(folder, "large.pcap")
        for hop_format, queue_pairs in [("ioam", 64), ("ioam", 4096), ("ifa", 64), ("hpcc", 64)]:
            write_capture(small, hop_format, frames=options.tshark_packets, queue_pairs=queue_pairs)
            write_capture(large, hop_format, frames=options.packets, queue_pairs=queue_pairs)
            on_small = analyze(small, hop_format)
            ours, theirs = [], []
            for _ in range(options.repeats):
                ours.append(analyze(large, hop_format))
                theirs += [tshark(small)] if hop_format == "ioam" else []  # it decodes neither of the others
            if sum(row["packets"] for row in json.loads(ours[0].output)["queue_pairs"]) != options.packets:
                sys.exit("analyze did not count every packet")
            rate = options.packets / statistics.median(run.cpu_s for run in ours)
            peer = "- | -"
            if theirs:
                check_same_answers(on_small, theirs[0])
                peer_rate = options.tshark_packets / statistics.median(run.cpu_s for run in theirs)
                peer = f"{peer_rate:,.0f} | {rate / peer_rate:,.0f}"
            memory = f"{on_small.peak_mb:.0f} | {max(run.peak_mb for run in ours):.0f}"
            print(f"| {hop_format.upper()} | {queue_pairs:,} | {rate:,.0f} | {peer} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
