"""The socket on which an operator reaches a running agent. Each line gets one JSON document.

A line is "status", "overview" (the same without QPs), or "freeze" or "unfreeze" and a JSON list of jobs.
"""

import asyncio
import json
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from pydantic import TypeAdapter

from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.qp_table import QpEntry
from hopsteer_agent.unix_socket import listen_on
from hopsteer_proto.move_text import describe_evidence
from hopsteer_runtime.units import MS_NS

_ROWS_PER_TURN = 128
_TIMEOUT_S = 30
_JOBS: TypeAdapter[list[str] | None] = TypeAdapter(list[str] | None)


def _row(entry: QpEntry, steering: Steering, now_ns: int) -> dict[str, object]:
    trouble = steering.trouble(entry)
    hops = [
        record.link.to_json()
        | {"backlog_bytes": None if record.backlog_bytes is None else round(record.backlog_bytes)}
        for record in (entry.route.links if entry.route else ())
    ]
    return {
        **entry.qp._asdict(),
        "job": entry.job,
        "udp_sport": entry.udp_sport,
        "hops": hops,
        "known_paths": len(entry.paths.by_port),
        "rate_bps": round(entry.rate_bps) if entry.rate_bps else None,
        "packets": entry.packets,
        "lost": entry.lost,
        "age_ms": None if entry.seen_ns is None else (now_ns - entry.seen_ns) // MS_NS,
        "steerable": entry.unsteerable is None,
        "not_steerable_because": entry.unsteerable,
        "trouble": trouble and describe_evidence(trouble),
        "moves": entry.moves,
        "planned": entry.lease_at(now_ns) is not None,
        "learns_from_moves_because": entry.paths.foresight.blindness(now_ns) if entry.registered else None,
        "last_decision": entry.last_decision,
    }


async def serve_status(
    path: Path,
    steering: Steering,
    overview: Callable[[], dict[str, object]],
    change_freezes: Callable[[str, list[str] | None], str | None],
) -> None:
    """`change_freezes` raises ValueError, or returns any warning."""

    def obey(verb: str, argument: str) -> dict[str, object]:
        try:
            warning = None if verb == "overview" else change_freezes(verb, _JOBS.validate_json(argument))
        except ValueError as error:
            return {"error": str(error)}
        return overview() | {"warning": warning}

    async def write_status(writer: asyncio.StreamWriter) -> None:
        # In pieces, so that a large table neither holds up steering nor doubles the agent's memory.
        writer.write(json.dumps(overview()).removesuffix("}").encode() + b', "queue_pairs": [')
        entries = list(steering.table.entries.values())
        for start in range(0, len(entries), _ROWS_PER_TURN):
            rows = [
                _row(entry, steering, time.monotonic_ns())
                for entry in entries[start : start + _ROWS_PER_TURN]
            ]
            writer.write((b"," if start else b"") + json.dumps(rows)[1:-1].encode())
            await writer.drain()
            await asyncio.sleep(0)
        writer.write(b"]}\n")
        await writer.drain()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 logs a traceback for a handler that ends cancelled.
        with closing(writer), suppress(OSError, ValueError, asyncio.CancelledError):
            async with asyncio.timeout(_TIMEOUT_S):
                verb, _, argument = (await reader.readline()).decode().strip().partition(" ")
                if verb == "status":
                    await write_status(writer)
                elif verb in ("overview", "freeze", "unfreeze"):
                    writer.write(json.dumps(obey(verb, argument)).encode() + b"\n")
                    await writer.drain()

    # Job labels and peers are other users' business, so this socket is the agent's owner's alone.
    server = await asyncio.start_unix_server(answer, sock=listen_on(path, socket.SOCK_STREAM, mode=0o600))
    try:
        await asyncio.Event().wait()
    finally:
        server.close()
        path.unlink(missing_ok=True)
