import io
import sys
from pathlib import Path
from typing import Any, cast

import click

from hopsteer.commands.options import all_flag, json_flag, one_of, topology_flag
from hopsteer_runtime.errors import BadInputError


@click.command(short_help="Show each queue pair in a capture, and name the faulty link.")
@click.argument("capture")
@json_flag
@all_flag
@topology_flag
@click.option(
    "--devices",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Per-switch settings, as [[devices]] in TOML.",
)
@click.option("--sampled", is_flag=True, help="The capture is sampled, so PSN gaps are not loss.")
@click.option("--hpcc", is_flag=True, help="Packets carry the HPCC header, which has no marker.")
@click.option("--hpcc-multiplier", default=1, help="Scales HPCC's byte and queue units.")
@click.option("--ifa-protocol", default=253, help="IFA's IP protocol number.")
@click.option("--ifa-cell-bytes", default=256, help="The size of a switch's buffer cell.")
@click.option(
    "--ifa-queue-words/--no-ifa-queue-words", default=True, help="Whether IFA's queue depth is live."
)
@click.option("--ioam-namespace", type=int, help="Read only this IOAM namespace.")
@click.option("--ioam-clock", type=one_of("posix", "ptp", "ntp"), default="posix", help="IOAM's time format.")
@click.option("--ioam-queue-unit-bytes", default=1, help="The unit of IOAM's queue depth.")
@click.option(
    "--queue-bytes", type=click.IntRange(1), default=16_000, help="The queue that means congestion."
)
@click.option("--max-queue-pairs", default=262_144, help="Packets of further QPs are skipped.")
def analyze(
    capture: str,
    as_json: bool,
    show_all: bool,
    topology: Path | None,
    devices: Path | None,
    queue_bytes: int,
    **decoder_options: Any,
) -> None:
    """Show each queue pair's path, queues and loss in a capture, and name the faulty link.

    CAPTURE is pcap or pcapng, plain or gzipped, or - for standard input. It may hold RoCEv2 packets, or what
    switches export: IFA over IPFIX, sFlow and mirror-on-drop.
    """
    from hopsteer.views import capture_json, capture_warnings, output, progress
    from hopsteer_controller.capture_analysis import CaptureAnalysis
    from hopsteer_telemetry import CaptureReader, DecoderOptions, Device, NotACaptureError

    try:
        options = DecoderOptions(**decoder_options)
    except ValueError as error:
        raise BadInputError("--" + str(error).replace("_", "-")) from None
    name = "standard input" if capture == "-" else capture
    names = None
    if topology:
        from hopsteer_controller.link_names import LinkNames, read_topology

        names = LinkNames(read_topology(topology))
    switches: tuple[Device, ...] = ()
    if devices:
        from hopsteer.commands.devices_file import read_devices

        switches = read_devices(devices)
    analysis = CaptureAnalysis(options, queue_bytes=queue_bytes, names=names, devices=switches)
    try:
        with _open(capture) as stream, progress.reading(stream) as advance:
            reader = CaptureReader(stream)
            try:
                for batch in reader:
                    analysis.add(batch)
                    advance()
            except KeyboardInterrupt:
                if capture != "-":  # Ctrl-C is the usual end of a live pipe, but abandons a file
                    raise
    except NotACaptureError as error:
        raise BadInputError(f"{name}: {error}") from None
    except OSError as error:
        raise BadInputError(f"{name}: {error.strerror}") from None
    report = analysis.finish()
    warnings = reader.warnings + capture_warnings.warnings_for(report, options)
    if as_json:
        output.print_json(capture_json.to_json(report, warnings))
    else:
        from hopsteer.views.capture_tables import print_report

        print_report(name, report, show_all=show_all)
    for warning in warnings:
        output.warn(warning)


def _open(capture: str) -> io.BufferedReader:
    if capture != "-":
        return Path(capture).open("rb")
    if sys.stdin.isatty():
        raise BadInputError("standard input is a terminal; pipe a capture in, or name a file")
    return cast(io.BufferedReader, sys.stdin.buffer)
