"""The real controller's decisions, on the simulation's clock."""

from collections import defaultdict
from collections.abc import Sequence

from hopsteer_agent.open_report import OpenReport
from hopsteer_controller.diagnosis.diagnoser import REMEMBER_S, Diagnoser
from hopsteer_controller.link_names import LinkNames
from hopsteer_proto.records import Finding
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.engines._tap import EPOCH_NS
from hopsteer_sim.world import World
from hopsteer_telemetry import QpSummary


class InProcessController:
    def __init__(self, world: World) -> None:
        self._world = world
        self._diagnoser = Diagnoser(
            queue_bytes=world.scenario.policy.queue_bytes,
            remember_ns=REMEMBER_S * SECOND_NS,
            names=LinkNames(world.fabric),
        )
        self._reports: defaultdict[int, OpenReport] = defaultdict(OpenReport)
        world.timeline.every(world.scenario.control.controller_period_ms * MS_NS, self._close_period)

    def add(self, host: int, summaries: Sequence[QpSummary], now_ns: int) -> None:
        for summary in summaries:
            self._reports[host].add(summary)

    def final_findings(self) -> list[Finding]:
        self._close_period()
        return self._diagnoser.findings()

    def _close_period(self) -> None:
        for report in self._reports.values():
            self._diagnoser.observe(report.take())
        self._diagnoser.close_period(EPOCH_NS + self._world.engine.now_ns)
