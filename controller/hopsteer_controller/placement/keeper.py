"""The controller's part that keeps placement's picture of the cluster up to date."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from hopsteer_controller.cabling.picture import Picture
from hopsteer_controller.placement.holds import Expected
from hopsteer_controller.placement.insides import Insides
from hopsteer_controller.placement.layout import Layout
from hopsteer_controller.placement.outlook import Outlook
from hopsteer_controller.placement.patterns import Shape
from hopsteer_controller.placement.placer import Placer
from hopsteer_controller.placement.troubles import TroubleFinder
from hopsteer_controller.slices import run_in_turns
from hopsteer_controller.topology_files import load_host_topology
from hopsteer_proto.placements import Pattern, Placement, PlacementRequest
from hopsteer_proto.schedulers import SchedulerJob
from hopsteer_runtime.units import SECOND_NS
from hopsteer_topology.host import HostTopology
from hopsteer_topology.hostlist import expand_hostlist
from hopsteer_topology.importers import Imported

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

# A large fleet's traffic is read from the columns, with a rest of some fifty times the work.
_REST_NS_PER_QUEUE_PAIR = 15_000


class PlacementKeeper:
    """Holds live in memory. They last minutes, and a restart costs only one placement's foresight."""

    def __init__(self, state: "State", imported: Imported | None) -> None:
        self._state = state
        self._unavailable = imported.unavailable if imported else {}
        self._placer = Placer(hold_ns=state.settings.placement.hold_s * SECOND_NS)
        self.cancel = self._placer.holds.cancel
        self._insides = Insides(gpu_counts=imported.gpu_counts if imported else {})
        self._finder: tuple[Picture, TroubleFinder] | None = None
        self._running: tuple[Sequence[SchedulerJob], list[Expected]] = ((), [])
        self._reading: asyncio.Task[int] | None = None
        self._read_due_ns = 0

    async def start(self) -> None:
        layout, usual = self._current_finder().layout, None
        of_nodes: dict[str, HostTopology] = {}
        for kind in self._state.settings.placement.hosts:
            inside = load_host_topology(kind.file)
            of_nodes |= {layout.host_named(node) or node: inside for node in expand_hostlist(kind.nodes)}
            usual = usual if kind.nodes else inside
        self._insides = replace(self._insides, usual=usual, of_nodes=of_nodes)

    async def on_period(self, now_ns: int) -> None:
        diagnoser, traffic, host_at = self._state.diagnoser, self._placer.traffic, self._state.devices.host_at
        if not diagnoser.last_period.is_partial:
            traffic.observe(diagnoser.loads, cache(host_at), now_ns)
        elif now_ns >= self._read_due_ns and (self._reading is None or self._reading.done()):
            self._read_due_ns = now_ns + len(diagnoser.columns.flows()) * _REST_NS_PER_QUEUE_PAIR
            steps = traffic.read(diagnoser.columns, self._state.history.roster.hosts, host_at)
            last, self._reading = self._reading, asyncio.create_task(run_in_turns(steps))
            if last:
                last.result()  # so that a bug is logged as this part's
        self._placer.holds.expire(self._running_jobs(), self._placer.traffic.sent_ns, now_ns)

    async def stop(self) -> None:
        if self._reading:
            self._reading.cancel()

    def place(self, request: PlacementRequest) -> Placement:
        """Raises ValueError or NoFitError."""
        state, finder = self._state, self._current_finder()
        isolated = [isolation.node for isolation in state.isolation.current() if isolation.node]
        layout = finder.layout.with_hosts([*state.fleet.names(), *isolated])
        outlook = Outlook(
            layout=layout,
            troubles=finder.find(state.diagnoser.findings(), state.isolation.isolated_links()),
            insides=self._insides,
            isolated={layout.host_named(node) or node for node in isolated},
            # The file ages, so a scheduler's list of free nodes overrules it.
            unavailable=self._unavailable if request.free is None else {},
            running=self._running_jobs(),
            strangers=self._placer.traffic.strangers(layout, finder.index_of),
        )
        return self._placer.place(request, outlook, state.clock_ns())

    def _current_finder(self) -> TroubleFinder:
        """Each is for one picture of the cabling."""
        cabling, (picture, finder) = self._state.cabling, self._finder or (None, None)
        if finder is None or picture is not cabling.picture:
            if finder and picture and picture.domains is cabling.domains:
                layout = finder.layout
            else:
                layout = Layout(cabling.domains, is_open=self._state.names is None)
            finder = TroubleFinder(layout, cabling.index_of)
            self._finder = cabling.picture, finder
        return finder

    def _running_jobs(self) -> list[Expected]:
        jobs = self._state.schedulers.running_jobs()
        if jobs is not self._running[0]:
            rails = self._current_finder().layout.rails
            expected = [
                Expected(job.nodes, Shape(Pattern.UNKNOWN, len(job.nodes), rails), job.started_ns or 0)
                for job in jobs
                if job.nodes
            ]
            self._running = jobs, expected
        return self._running[1]
