"""The real controller's decisions, on the simulation's clock."""

from collections.abc import Callable, Iterable
from functools import partial

from hopsteer_agent.open_report import OpenReport
from hopsteer_agent.steering.engine import Steering
from hopsteer_controller.diagnosis.diagnoser import REMEMBER_S, Diagnoser
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.planning.planner import Planner
from hopsteer_proto.plans import Offer, Plan
from hopsteer_proto.records import Finding
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.engines._tap import EPOCH_NS
from hopsteer_sim.world import World
from hopsteer_telemetry import QpSummary


class _Stream:
    """Like a real agent, it reports twice a period, at a phase of its own."""

    def __init__(
        self, send: Callable[[list[QpSummary], Offer | None], None], interval_ns: int, due_ns: int
    ) -> None:
        self.report = OpenReport()
        self.plan: Plan | None = None
        self._send = send
        self._interval_ns = interval_ns
        self._due_ns = due_ns

    def exchange(self, steering: Steering, summaries: Iterable[QpSummary], now_ns: int) -> None:
        for summary in summaries:
            self.report.add(summary)
        if self.plan:
            steering.take_plan(self.plan, now_ns)
            self.plan = None
        if now_ns >= self._due_ns:
            self._due_ns = max(now_ns, self._due_ns + self._interval_ns)
            self._send(self.report.take(), steering.plans.offer(now_ns))


class InProcessController:
    """Messages take as long as feedback does, each way."""

    def __init__(self, world: World) -> None:
        names, queue_bytes = LinkNames(world.fabric), world.scenario.policy.queue_bytes
        self._world = world
        self._diagnoser = Diagnoser(queue_bytes=queue_bytes, remember_ns=REMEMBER_S * SECOND_NS, names=names)
        self._planner = Planner(queue_bytes=queue_bytes, names=names)
        self._period_ns = round(world.scenario.control.controller_period_ms * MS_NS)
        self._delay_ns = world.scenario.control.feedback_delay_ms * MS_NS
        self._rng = world.random("reports")
        self._streams: dict[str, _Stream] = {}
        self._summaries: list[QpSummary] = []
        world.timeline.every(self._period_ns, self._close_period)

    @property
    def _now_ns(self) -> int:
        return EPOCH_NS + self._world.engine.now_ns

    def connect(self, host: int) -> _Stream:
        name, interval_ns = self._world.fabric.hosts[host], self._period_ns // 2

        def send(summaries: list[QpSummary], offer: Offer | None) -> None:
            self._world.timeline.after(self._delay_ns, partial(self._receive, name, summaries, offer))

        self._streams[name] = _Stream(send, interval_ns, self._now_ns + self._rng.randrange(interval_ns))
        return self._streams[name]

    def final_findings(self) -> list[Finding]:
        for stream in self._streams.values():
            self._diagnoser.observe(stream.report.take())
        self._diagnoser.close_period(self._now_ns)
        return self._diagnoser.findings()

    def _receive(self, name: str, summaries: list[QpSummary], offer: Offer | None) -> None:
        self._diagnoser.observe(summaries)
        self._summaries += summaries
        if offer:
            self._planner.take_offer(name, offer, self._now_ns)

    def _close_period(self) -> None:
        self._diagnoser.close_period(self._now_ns)
        summaries, self._summaries = self._summaries, []
        if plans := self._planner.plan(summaries, self._diagnoser.links_to_avoid(), self._now_ns):
            self._world.timeline.after(self._delay_ns, partial(self._deliver, plans))

    def _deliver(self, plans: dict[str, Plan]) -> None:
        for name, plan in plans.items():
            self._streams[name].plan = plan
