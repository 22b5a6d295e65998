"""Runs the planner beside the event loop, so that reports and queries never wait for a plan."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence

from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.plan_messages import offer_from_message, plan_to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import count_of
from hopsteer_telemetry import Link, QpSummary

log = logging.getLogger(__name__)

_MAX_WAITING_SUMMARIES = 1 << 19
_MAX_WAITING_OFFERS_PER_AGENT = 256

# No offer means that the agent has gone.
_News = tuple[str, pb.Offer | None, int]


class TooManyOffersError(Exception):
    """Each offer builds on the last, so none can be shed: the agent must start its stream again."""


class PlanningThread:
    """The event loop only appends to lists. A round swaps them, and then works on them alone."""

    def __init__(self, planner: Planner, downlinks: Downlinks) -> None:
        self._planner = planner
        self._downlinks = downlinks
        self._summaries: list[QpSummary] = []
        self._news: list[_News] = []
        self._waiting_offers: Counter[str] = Counter()
        self._malformed_from: set[str] = set()
        self._round: asyncio.Task[None] | None = None

    def observe(self, summaries: Sequence[QpSummary]) -> None:
        if len(self._summaries) < _MAX_WAITING_SUMMARIES:
            self._summaries += summaries

    def take_offer(self, agent: str, offer: pb.Offer, now_ns: int) -> None:
        self._waiting_offers[agent] += 1
        if self._waiting_offers[agent] > _MAX_WAITING_OFFERS_PER_AGENT:
            raise TooManyOffersError(
                f"{_MAX_WAITING_OFFERS_PER_AGENT} offers are already waiting for the planner"
            )
        self._news.append((agent, offer, now_ns))

    def forget(self, agent: str) -> None:
        self._news.append((agent, None, 0))

    def start_round(self, degraded: Sequence[Link], now_ns: int) -> None:
        """While the last is still running, this does nothing."""
        if self._round is None or self._round.done():
            self._round = asyncio.create_task(self._run_round(degraded, now_ns))

    async def _run_round(self, degraded: Sequence[Link], now_ns: int) -> None:
        summaries, news = self._summaries, self._news
        self._summaries, self._news, self._waiting_offers = [], [], Counter()
        try:
            messages = await asyncio.to_thread(self._plan, summaries, news, degraded, now_ns)
        except Exception:  # a fault here must not end diagnosis too; plans expire, and agents steer alone
            log.exception("planning failed")
            return
        for agent, message in messages.items():
            self._downlinks.push(agent, message)

    def _plan(
        self, summaries: list[QpSummary], news: list[_News], degraded: Sequence[Link], now_ns: int
    ) -> dict[str, pb.ControllerMessage]:
        for agent, offer, heard_ns in news:
            if offer is None:
                self._planner.forget(agent)
                self._malformed_from.discard(agent)
            else:
                self._take(agent, offer, heard_ns)
        moves_before = self._planner.counters["moves"]
        plans = self._planner.plan(summaries, degraded, now_ns)
        if moves := self._planner.counters["moves"] - moves_before:
            log.info("plan %d moves %s", self._planner.epoch, count_of(moves, "QP"))
        return {agent: pb.ControllerMessage(plan=plan_to_message(plan)) for agent, plan in plans.items()}

    def _take(self, agent: str, offer: pb.Offer, heard_ns: int) -> None:
        try:
            self._planner.take_offer(agent, offer_from_message(offer), heard_ns)
        except MalformedReportError as error:
            self._planner.forget(agent)
            if agent not in self._malformed_from:
                self._malformed_from.add(agent)
                log.warning("agent %s sent a malformed offer, so its QPs are not planned: %s", agent, error)
