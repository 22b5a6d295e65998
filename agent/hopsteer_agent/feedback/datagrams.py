"""Authenticated, replay-proof feedback datagrams. docs/protocols.md has the layout.

Freshness needs no clocks. A listener draws a nonce when it starts, and answers a datagram that lacks
it with a challenge that holds it. Within one nonce, each stream's sequence numbers are taken once.
"""

import hmac
import secrets
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hopsteer_agent.steering.drops import DropNotice
from hopsteer_proto.rows import HOP_FIELDS, MAX_HOPS, NOT_SUPPLIED, ROW_FIELDS, from_row, to_row
from hopsteer_runtime.addresses import Endpoint
from hopsteer_runtime.bounded import LruTable
from hopsteer_telemetry import QpKey, QpSummary
from hopsteer_telemetry.wire.frame import pack_address, unpack_address

_MAGIC, _VERSION = b"HS", 1
_SUMMARIES, _CHALLENGE, _DROPS = 1, 2, 3
_HEADER = struct.Struct("!2sBBQQQ")  # magic, version, kind, stream, sequence, nonce
_TAG_BYTES = 16
_MAX_BODY_BYTES = 1280 - 48 - _HEADER.size - _TAG_BYTES  # no IPv6 link fragments this
_ROWS = [struct.Struct(f"!{len(ROW_FIELDS) + hops * len(HOP_FIELDS)}q") for hops in range(MAX_HOPS + 1)]
_DROP = struct.Struct("!IHIqq")  # QP, port, packets, switch, egress port
_DROP_KINDS = ("other", "buffer", "corrupt", "acl", "route")
_REPLAY_WINDOW = 64
_MAX_STREAMS = 65_536

Feedback = QpSummary | DropNotice


class Datagram(NamedTuple):
    payload: bytes
    to: Endpoint


@dataclass(slots=True)
class _Stream:
    to: Endpoint
    stream_id: int
    sequence: int = 0
    nonce: int = 0
    challenged_sequence: int = 0
    last_kind: int = _SUMMARIES
    last_body: bytes = b""


def _tag(key: hmac.HMAC, signed: bytes) -> bytes:
    """Copying a keyed state is faster than keying a new one."""
    state = key.copy()
    state.update(signed)
    return state.digest()[:_TAG_BYTES]


def _summary_row(summary: QpSummary) -> bytes:
    addresses, hops = pack_address(summary.qp.src) + pack_address(summary.qp.dst), len(summary.hops)
    return bytes((len(addresses) // 2, hops)) + addresses + _ROWS[hops].pack(*to_row(summary))


def _drop_row(notice: DropNotice) -> bytes:
    addresses = pack_address(notice.qp.src) + pack_address(notice.qp.dst)
    place = [NOT_SUPPLIED if part is None else part for part in (notice.switch_id, notice.egress_port)]
    kind = _DROP_KINDS.index(notice.kind) if notice.kind in _DROP_KINDS else 0
    values = _DROP.pack(notice.qp.dest_qp, notice.udp_sport, min(notice.packets, 0xFFFFFFFF), *place)
    return bytes((len(addresses) // 2, kind)) + addresses + values


def _pack(rows: Iterable[bytes]) -> Iterator[bytes]:
    body = b""
    for row in rows:
        if body and len(body) + len(row) > _MAX_BODY_BYTES:
            yield body
            body = b""
        body += row
    if body:
        yield body


def _unpack_drops(body: bytes) -> list[Feedback]:
    notices: list[Feedback] = []
    at = 0
    while at < len(body):
        size, kind = body[at], _DROP_KINDS[body[at + 1] if body[at + 1] < len(_DROP_KINDS) else 0]
        src, dst = body[at + 2 : at + 2 + size], body[at + 2 + size : at + 2 + 2 * size]
        dest_qp, udp_sport, packets, *place = _DROP.unpack_from(body, at + 2 + 2 * size)
        qp = QpKey(unpack_address(src), unpack_address(dst), dest_qp)
        notices.append(DropNotice(qp, udp_sport, packets, kind, *(None if n < 0 else n for n in place)))
        at += 2 + 2 * size + _DROP.size
    return notices


def _unpack(body: bytes, end_ns: int) -> list[Feedback]:
    summaries: list[Feedback] = []
    at = 0
    while at < len(body):
        size, layout = body[at], _ROWS[body[at + 1]]
        src, dst = body[at + 2 : at + 2 + size], body[at + 2 + size : at + 2 + 2 * size]
        row = layout.unpack_from(body, at + 2 + 2 * size)
        summaries.append(from_row(unpack_address(src), unpack_address(dst), row, end_ns=end_ns))
        at += 2 + 2 * size + layout.size
    return summaries


class FeedbackCodec:
    """Both ends of the protocol, with no I/O. The first key signs; all keys are accepted."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self.refused: Counter[str] = Counter()
        self.set_keys(keys)
        self._nonce = secrets.randbits(64)
        self._outgoing: LruTable[Endpoint, _Stream] = LruTable(_MAX_STREAMS)
        self._outgoing_by_id: LruTable[int, _Stream] = LruTable(_MAX_STREAMS)
        # Each incoming stream's highest sequence, and a bit for each one taken just below it.
        self._windows: dict[int, tuple[int, int]] = {}

    def set_keys(self, keys: Sequence[str]) -> None:
        self._keys = [hmac.new(key.encode(), digestmod="sha256") for key in keys]

    @property
    def has_keys(self) -> bool:
        return bool(self._keys)

    def seal(self, items: Sequence[Feedback], to: Endpoint) -> list[Datagram]:
        stream = self._outgoing.touch(to, lambda _: _Stream(to, secrets.randbits(64)))
        self._outgoing_by_id.touch(stream.stream_id, lambda _: stream)
        summaries = _pack(_summary_row(item) for item in items if isinstance(item, QpSummary))
        drops = _pack(_drop_row(item) for item in items if isinstance(item, DropNotice))
        return [self._next_datagram(stream, _SUMMARIES, body) for body in summaries] + [
            self._next_datagram(stream, _DROPS, body) for body in drops
        ]

    def open(self, payload: bytes, sender: Endpoint, now_ns: int) -> tuple[list[Feedback], Datagram | None]:
        """Returns the feedback that can be trusted, and a datagram to send in answer."""
        if len(payload) < _HEADER.size + _TAG_BYTES or payload[:2] != _MAGIC:
            return self._refuse("malformed")
        _, version, kind, stream_id, sequence, nonce = _HEADER.unpack_from(payload)
        if version != _VERSION:
            return self._refuse("unknown_version")
        signed, tag = payload[:-_TAG_BYTES], payload[-_TAG_BYTES:]
        if not any(hmac.compare_digest(tag, _tag(key, signed)) for key in self._keys):
            return self._refuse("bad_signature")
        if kind == _CHALLENGE:
            return [], self._answer_challenge(stream_id, sequence, nonce)
        if kind not in (_SUMMARIES, _DROPS):
            return self._refuse("malformed")
        if stream_id not in self._windows and len(self._windows) >= _MAX_STREAMS:
            self._nonce, self._windows = secrets.randbits(64), {}  # a forgotten window would allow replays
        if nonce != self._nonce:
            return [], Datagram(self._sign(_CHALLENGE, stream_id, sequence, self._nonce, b""), sender)
        if not self._is_first_use(stream_id, sequence):
            return self._refuse("replayed")
        try:
            body = signed[_HEADER.size :]
            return _unpack(body, now_ns) if kind == _SUMMARIES else _unpack_drops(body), None
        except (IndexError, ValueError, struct.error):
            return self._refuse("malformed")

    def _refuse(self, reason: str) -> tuple[list[Feedback], None]:
        self.refused[reason] += 1
        return [], None

    def _sign(self, kind: int, stream_id: int, sequence: int, nonce: int, body: bytes) -> bytes:
        signed = _HEADER.pack(_MAGIC, _VERSION, kind, stream_id, sequence, nonce) + body
        return signed + _tag(self._keys[0], signed)

    def _next_datagram(self, stream: _Stream, kind: int, body: bytes) -> Datagram:
        stream.sequence, stream.last_kind, stream.last_body = stream.sequence + 1, kind, body
        return Datagram(self._sign(kind, stream.stream_id, stream.sequence, stream.nonce, body), stream.to)

    def _answer_challenge(self, stream_id: int, sequence: int, nonce: int) -> Datagram | None:
        stream = self._outgoing_by_id.get(stream_id)
        if stream is None or sequence <= stream.challenged_sequence or nonce == stream.nonce:
            return None
        stream.nonce, stream.challenged_sequence = nonce, stream.sequence
        return self._next_datagram(stream, stream.last_kind, stream.last_body)

    def _is_first_use(self, stream_id: int, sequence: int) -> bool:
        highest, taken = self._windows.get(stream_id, (0, 0))
        if sequence > highest:
            highest, taken = (
                sequence,
                (taken << min(sequence - highest, _REPLAY_WINDOW)) % (1 << _REPLAY_WINDOW),
            )
        age = highest - sequence
        if age >= _REPLAY_WINDOW or taken >> age & 1:
            return False
        self._windows[stream_id] = (highest, taken | 1 << age)
        return True
