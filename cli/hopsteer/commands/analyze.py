import io
import sys
from pathlib import Path
from typing import Annotated, Literal, cast

import typer

from hopsteer.commands.options import JsonFlag
from hopsteer_runtime.errors import BadInputError


def analyze(
    capture: Annotated[
        str, typer.Argument(metavar="CAPTURE", help="pcap or pcapng, plain or gzipped; - for stdin.")
    ],
    as_json: JsonFlag = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every QP, and not only the worst 40.")
    ] = False,
    sampled: Annotated[
        bool, typer.Option("--sampled", help="The capture is sampled, so gaps are not loss.")
    ] = False,
    hpcc: Annotated[
        bool, typer.Option("--hpcc", help="Packets carry the HPCC header, which has no marker.")
    ] = False,
    hpcc_multiplier: Annotated[int, typer.Option(help="Scales HPCC's byte and queue units.")] = 1,
    ifa_protocol: Annotated[int, typer.Option(help="IFA's IP protocol number.")] = 253,
    ifa_cell_bytes: Annotated[int, typer.Option(help="The size of a switch's buffer cell.")] = 256,
    ifa_queue_words: Annotated[
        bool, typer.Option(help="Whether IFA's queue depth and byte count are live.")
    ] = True,
    ioam_namespace: Annotated[int | None, typer.Option(help="Read only this IOAM namespace.")] = None,
    ioam_clock: Annotated[
        Literal["posix", "ptp", "ntp"], typer.Option(case_sensitive=False, help="IOAM's timestamp format.")
    ] = "posix",
    ioam_queue_unit_bytes: Annotated[int, typer.Option(help="The unit of IOAM's queue depth.")] = 1,
    queue_bytes: Annotated[
        int, typer.Option(min=1, help="The standing queue that counts as congestion.")
    ] = 16_000,
    max_queue_pairs: Annotated[int, typer.Option(help="Packets of further QPs are skipped.")] = 262_144,
) -> None:
    """Show each queue pair's path, queues and loss in a capture, and name the faulty link."""
    from hopsteer.views import capture_json, capture_warnings, output, progress
    from hopsteer_controller.capture_analysis import CaptureAnalysis
    from hopsteer_telemetry import CaptureReader, DecoderOptions, NotACaptureError

    try:
        options = DecoderOptions(
            sampled=sampled,
            hpcc=hpcc,
            hpcc_multiplier=hpcc_multiplier,
            ifa_protocol=ifa_protocol,
            ifa_cell_bytes=ifa_cell_bytes,
            ifa_queue_words=ifa_queue_words,
            ioam_namespace=ioam_namespace,
            ioam_clock=ioam_clock,
            ioam_queue_unit_bytes=ioam_queue_unit_bytes,
            max_queue_pairs=max_queue_pairs,
        )
    except ValueError as error:
        raise BadInputError("--" + str(error).replace("_", "-")) from None
    name = "standard input" if capture == "-" else capture
    analysis = CaptureAnalysis(options, queue_bytes=queue_bytes)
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
