"""Holds a simulation to the wall clock, and sends its switches' exports over UDP."""

import socket
import time
from contextlib import ExitStack
from ipaddress import IPv4Network
from pathlib import Path

from hopsteer_runtime.addresses import Endpoint
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.live.hosts import LiveHosts
from hopsteer_sim.live.switches import Switches
from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.world import World
from hopsteer_topology.fabric import Ints

# A collector dates reports by their arrival, so this is the error in its rates' time base.
_EXPORT_EVERY_NS = MS_NS
# Catching up on more would show the collector rates that no link has.
_LONGEST_CATCH_UP_NS = 5 * MS_NS


class LiveRun:
    """With `agents`, NICs take their addresses from `network`, and real agents there can move QPs."""

    def __init__(
        self,
        scenario: Scenario,
        collector: Endpoint,
        resources: ExitStack,
        *,
        seed: int = 1,
        agents: Path | None = None,
        network: IPv4Network | None = None,
    ) -> None:
        if scenario.telemetry.format != "ifa":
            raise BadInputError(
                f"telemetry.format: switches export only ifa, not {scenario.telemetry.format}"
            )
        if agents and not (network and network.is_loopback):
            raise BadInputError("--network must lie within 127.0.0.0/8, since agents send real probes to it")
        self.switches = Switches()
        self.hosts: LiveHosts | None = None
        self.datagrams = self.refused = self.lag_ns = 0
        self._collector, self._resources, self._agents = collector, resources, agents
        self._receivers: list[int] = []
        self._started_ns: int | None = None
        try:
            family = socket.AF_INET6 if ":" in collector.host else socket.AF_INET
            self._socket = resources.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            self._socket.connect(collector)
        except OSError as error:
            raise HopsteerError(f"cannot export to {collector}: {error.strerror}") from None
        self.simulation = Simulation(
            scenario.model_copy(update={"skip_steady": False}),
            steering="local" if agents else "ecmp",
            seed=seed,
            outside=self._attach,
            network=network if agents else None,
        )

    def _attach(self, world: World, nics: Ints) -> Steerer:
        assert world.tap is not None
        world.tap.listen(nics)
        self._receivers = sorted(set(world.fabric.nic_hosts[nics].tolist()))
        world.timeline.every(_EXPORT_EVERY_NS, self._tick)
        if self._agents:
            self.hosts = LiveHosts(world, nics, self._agents, self._resources)
        return self.hosts or Steerer()

    def _tick(self) -> None:
        self._keep_pace(self.simulation.world.engine.now_ns)
        self.flush()
        if self.hosts:
            self.hosts.poll()

    def _keep_pace(self, simulated_ns: int) -> None:
        now_ns = time.monotonic_ns()
        if self._started_ns is None:
            self._started_ns = now_ns - simulated_ns
        ahead_ns = self._started_ns + self.lag_ns + simulated_ns - now_ns
        if ahead_ns > 0:
            time.sleep(ahead_ns / SECOND_NS)
        self.lag_ns += max(0, -ahead_ns - _LONGEST_CATCH_UP_NS)

    def flush(self) -> None:
        """Exports what has been sampled so far."""
        tap = self.simulation.world.tap
        assert tap is not None
        for host in self._receivers:
            if records := tap.take(host):
                self.switches.strip(records)
        for message in self.switches.take_messages(time.time_ns()):
            try:
                self._socket.send(message)
                self.datagrams += 1
            except OSError:  # a switch would go on too
                self.refused += 1
