"""The planner's own process. It takes requests on its input, and ends when the controller closes that."""

import gc
import logging
import os
import pickle
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from hopsteer_controller.planning.background import Background
from hopsteer_controller.planning.planner import Planner
from hopsteer_proto.columns import MalformedReportError, from_columns
from hopsteer_proto.plan_messages import offer_from_message, plan_to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import count_of
from hopsteer_telemetry import Link

FRAME_LENGTH = struct.Struct("<I")
# A pass makes several objects for each QP, and no cycles.
GC_THRESHOLD = 50_000
# Where cores are short, reports and queries come first.
_NICENESS = 5
_LINKS_PER_REPLY = 512


class Reported(NamedTuple):
    columns: bytes


class Offered(NamedTuple):
    agent: str
    offer: bytes
    heard_ns: int


class Left(NamedTuple):
    agent: str


class StartRound(NamedTuple):
    degraded: Sequence[Link]
    now_ns: int
    background: Background | None = None
    pace_ns: int = 0


class Met(NamedTuple):
    """The links that have been given the next numbers."""

    links: Sequence[Link]


class Planned(NamedTuple):
    agent: str
    message: bytes


class Logged(NamedTuple):
    level: int
    text: str


class RoundEnded:
    pass


Request = Reported | Offered | Left | StartRound
Reply = Met | Planned | Logged | RoundEnded


def frame(item: Planner | Request | Reply) -> bytes:
    """Pickle is safe here: only the controller and its own child hold the pipes."""
    data = pickle.dumps(item)
    return FRAME_LENGTH.pack(len(data)) + data


class Worker:
    def __init__(self, planner: Planner, reply: Callable[[Reply], None]) -> None:
        self._planner = planner
        self._reply = reply
        self._malformed_from: set[str] = set()
        self._shed: dict[str, int] = {}
        self._links_told = 0

    def handle(self, request: Request) -> None:
        match request:
            case Reported(columns):
                # The planner reads only the length of a summary's span, and not its time.
                # The triage has read these, but skips some nonsense that protobuf refuses.
                with suppress(DecodeError, MalformedReportError):
                    self._planner.observe(from_columns(pb.SummaryColumns.FromString(columns), end_ns=0))
            case Offered(agent, offer, heard_ns):
                self._take(agent, pb.Offer.FromString(offer), heard_ns)
                self._tell_links()
            case Left(agent):
                self._planner.forget(agent)
                self._malformed_from.discard(agent)
            case StartRound():
                self._plan(request)
                self._tell_links()
                self._reply(RoundEnded())

    def _tell_links(self) -> None:
        while links := self._planner.links[self._links_told : self._links_told + _LINKS_PER_REPLY]:
            self._links_told += len(links)
            self._reply(Met(links))

    def _take(self, agent: str, offer: pb.Offer, heard_ns: int) -> None:
        try:
            self._planner.take_offer(agent, offer_from_message(offer), heard_ns)
        except MalformedReportError as error:
            self._planner.forget(agent)
            if agent not in self._malformed_from:
                self._malformed_from.add(agent)
                text = f"agent {agent} sent a malformed offer, so its QPs are not planned: {error}"
                self._reply(Logged(logging.WARNING, text))

    def _plan(self, request: StartRound) -> None:
        counters = self._planner.counters
        moves_before = counters["moves"]
        plans = self._planner.plan((), *request)
        if moves := counters["moves"] - moves_before:
            self._reply(Logged(logging.INFO, f"plan {self._planner.epoch} moves {count_of(moves, 'QP')}"))
        for agent, plan in plans.items():
            self._reply(Planned(agent, plan_to_message(plan).SerializeToString()))
        shed = {name: count for name, count in counters.items() if name.startswith("shed") and count}
        if shed != self._shed:
            self._shed = shed
            self._reply(Logged(logging.WARNING, f"the planner's tables are full; so far: {shed}"))


def _reply(reply: Reply) -> None:
    try:
        sys.stdout.buffer.write(frame(reply))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)  # the controller has died, and a tidy exit would only fail to flush again


def _frames(pipe: BinaryIO) -> Iterator[bytes]:
    while len(header := pipe.read(FRAME_LENGTH.size)) == FRAME_LENGTH.size:
        (length,) = FRAME_LENGTH.unpack(header)
        if len(data := pipe.read(length)) == length:
            yield data


def main() -> None:
    """The first frame is the planner. A fault ends the process, since it may leave tables half changed."""
    os.nice(_NICENESS)
    gc.set_threshold(GC_THRESHOLD)
    frames = _frames(sys.stdin.buffer)
    if first := next(frames, None):
        worker = Worker(pickle.loads(first), _reply)
        for data in frames:
            worker.handle(pickle.loads(data))
