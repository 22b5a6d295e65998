"""The agent's one stream to the controller. Steering never waits for it."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from random import Random

from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.report_stream import ReportStream
from hopsteer_agent.riders import Bundler
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_agent.steering.engine import Steering
from hopsteer_proto import plan_messages
from hopsteer_proto.census import CENSUS_EVERY_REPORTS, Census
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.inquiry import MAX_AVOIDED_LINKS, MAX_ERRANDS, Advice, Errand, HostNews
from hopsteer_proto.mapping import from_message, to_message
from hopsteer_proto.messages import move_to_message
from hopsteer_proto.plans import MAX_MOVES_PER_MESSAGE, Offer, Orders, Plan
from hopsteer_proto.records import Move, Stage
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.addresses import is_canonical_ip
from hopsteer_runtime.bounded import BoundedQueue
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import QpSummary

_WAITING_DECISIONS = 32
_WAITING_NEWS = 4
# In a large fleet the planner hears only from agents that have had trouble within this long.
_OFFER_FOR_NS = 30 * SECOND_NS
# It forgets one that has made no offer for 20 s, whatever held that up.
_AFRESH_AFTER_NS = 15 * SECOND_NS


class _Mail:
    """What passes between steering and one stream. A new stream starts with new mail."""

    def __init__(self) -> None:
        self.orders: deque[Orders] = deque(maxlen=1)
        self.plans: deque[Plan] = deque(maxlen=1)
        self.obeyed: deque[Orders] = deque(maxlen=1)
        self.offers: deque[Offer] = deque()
        self.advice: deque[Advice] = deque(maxlen=1)
        self.news: deque[tuple[int, HostNews]] = deque(maxlen=_WAITING_NEWS)
        self.census: deque[Census] = deque(maxlen=1)
        self.reports_briefed = 0
        self.is_welcome = False
        self.has_orders = False
        self.wants_offers = False
        self.offered_ns: int | None = None
        self.offers_until_ns = 0
        self.census_due_ns: int | None = None
        self.jobs: set[str | None] = set()


class Uplink(ReportStream):
    _METHOD, _MEANWHILE = "Connect", "steering goes on"

    def __init__(
        self,
        settings: ControllerLinkSettings,
        hello: pb.Hello,
        directory: Directory,
        on_directory_change: Callable[[], None],
    ) -> None:
        super().__init__(settings, hello, directory, on_directory_change)
        self._refused_errands = 0
        self._mail = _Mail()
        # Decisions that move nothing can number thousands, and must not crowd the moves out.
        self._moves: BoundedQueue[Move] = BoundedQueue(MAX_MOVES_PER_MESSAGE - _WAITING_DECISIONS)
        self._stays: BoundedQueue[Move] = BoundedQueue(_WAITING_DECISIONS)

    @property
    def gives_orders(self) -> bool:
        """A controller that is away, or of an older release, gives none."""
        return self._mail.has_orders

    @property
    def counters(self) -> dict[str, int]:
        shed_moves = self._moves.shed + self._stays.shed
        return super().counters | {"shed_moves": shed_moves, "refused_errands": self._refused_errands}

    def exchange(
        self,
        steering: Steering,
        summaries: Iterable[QpSummary],
        now_ns: int,
        *,
        capture_ns: int | None = None,
    ) -> None:
        """Call it every tick. It hands steering what the controller has sent, and makes offers."""
        sequence = self._sequence
        self.add(summaries, now_ns, capture_ns)
        self.brief(steering, now_ns, has_reported=sequence != self._sequence)

    def brief(self, steering: Steering, now_ns: int, *, has_reported: bool) -> None:
        mail = self._mail
        while mail.orders:
            steering.scope.orders = mail.orders.popleft()
            mail.obeyed.append(steering.scope.orders)
        while mail.plans:
            steering.take_plan(mail.plans.popleft(), now_ns)
        while mail.advice:
            steering.take_advice(self._usable_part(mail.advice.popleft()), now_ns)
        if has_reported and mail.is_welcome:
            self._gather_news(steering, now_ns)
        elif self._cadence.is_slowed and steering.newsdesk.is_urgent:
            self.hurry()
        if has_reported and mail.wants_offers and not mail.offers and self._should_offer(steering, now_ns):
            if mail.offered_ns is None or now_ns - mail.offered_ns > _AFRESH_AFTER_NS:
                steering.plans.start_afresh()
            mail.offered_ns = now_ns
            if offer := steering.plans.offer(now_ns):
                mail.offers.append(offer)

    def _should_offer(self, steering: Steering, now_ns: int) -> bool:
        mail = self._mail
        if not self._cadence.is_slowed or steering.plans.has_trouble(now_ns):
            mail.offers_until_ns = now_ns + _OFFER_FOR_NS
        if now_ns >= mail.offers_until_ns:
            mail.offered_ns = None  # the planner forgets an agent that stops, so the next offer must be whole
        return now_ns < mail.offers_until_ns

    def _is_census_due(self, steering: Steering, now_ns: int) -> bool:
        mail, interval_ns = self._mail, self._cadence.census_interval_ns
        if not interval_ns:
            return not mail.reports_briefed % CENSUS_EVERY_REPORTS
        jobs, mail.jobs = mail.jobs, {entry.job for entry in steering.table.entries.values()}
        if mail.census_due_ns is None:  # a whole fleet may have connected just now
            mail.census_due_ns, jobs = now_ns + Random().randrange(interval_ns), mail.jobs
        if now_ns < mail.census_due_ns and jobs == mail.jobs:
            return False
        mail.census_due_ns = now_ns + interval_ns
        return True

    def _usable_part(self, advice: Advice) -> Advice:
        errands = tuple(filter(self._can_run, advice.errands[:MAX_ERRANDS]))
        self._refused_errands += len(advice.errands) - len(errands)
        return Advice(advice.bad[:MAX_AVOIDED_LINKS], advice.isolated[:MAX_AVOIDED_LINKS], errands)

    def _can_run(self, errand: Errand) -> bool:
        """Errands come from other agents' reports, so their ends may be any that one of those claimed."""
        src, dst = errand[:2]
        return src in self._hello.nic_addresses and is_canonical_ip(dst) and (":" in src) == (":" in dst)

    def _gather_news(self, steering: Steering, now_ns: int) -> None:
        mail = self._mail
        if not mail.reports_briefed:
            steering.newsdesk.start_afresh()
        if self._is_census_due(steering, now_ns):
            mail.census.append(steering.newsdesk.census(self._hello.nic_addresses, now_ns))
        if news := steering.take_news(now_ns):
            mail.news.append((time.monotonic_ns(), news))
        mail.reports_briefed += 1

    def add_moves(self, moves: Iterable[Move]) -> None:
        for move in moves:
            (self._stays if move.stage is Stage.DECLINED else self._moves).append(move)

    def _note_break(self) -> None:
        self._mail = _Mail()

    def _take(self, message: pb.ControllerMessage) -> None:
        mail = self._mail
        if message.HasField("welcome"):
            mail.is_welcome, mail.wants_offers = True, message.welcome.makes_plans
        elif message.HasField("orders"):
            mail.has_orders = True
            mail.orders.append(plan_messages.orders_from_message(message.orders))
        elif message.HasField("advice"):
            mail.advice.append(from_message(Advice, message.advice))
        elif message.HasField("plan"):
            with suppress(MalformedReportError):
                mail.plans.append(plan_messages.plan_from_message(message.plan))

    async def _write_more(self, call: Bundler, *, has_reported: bool) -> None:
        mail = self._mail
        while mail.obeyed:
            await call.write(pb.AgentMessage(obeyed=plan_messages.orders_to_message(mail.obeyed.popleft())))
        while mail.offers:
            await call.write(pb.AgentMessage(offer=plan_messages.offer_to_message(mail.offers.popleft())))
        while mail.census:
            await call.write(pb.AgentMessage(census=to_message(mail.census.popleft(), pb.Census)))
        while mail.news:
            taken_ns, news = mail.news.popleft()
            await call.write(
                pb.AgentMessage(news=to_message(news, pb.HostNews), written_ms=taken_ns // MS_NS)
            )
        if moves := self._moves.take() + (self._stays.take() if has_reported else []):
            now_ns = time.monotonic_ns()
            aged = [move_to_message(replace(move, time_ns=now_ns - move.time_ns)) for move in moves]
            await call.write(pb.AgentMessage(move_news=pb.MoveNews(moves=aged)))
