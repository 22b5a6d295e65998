"""What a controller or a shard does when it is sent more than it can take."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from hopsteer_controller.fleet import Member
from hopsteer_controller.pace import Pace
from hopsteer_controller.server.parts import Part
from hopsteer_controller.server.streams import Context
from hopsteer_controller.server.turnstile import Turnstile
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# What gRPC and protobuf spend on a message before it is handled, as measured.
_MESSAGE_COST_NS, _BYTE_COST_NS = 400_000, 5
# An agent may use its share of this long at once, as when it sends what it kept during an outage.
_BURST_NS = 4 * SECOND_NS
# Waking up costs about as much as a small message does.
_SHORTEST_PAUSE_S = 0.05


def is_shed(pace: Pace, member: Member, part: Part, queue_bytes: int) -> bool:
    """Counts it if so. An agent that has just been shed is spared, so that no link falls out of sight."""
    # Those that send riders mark it, but only once slowed, and what waits in an overload may be older.
    if part.message.riders and not pace.is_overloaded:
        member.marks_trouble = pace.is_slowed
    if not pace.is_shedding:
        return False
    if part.message.HasField("census"):
        pace.shed["censuses"] += 1
        return True
    if not part.message.HasField("report"):
        return False
    member.was_shed = not member.was_shed and _is_routine(member, part, queue_bytes)
    pace.shed["routine_reports"] += member.was_shed
    return member.was_shed


def _is_routine(member: Member, part: Part, queue_bytes: int) -> bool:
    report = part.message.report
    if report.is_urgent or report.switch_drops:
        return False
    if member.marks_trouble:
        return True
    # Looking costs almost as much as taking the report would.
    columns = pb.SummaryColumns.FromString(part.columns)
    if any(columns.lost[:]) or any(columns.gaps[:]):
        return False
    return max(columns.hop_mean_queue_bytes[:], default=0) < queue_bytes


async def read_in_turn(
    context: Context, inlet: Turnstile, member: Member, share: float, take: Callable[[bytes], _Result]
) -> _Result | None:
    """Takes a stream's next message, or gives `None` at its end.

    An agent that has had its share of time is not read for a while. Flow control then holds it back.
    """
    if (wait_ns := member.repaid_ns - time.monotonic_ns() - _BURST_NS) > 0:
        if not member.reports["throttled"]:
            log.warning("%s %s sends more than its share, and is being slowed down", member.kind, member.name)
        member.reports["throttled"] += 1
        await asyncio.sleep(max(wait_ns / SECOND_NS, _SHORTEST_PAUSE_S))
    if not isinstance(data := await context.read(), bytes):
        return None
    return await inlet.run(partial(_take_at_a_price, member, share, take, data))


def _take_at_a_price(member: Member, share: float, take: Callable[[bytes], _Result], data: bytes) -> _Result:
    started_ns = time.thread_time_ns()
    result = take(data)
    cost_ns = _MESSAGE_COST_NS + len(data) * _BYTE_COST_NS + time.thread_time_ns() - started_ns
    member.repaid_ns = max(member.repaid_ns, time.monotonic_ns()) + int(cost_ns / share)
    return result
