"""Simulated jobs and NICs, as real agents see them: QPs on the actuator socket, and a way in for probes.

Each NIC has a loopback address. A QP is a real socket there, which proves its ownership and sends nothing.
"""

import selectors
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from hopsteer_agent.actuator.client import ActuatorClient
from hopsteer_agent.defaults import ACTUATOR_SOCKET_NAME
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.units import MS_NS
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World
from hopsteer_telemetry import PROBE_QP, QpKey
from hopsteer_topology.fabric import Ints

# Each takes a descriptor, and a process usually has 1,024.
MAX_NICS, MAX_QUEUE_PAIRS = 128, 512

_ROCE_PORT = 4791
_PROBES_PER_POLL = 64


class _Qp:
    def __init__(self, src: str, dst: str, udp_sport: int, on_move: Callable[[int], None]) -> None:
        self._ends, self._on_move = (src, dst), on_move
        self.socket = self._open(udp_sport)

    def _open(self, udp_sport: int) -> socket.socket:
        with ExitStack() as stack:
            sock = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # two QPs may have one port
            sock.bind((self._ends[0], udp_sport))
            sock.connect((self._ends[1], _ROCE_PORT))
            stack.pop_all()
        return sock

    def set_port(self, udp_sport: int) -> None:
        fresh = self._open(udp_sport)
        self.socket.close()
        self.socket = fresh
        self._on_move(udp_sport)

    def close(self) -> None:
        self.socket.close()


class LiveHosts(Steerer):
    """Host NAME's agent has `folder`/NAME as its run folder. A host with no agent is not steered."""

    def __init__(self, world: World, nics: Ints, folder: Path, resources: ExitStack) -> None:
        super().__init__()
        if len(nics) > MAX_NICS:
            raise BadInputError(f"--agents takes {MAX_NICS} NICs with traffic at most, not {len(nics):,}")
        self.probes = 0
        self.registered: set[QpKey] = set()
        self.unbound = 0
        self._world, self._folder, self._resources = world, folder, resources
        self._nics = {world.addresses[nic]: nic for nic in nics.tolist()}
        self._clients: dict[str, ActuatorClient] = {}
        self._queue_pairs: dict[int, list[tuple[ActuatorClient, QpKey, _Qp]]] = {}
        self._selector = resources.enter_context(selectors.DefaultSelector())
        for address, nic in self._nics.items():
            sock = resources.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            try:
                sock.bind((address, _ROCE_PORT))
            except OSError as error:
                raise HopsteerError(
                    f"cannot take probes on {address}:{_ROCE_PORT}: {error.strerror}; change --network"
                ) from None
            sock.setblocking(False)
            self._selector.register(sock, selectors.EVENT_READ, (sock, nic))

    def job_started(self, job: Job) -> None:
        if job.settings.steerable:
            steer_from_ns = self._world.scenario.control.steer_from_ms * MS_NS
            self._world.timeline.script(steer_from_ns, partial(self._register, job))

    def _register(self, job: Job) -> None:
        world = self._world
        if not job.steps_left:
            return
        if len(job.slots) + sum(map(len, self._queue_pairs.values())) > MAX_QUEUE_PAIRS:
            raise BadInputError(f"--agents takes {MAX_QUEUE_PAIRS} steerable QPs at once at most")
        added = self._queue_pairs[job.index] = []
        rows = world.engine.queue_pairs(job.slots)[["src", "dst", "number", "udp_sport"]].tolist()
        for slot, (src, dst, number, port) in zip(job.slots.tolist(), rows, strict=True):
            client = self._client_of(world.fabric.device_name(src))
            try:
                qp = _Qp(world.addresses[src], world.addresses[dst], port, partial(self._move, slot))
            except OSError:  # another program has that port on every address
                self.unbound += 1
                continue
            self._resources.callback(qp.close)
            added.append((client, client.add(qp, dest_qp=number, job=job.name), qp))

    def _client_of(self, host: str) -> ActuatorClient:
        if host not in self._clients:
            client = ActuatorClient(self._folder / host / ACTUATOR_SOCKET_NAME)
            self._clients[host] = self._resources.enter_context(closing(client))
        return self._clients[host]

    def step_ended(self, job: Job) -> None:
        for client, key, _ in self._queue_pairs.get(job.index, ()) if job.settings.announces_idle else ():
            client.idle(key, for_ms=min(job.settings.compute_ms, 86_400_000))

    def job_ended(self, job: Job) -> None:
        for client, key, qp in self._queue_pairs.pop(job.index, ()):
            client.remove(key)
            qp.close()

    def _move(self, slot: int, udp_sport: int) -> None:
        self._world.engine.set_ports(slot, udp_sport)
        self.moves_ns.append(self._world.timeline.cluster_ns)

    def poll(self) -> None:
        for client in self._clients.values():
            client.poll()
            self.registered |= client.registered
        for ready, _ in self._selector.select(0):
            with suppress(OSError):
                for _ in range(_PROBES_PER_POLL):
                    self._take_probe(*ready.data)

    def _take_probe(self, sock: socket.socket, nic: int) -> None:
        header, (src, udp_sport) = sock.recvfrom(12)
        if (
            src in self._nics
            and src != self._world.addresses[nic]
            and int.from_bytes(header[5:8]) == PROBE_QP
        ):
            self._world.engine.send_probe(self._nics[src], nic, udp_sport, int.from_bytes(header[9:12]))
            self.probes += 1

    def hosts_without_agents(self) -> dict[Path, list[str]]:
        """The run folders where no QP was registered, each with the addresses that its agent needs."""
        fabric, served = self._world.fabric, {qp.src for qp in self.registered}
        own = {
            host: [self._world.addresses[nic] for nic in fabric.nodes_named(host)] for host in self._clients
        }
        return {self._folder / host: nics for host, nics in own.items() if served.isdisjoint(nics)}
