"""Runs the planner in a process of its own. In a thread, it would hold the interpreter from the server."""

import asyncio
import logging
import pickle
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from random import Random

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.pace import Pace
from hopsteer_controller.planning.background import BackgroundReader
from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.server import planning_worker as worker
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link

log = logging.getLogger(__name__)

# -P keeps the working folder out of the module path.
_COMMAND = (sys.executable, "-P", "-c", f"from {worker.__name__} import main; main()")
_LONGEST_ROUND_NS = 60 * SECOND_NS
# Two periods' reports of 16,384 QPs. Later ones say the same, so reports are shed long before offers are.
_MAX_BYTES_BEFORE_REPORT = 8 << 20
_MAX_BYTES_BEFORE_OFFER = 128 << 20
_MAX_OFFERS_PER_ROUND = 256
_PLANS_PER_TURN = 16
# In a slowed fleet agents offer only while in trouble, and after a pause they start with a whole offer.
MAX_OFFERERS_WHEN_SLOWED = 256
_PAUSED_AFTER_NS = 20 * SECOND_NS


class OffersLostError(Exception):
    """Each offer builds on the last, so none can be shed: the agent must start its stream again."""


class PlanningProcess:
    """The event loop only passes bytes on. Without the process, plans expire and agents steer alone.

    `failure` says why the process last ended, until another has finished a round.
    """

    def __init__(self, planner: Planner, downlinks: Downlinks, diagnoser: Diagnoser, pace: Pace) -> None:
        self.shed_offers = 0
        self.failure: str | None = None
        self._backoff = Backoff(Random(), first_s=1, longest_s=30)
        self._diagnoser, self._pace = diagnoser, pace
        self._background = BackgroundReader(diagnoser.columns)
        self._first_frame = worker.frame(planner)
        self._downlinks = downlinks
        self._outbox = bytearray()
        self._has_mail = asyncio.Event()
        self._offerers: set[str] = set()
        # When each agent last offered, the earliest first. Those that are not offerers found no room.
        self._offered_ns: dict[str, int] = {}
        # Those whose offers went to a process that has ended.
        self._cut_off: set[str] = set()
        self._offers_in_round: Counter[str] = Counter()
        self._is_planning = False
        self._round_started_ns = 0
        self._process: asyncio.subprocess.Process | None = None
        # A plan for one of these answers an offer from its earlier stream.
        self._left_in_round: set[str] = set()
        self._shed_reports = 0

    @property
    def is_listening(self) -> bool:
        return bool(self._offerers)

    def observe(self, columns: bytes) -> None:
        """A serialized SummaryColumns, which must have been checked."""
        if not self.is_listening:
            return
        if len(self._outbox) < _MAX_BYTES_BEFORE_REPORT:
            self._send(worker.Reported(columns))
        else:
            self._shed_reports += 1

    def take_offer(self, agent: str, offer: pb.Offer, now_ns: int) -> None:
        if agent in self._cut_off:
            raise OffersLostError("the planner has restarted, and needs the path maps again")
        was_refused = self._offered_ns.pop(agent, None) is not None and agent not in self._offerers
        self._offered_ns[agent] = now_ns
        is_full = self._pace.is_slowed and len(self._offerers) >= MAX_OFFERERS_WHEN_SLOWED
        if was_refused and not self._pace.is_slowed:
            raise OffersLostError("the planner has room again, and needs the path maps")
        if was_refused or (is_full and agent not in self._offerers):
            self.shed_offers += 1
            return
        self._offers_in_round[agent] += 1
        if (
            self._offers_in_round[agent] > _MAX_OFFERS_PER_ROUND
            or len(self._outbox) > _MAX_BYTES_BEFORE_OFFER
        ):
            raise OffersLostError("too many offers are already waiting for the planner")
        self._offerers.add(agent)
        self._send(worker.Offered(agent, offer.SerializeToString(), now_ns))

    def forget(self, agent: str) -> None:
        self._cut_off.discard(agent)
        self._offered_ns.pop(agent, None)
        del self._offers_in_round[agent]
        if agent in self._offerers:
            self._offerers.remove(agent)
            self._left_in_round.add(agent)
            self._send(worker.Left(agent))

    def start_round(self, degraded: Sequence[Link], now_ns: int) -> None:
        """While the last is still running, this only ends a planner that has hung."""
        if self._is_planning:
            if self._process and now_ns - self._round_started_ns > _LONGEST_ROUND_NS:
                with suppress(ProcessLookupError):
                    self._process.kill()
            return
        if self._shed_reports:
            log.warning("the planner is behind; reports that it missed: %d", self._shed_reports)
        self._is_planning, self._round_started_ns, self._shed_reports = True, now_ns, 0
        self._offers_in_round.clear()
        self._left_in_round.clear()
        pace_ns = self._pace.interval_ns * self._pace.is_slowed
        if pace_ns:
            for agent in list(
                takewhile(lambda a: now_ns - self._offered_ns[a] > _PAUSED_AFTER_NS, self._offered_ns)
            ):
                self.forget(agent)
        is_partial = self._offerers and self._diagnoser.last_period.is_partial
        self._send(
            worker.StartRound(degraded, now_ns, self._background.read() if is_partial else None, pace_ns)
        )

    async def run(self) -> None:
        """Runs until cancelled."""
        while True:
            try:
                self.failure = f"ended with status {await self._run_once()}"
            except OSError as error:
                self.failure = f"cannot start {_COMMAND[0]} ({error.strerror})"
            log.error("the planner %s, and will restart", self.failure)
            self._cut_off |= self._offerers
            self._offerers, self._outbox, self._is_planning = set(), bytearray(), False
            self._background = BackgroundReader(self._diagnoser.columns)
            await asyncio.sleep(self._backoff.next_delay_s())

    async def _run_once(self) -> int:
        # A group of its own spares it Ctrl-C. A session would also let Linux ignore its niceness.
        process = self._process = await asyncio.create_subprocess_exec(
            *_COMMAND, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE, process_group=0
        )
        assert process.stdin
        assert process.stdout
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                await run_together(self._write(process.stdin), self._read(process.stdout))
        except BaseException:
            with suppress(ProcessLookupError):
                process.kill()
            raise
        finally:
            process.stdin.close()
            await process.stdout.read()
            status = await process.wait()
        return status

    def _send(self, request: worker.Request) -> None:
        self._outbox += worker.frame(request)
        self._has_mail.set()

    async def _write(self, pipe: asyncio.StreamWriter) -> None:
        pipe.write(self._first_frame)
        while True:
            await pipe.drain()
            await self._has_mail.wait()
            self._has_mail.clear()
            mail, self._outbox = self._outbox, bytearray()
            pipe.write(mail)

    async def _read(self, pipe: asyncio.StreamReader) -> None:
        while True:
            for _ in range(_PLANS_PER_TURN):
                (length,) = worker.FRAME_LENGTH.unpack(await pipe.readexactly(worker.FRAME_LENGTH.size))
                self._take_reply(pickle.loads(await pipe.readexactly(length)))
            await asyncio.sleep(0)  # reading what is already buffered lets nothing else run

    def _take_reply(self, reply: worker.Reply) -> None:
        match reply:
            case worker.Planned(agent, message) if agent not in self._left_in_round:
                self._downlinks.push(agent, pb.ControllerMessage(plan=pb.Plan.FromString(message)))
            case worker.Met(links):
                self._background.meet(links)
            case worker.RoundEnded():
                self._is_planning, self.failure = False, None
                self._backoff.reset()
            case worker.Logged(level, text):
                log.log(level, "%s", text)
