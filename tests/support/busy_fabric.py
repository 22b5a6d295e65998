"""A controller of any size with scripted agents: ring jobs at set rates, and faults where a test puts them.

The controller is the real one, and takes the agents' real messages, but they skip the gRPC connection: a
thousand streams would cost more than the controller does.
"""

import asyncio
import random
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count

from hopsteer_controller.gauges.settings import GaugeSettings
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.rest.app import build_app
from hopsteer_controller.rest.listener import HttpListener
from hopsteer_controller.server.access import Caller, Role
from hopsteer_controller.server.agent_messages import AgentMessages
from hopsteer_controller.server.parts import whole_part
from hopsteer_controller.server.periods import Periods
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_proto.census import Census, CountedNic, CountedQp
from hopsteer_proto.columns import to_columns
from hopsteer_proto.mapping import to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from hopsteer_topology._routes import Routes

_PACKET_BYTES, _SPAN_NS = 4000, SECOND_NS // 2


@dataclass
class Flow:
    """`links` are the fabric's, from the NIC's own on."""

    job: str
    qp: QpKey
    source: str
    target: str
    links: list[int]
    gbps: float
    port: int = 50_001


class Traffic:
    """`losses` (ratios) and `queues` (bytes) are by the fabric's link. `silent` hosts' agents say nothing."""

    def __init__(self, fabric):
        self.fabric, self.flows, self.losses, self.queues, self.silent = fabric, [], {}, {}, set()
        self._routes, self._random = Routes(fabric), random.Random(1)

    def add_ring(self, job, hosts, *, rails=1, gbps=40):
        """`hosts` are numbers. Each sends to the next on each of its first `rails` NICs."""
        hosts = list(hosts)
        for source, target in zip(hosts, hosts[1:] + hosts[:1], strict=True):
            for rail in range(rails):
                self.add(job, source, target, rail=rail, gbps=gbps)
        return self

    def add(self, job, source, target, *, rail=0, gbps=40, via=None):
        fabric = self.fabric
        node, nic = (int(fabric.first_nics[host]) + rail for host in (source, target))
        qp = QpKey(fabric.nic_addresses[node][0], fabric.nic_addresses[nic][0], 1 + len(self.flows))
        self.flows.append(Flow(job, qp, fabric.hosts[source], fabric.hosts[target], [], gbps))
        self.route(self.flows[-1], via)
        return self.flows[-1]

    def route(self, flow, via=None):
        """By a shortest path, through the switch `via` if one has it."""
        fabric, flow.links = self.fabric, []
        node, nic = fabric.nic_at(flow.qp.src), fabric.nic_at(flow.qp.dst)
        while node != nic:
            choices = self._routes.next_links(node, nic)
            wanted = [link for link in choices if via and fabric.link_ends(link)[1] == via]
            flow.links.append(self._random.choice(wanted or choices))
            node = int(fabric.link_targets[flow.links[-1]])

    def link(self, source, target):
        fabric = self.fabric
        leaving = (link for node in fabric.nodes_named(source) for link in fabric.links_from(node).tolist())
        return next(link for link in leaving if fabric.link_ends(link)[1] == target)

    def path(self, flow):
        """As telemetry names it."""
        fabric = self.fabric
        switch_ids = fabric.switch_ids[fabric.link_sources[flow.links[1:]] - fabric.nic_count].tolist()
        return tuple(map(Link, switch_ids, fabric.link_ports[flow.links[1:]].tolist()))

    def summary(self, flow):
        fabric, packets = self.fabric, round(flow.gbps * _SPAN_NS / 8 / _PACKET_BYTES)
        lost = round(packets * sum(self.losses.get(link, 0) for link in flow.links))
        arrived, hops = packets - lost, []
        for before, link, (switch_id, port, _) in zip(
            flow.links, flow.links[1:], self.path(flow), strict=False
        ):
            queue_bytes, gbps = self.queues.get(link, 0), float(fabric.link_gbps[link])
            delay_ns, ingress_port = 500 + round(queue_bytes * 8 / gbps), int(fabric.link_ports[before ^ 1])
            figures = queue_bytes, queue_bytes, delay_ns, delay_ns, round(gbps * 1e9)
            hops.append(
                HopSummary(
                    switch_id, ingress_port, port, *figures, queued_samples=arrived * bool(queue_bytes)
                )
            )
        counts = dict.fromkeys(("packets", "requests", "samples"), arrived) | {"lost": lost, "gaps": lost}
        return QpSummary(
            flow.qp,
            flow.port,
            last_ns=_SPAN_NS,
            request_bytes=arrived * _PACKET_BYTES,
            psn_advance=packets,
            hop_format="ifa",
            sending_bps=flow.gbps * 1e9,
            hops=tuple(hops),
            **counts,
        )

    def census(self, flows):
        seen = [
            CountedQp(
                qp=f.qp,
                job=f.job,
                udp_sport=f.port,
                path=self.path(f),
                rate_bps=f.gbps * 1e9,
                seen_ago_ns=1000,
            )
            for f in flows
        ]
        nics = {f.qp.src: CountedNic(address=f.qp.src, packets_per_s=f.gbps * 3e4) for f in flows}
        return Census(queue_pairs=tuple(seen), nics=tuple(nics.values()))


class Bench(State):
    """Its clock moves a second at each step, unless it `is_live`. `topology` is what its file says."""

    def __init__(self, folder, traffic, topology, *, is_live=False, **settings):
        self.traffic, self.now_ns = traffic, None if is_live else 1_800_000_000 * SECOND_NS
        settings = {"gauges": GaugeSettings(interval_s=1, core_share=1)} | settings
        super().__init__(
            ControllerSettings(state_dir=folder, plan=False, **settings), topology and LinkNames(topology)
        )
        self.messages, self.periods, self.members, self._sequences = (
            AgentMessages(self),
            Periods(self),
            {},
            count(),
        )

    def clock_ns(self):
        return self.now_ns or super().clock_ns()

    def send(self, host, **message):
        if host not in self.members:
            fabric, now_ns = self.traffic.fabric, self.clock_ns()
            self.members[host] = member = self.fleet.join(
                host, boot_id=1, mode="active", nic_addresses=(), feedback_endpoint="", now_ns=now_ns
            )
            addresses = [fabric.nic_addresses[nic][0] for nic in fabric.nodes_named(host)]
            self.access.claims.settle(member, addresses)
            self.rulebook.note_agents([host], now_ns)
        self.messages.take(self.members[host], whole_part(pb.AgentMessage(**message)))

    async def report(self):
        traffic, sequence, by_host = self.traffic, next(self._sequences), {}
        for flow in traffic.flows:
            by_host.setdefault(flow.source, ([], []))[0].append(flow)
            by_host.setdefault(flow.target, ([], []))[1].append(flow)
        for host, (sent, received) in by_host.items():
            if host not in traffic.silent:
                self.send(host, census=to_message(traffic.census(sent), pb.Census))
                columns = to_columns(list(map(traffic.summary, received)))
                self.send(host, report=pb.Report(sequence=sequence, summaries=columns))
                await asyncio.sleep(0)

    async def step(self, periods=1):
        """Returns the latest roll-up."""
        for _ in range(periods):
            self.now_ns = self.now_ns and self.now_ns + SECOND_NS
            await self.report()
            await self.periods.close(self.clock_ns())
            await self.gauges.settle()
            if self.now_ns:
                await self.cabling.settle()
        return self.gauges.latest


async def ask(state, operation, request):
    return await operation.answer(state, Caller("tester", Role.OPERATOR), request)


@asynccontextmanager
async def bench(folder, traffic, **options):
    """With `topology=None` it has no file. Other options are `is_live` and the controller's settings."""
    folder.mkdir(exist_ok=True)
    state = Bench(folder, traffic, options.pop("topology", traffic.fabric), **options)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(state.store.close)
        for part in state.parts:
            await part.start()
            stack.push_async_callback(part.stop)
        yield state


@contextmanager
def served(folder, traffic, *, pause_s=0.25, **options):
    """Runs a live bench with REST and the page in a thread, and gives its URL. The tokens are in `folder`."""
    url, done = Future(), threading.Event()

    async def run():
        async with bench(folder, traffic, is_live=True, **options) as state:
            listener = HttpListener(lambda: build_app(state), "127.0.0.1:0", None)
            serving = asyncio.create_task(listener.run())
            await state.step()
            url.set_result(listener.url)
            while not await asyncio.to_thread(done.wait, pause_s):
                await state.step()
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving

    thread = threading.Thread(target=lambda: asyncio.run(run()))
    thread.start()
    try:
        while thread.is_alive() and not url.done():
            thread.join(0.02)
        yield url.result(0)
    finally:
        done.set()
        thread.join()
