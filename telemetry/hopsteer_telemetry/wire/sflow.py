"""Encodes sFlow version 5: flow samples with the transit extension, and discard notifications."""

import struct
from collections.abc import Sequence

from hopsteer_telemetry.wire.frame import pack_address
from hopsteer_telemetry.wire.stamp import HopStamp

SFLOW_PORT = 6343

_FLOW_SAMPLE, _EXPANDED_FLOW_SAMPLE, _DISCARD = 1, 3, 5
_HEADER, _EGRESS_QUEUE, _ACL, _TRANSIT_DELAY, _QUEUE_DEPTH = 1, 1036, 1037, 1039, 1040
_ETHERNET, _FCS_BYTES, _CLIP_BYTES = 1, 4, 128


def encode_datagram(
    agent: str, samples: Sequence[bytes], *, sequence: int, sub_agent: int = 0, uptime_ms: int = 0
) -> bytes:
    address = pack_address(agent)
    counts = _words(sub_agent, sequence % (1 << 32), uptime_ms, len(samples))
    return _words(5, 1 if len(address) == 4 else 2) + address + counts + b"".join(samples)


def encode_flow_sample(
    frame: bytes,
    hop: HopStamp,
    *,
    sequence: int = 0,
    rate: int = 1000,
    expanded: bool = False,
    drops: int = 0,
) -> bytes:
    """Of `hop`, sFlow carries the ports, the queue and the delay."""
    records = [_header(frame)]
    for tag, value in ((_TRANSIT_DELAY, hop.delay_ns), (_QUEUE_DEPTH, hop.queue_bytes)):
        records += [] if value is None else [_tagged(tag, _words(min(value, 0xFFFFFFFF)))]
    ingress, egress = hop.ingress_port or 0, hop.egress_port or 0
    source, ports = ((0, ingress), (0, ingress, 0, egress)) if expanded else ((ingress,), (ingress, egress))
    fields = _words(sequence, *source, rate, rate * sequence % (1 << 32), drops, *ports, len(records))
    return _tagged(_EXPANDED_FLOW_SAMPLE if expanded else _FLOW_SAMPLE, fields + b"".join(records))


def encode_discard(
    frame: bytes | None,
    *,
    reason: int,
    ingress_port: int,
    egress_port: int | None = None,
    queue: int | None = None,
    acl: str | None = None,
    sequence: int = 0,
    drops: int = 0,
) -> bytes:
    records = [] if frame is None else [_header(frame)]
    records += [] if queue is None else [_tagged(_EGRESS_QUEUE, _words(queue))]
    records += [] if acl is None else [_tagged(_ACL, _words(0) + _opaque(acl.encode()) + _words(1))]
    fields = _words(sequence, 0, ingress_port, drops, ingress_port, egress_port or 0, reason, len(records))
    return _tagged(_DISCARD, fields + b"".join(records))


def _words(*values: int) -> bytes:
    return struct.pack(f"!{len(values)}I", *values)


def _opaque(value: bytes) -> bytes:
    return _words(len(value)) + value + bytes(-len(value) % 4)


def _tagged(tag: int, body: bytes) -> bytes:
    return _words(tag) + _opaque(body)


def _header(frame: bytes) -> bytes:
    return _tagged(
        _HEADER, _words(_ETHERNET, len(frame) + _FCS_BYTES, _FCS_BYTES) + _opaque(frame[:_CLIP_BYTES])
    )
