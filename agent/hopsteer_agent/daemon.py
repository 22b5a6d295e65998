"""The agent process: sockets and a clock around the steering decisions."""

import asyncio
import gc
import logging
import secrets
import time
from contextlib import ExitStack, closing
from random import Random
from typing import TYPE_CHECKING

from hopsteer_agent import host_addresses, local_freeze
from hopsteer_agent.actuator.server import ActuatorServer
from hopsteer_agent.defaults import ACTUATOR_SOCKET_NAME, MOVE_LOG_NAME, STATUS_SOCKET_NAME
from hopsteer_agent.feedback.datagrams import Feedback
from hopsteer_agent.feedback.peering import Peering
from hopsteer_agent.host.kernel import Kernel
from hopsteer_agent.host.watch import HostWatch
from hopsteer_agent.move_log import MoveLog
from hopsteer_agent.probes.overview import probes_overview
from hopsteer_agent.probes.sender import ProbeSender
from hopsteer_agent.scope_file import load_scope, save_scope
from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.sources.host_capture import HostCapture
from hopsteer_agent.status_server import serve_status
from hopsteer_agent.steering.actions import Actions
from hopsteer_agent.steering.drops import DropNotice
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.scope import Scope
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.folders import own_folder
from hopsteer_telemetry import QpSummary

if TYPE_CHECKING:
    from hopsteer_agent.collector.collector import Collector
    from hopsteer_agent.metrics_server import MetricsServer
    from hopsteer_agent.uplink import Uplink

log = logging.getLogger(__name__)


async def serve(settings: AgentSettings) -> None:
    """Runs until cancelled."""
    with ExitStack() as resources:
        resources.enter_context(own_folder(settings.run_dir, mode=0o755, flag="--run-dir"))
        if settings.state_dir.resolve() != settings.run_dir.resolve():
            resources.enter_context(own_folder(settings.state_dir, mode=0o700, flag="--state-dir"))
        agent = _Agent(settings, resources)
        gc.freeze()  # so that a search for cycles, which holds up steering, skips the libraries
        await agent.run()


class _Agent:
    def __init__(self, settings: AgentSettings, resources: ExitStack) -> None:
        self._settings = settings
        self._scope = Scope(settings.mode, settings.canary_jobs)
        self._scope_path = settings.state_dir / "scope.json"
        load_scope(self._scope, self._scope_path, has_controller=bool(settings.controller.address))
        self._steering = Steering(settings.policy, self._scope, Random(settings.seed))
        self._kernel = Kernel(settings.host)
        self._capture = resources.enter_context(closing(HostCapture(settings)))
        addresses = host_addresses.nic_addresses(settings)
        self._addresses = set(addresses)
        self._foreign_summaries = self._reported_drops = 0

        listen = host_addresses.feedback_listen(settings, addresses)
        self._peering = Peering(
            settings.feedback,
            listen,
            settings.state_dir,
            peer_port=listen.port,
            has_controller=bool(settings.controller.address),
            summaries_per_s=settings.feedback.summaries_per_s,
        )
        resources.callback(self._peering.close)
        self._directory, self._feedback = self._peering.directory, self._peering.channel
        self._listen = self._peering.listen
        self._uplink = self._make_uplink(addresses) if settings.controller.address else None
        self._collector = resources.enter_context(closing(self._collect())) if settings.collector else None

        self._probes = resources.enter_context(closing(ProbeSender(settings, time.monotonic_ns())))
        self._move_log = resources.enter_context(closing(MoveLog(settings.state_dir / MOVE_LOG_NAME)))
        actuator = ActuatorServer(
            settings.run_dir / ACTUATOR_SOCKET_NAME, self._steering, self._act, self._kernel
        )
        self._actuator = resources.enter_context(closing(actuator))
        self._host = HostWatch(settings.host, self._kernel, self._steering, self._addresses, self._report)
        self._ticks = self._ticks_ns = 0
        self._metrics = (
            resources.enter_context(closing(self._listen_for_scrapes())) if settings.metrics.listen else None
        )

    def _listen_for_scrapes(self) -> "MetricsServer":
        from hopsteer_agent.metrics import scrape_agent
        from hopsteer_agent.metrics_server import MetricsServer

        return MetricsServer(
            self._settings.metrics,
            lambda: scrape_agent(
                self._steering, self._overview(), ticks=self._ticks, ticks_ns=self._ticks_ns
            ),
        )

    def _collect(self) -> "Collector":
        from hopsteer_agent.collector.embedded import embed_collector

        return embed_collector(self._settings, self._addresses, self._peering, self._uplink, self._observe)

    def _make_uplink(self, addresses: list[str]) -> "Uplink":
        # gRPC is a third of the agent's memory, so an agent with no controller does not load it.
        from hopsteer_agent.uplink import Uplink
        from hopsteer_proto.v1.controller_pb2 import Hello

        hello = Hello(
            name=self._settings.name,
            boot_id=secrets.randbits(64),
            nic_addresses=addresses,
            feedback_endpoint=host_addresses.feedback_advertise(self._settings, self._listen, addresses),
            mode=self._settings.mode,
        )
        return Uplink(self._settings.controller, hello, self._directory, self._peering.adopt_directory)

    async def run(self) -> None:
        settings = self._settings
        addresses = ", ".join(sorted(self._addresses)) or "no address"
        log.info("agent %s is in %s mode, for %s", settings.name, settings.mode, addresses)
        log.info("feedback on %s; jobs register at %s", self._listen, settings.run_dir / ACTUATOR_SOCKET_NAME)
        if self._scope.frozen_jobs:
            self._log_scope()
        if not (self._directory.keys or self._uplink):
            log.warning("with no controller and no feedback.key_file, this agent cannot exchange feedback")
        await run_together(
            self._tick_for_ever(),
            self._capture.run(),
            self._host.run(),
            self._peering.run(),
            serve_status(
                settings.run_dir / STATUS_SOCKET_NAME, self._steering, self._overview, self._change_freezes
            ),
            *(job.run() for job in (self._uplink, self._collector, self._metrics) if job),
        )

    async def _tick_for_ever(self) -> None:
        while True:
            now_ns = time.monotonic_ns()
            self._receive_traffic(now_ns)
            self._steer(now_ns)
            self._ticks += 1
            self._ticks_ns += time.monotonic_ns() - now_ns
            await asyncio.sleep(self._settings.tick_ms / 1000)

    def _receive_traffic(self, now_ns: int) -> None:
        summaries = self._capture.summarise(now_ns)
        if self._uplink:
            orders = self._scope.orders
            self._uplink.exchange(self._steering, summaries, now_ns, capture_ns=time.time_ns())
            if self._scope.orders != orders:
                self._keep_scope()
        for_peers = []
        for summary in summaries:
            if summary.echoed or summary.qp.src in self._addresses:
                self._observe_own(summary, now_ns)
            else:
                for_peers.append(summary)
        self._feedback.send(for_peers)

    def _report(self, counted: list[QpSummary], now_ns: int) -> None:
        """Counters are timed by the monotonic clock, and reports by the capture's."""
        if self._uplink:
            shift_ns = time.time_ns() - now_ns
            rows = (s._replace(first_ns=s.first_ns + shift_ns, last_ns=s.last_ns + shift_ns) for s in counted)
            self._uplink.keep(rows, now_ns, now_ns + shift_ns)

    def _steer(self, now_ns: int) -> None:
        for item in self._feedback.receive(now_ns):
            self._observe(item, now_ns)
        self._steering.note_obstacles(self._probes.obstacles)
        self._act(self._steering.tick(now_ns))

    def _observe(self, item: Feedback, now_ns: int) -> None:
        if item.qp.src not in self._addresses:
            self._foreign_summaries += 1
        elif isinstance(item, DropNotice):
            self._reported_drops += item.packets
            self._steering.observe_drop(item, now_ns)
        else:
            self._observe_own(item, now_ns)

    def _observe_own(self, summary: QpSummary, now_ns: int) -> None:
        if as_asked := self._probes.as_asked(summary, now_ns):
            self._steering.observe(as_asked, now_ns)

    def _act(self, actions: Actions) -> None:
        for request in actions.set_ports:
            self._actuator.set_port(request)
        for qp in actions.revoked:
            self._actuator.revoke(qp)
        self._probes.send(probe for probe in actions.probes if not probe.after_ns)
        if later := [probe for probe in actions.probes if probe.after_ns]:
            asyncio.get_running_loop().call_later(later[0].after_ns / 1e9, self._probes.send, later)
        for event in actions.events:
            self._move_log.write(event)
        if self._uplink:
            self._uplink.add_moves(actions.events)

    def _change_freezes(self, verb: str, jobs: list[str] | None) -> str | None:
        if verb == "freeze":
            local_freeze.freeze(self._scope, jobs or ["*"])
        else:
            is_up = self._uplink is not None and self._uplink.gives_orders
            local_freeze.unfreeze(self._scope, jobs, controller_is_up=is_up)
        return self._keep_scope()

    def _keep_scope(self) -> str | None:
        self._log_scope()
        return save_scope(self._scope, self._scope_path)

    def _log_scope(self) -> None:
        jobs = (", ".join(labels) or "none" for labels in (self._scope.frozen_jobs, self._scope.canary_jobs))
        log.warning("frozen jobs: %s; canary jobs: %s", *jobs)

    def _overview(self) -> dict[str, object]:
        uplink, plans = self._uplink, self._steering.plans
        return {
            "name": self._settings.name,
            "mode": self._settings.mode,
            "frozen_here": self._scope.local_freezes,
            "frozen_by_controller": self._scope.orders.frozen_jobs,
            "canary_jobs": self._scope.canary_jobs,
            "plan_epoch": plans.epoch if plans.expires_ns > time.monotonic_ns() else None,
            "avoided_links": [link.to_json() for link in sorted(self._steering.links.avoided, key=str)],
            "probes": probes_overview(self._steering.table, self._probes.describe(), time.monotonic_ns()),
            "errands": len(self._steering.errands),
            "state_dir": str(self._settings.state_dir.resolve()),
            "addresses": sorted(self._addresses),
            "controller": uplink.state if uplink else None,
            "collector": self._collector.status(self._peering.counters) if self._collector else None,
            "host": self._host.status(),
            "counters": {
                **self._capture.counters,
                "feedback": self._peering.counters
                | {"for_another_host": self._foreign_summaries, "dropped_by_switches": self._reported_drops},
                "probes": self._probes.counters,
                "moves": self._move_log.counters,
                "plans": plans.counters,
                "actuator": self._actuator.counters,
                "uplink": uplink.counters if uplink else {},
                "shed": {
                    "queue_pairs": self._steering.table.shed,
                    "links": self._steering.links.records.shed,
                    **self._host.shed,
                },
            },
        }
