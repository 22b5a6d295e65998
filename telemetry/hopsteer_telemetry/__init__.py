"""Capture files, switches' exports and wire formats in, typed per-QP summaries out."""

from hopsteer_telemetry._batch import FrameBatch
from hopsteer_telemetry._datagrams import DatagramReader
from hopsteer_telemetry._decoder import Decoder
from hopsteer_telemetry._exports import ExportDecoder
from hopsteer_telemetry.capture import CaptureReader, NotACaptureError
from hopsteer_telemetry.devices import Device, check_devices
from hopsteer_telemetry.export_records import DropKind, DropReport, ExporterStatus, SampledHop
from hopsteer_telemetry.merge import merge_summaries
from hopsteer_telemetry.options import DecoderOptions
from hopsteer_telemetry.pcap_writer import PcapWriter
from hopsteer_telemetry.records import PROBE_QP, HopSummary, Link, Path, QpKey, QpSummary
from hopsteer_telemetry.wire.stamp import HopStamp

__all__ = [
    "PROBE_QP",
    "CaptureReader",
    "DatagramReader",
    "Decoder",
    "DecoderOptions",
    "Device",
    "DropKind",
    "DropReport",
    "ExportDecoder",
    "ExporterStatus",
    "FrameBatch",
    "HopStamp",
    "HopSummary",
    "Link",
    "NotACaptureError",
    "Path",
    "PcapWriter",
    "QpKey",
    "QpSummary",
    "SampledHop",
    "check_devices",
    "merge_summaries",
]
