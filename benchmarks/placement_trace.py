"""Plays one seeded trace of jobs on the flow engine, with one way of placing them.

A seed fixes the faults, the jobs and their arrivals. Hopsteer's placer is never told the faults. It knows the
cabling, what the scheduler is running, and what real agents and the real diagnosis make of sampled telemetry.
"""

import gc
import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import NamedTuple

import numpy as np
import placement_rivals as rivals

from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.placement.holds import Expected
from hopsteer_controller.placement.layout import Layout
from hopsteer_controller.placement.outlook import Outlook
from hopsteer_controller.placement.patterns import Shape
from hopsteer_controller.placement.placer import Placer
from hopsteer_controller.placement.troubles import TroubleFinder
from hopsteer_proto.placements import Hostlist, Pattern, PlacementRequest
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.engines._tap import EPOCH_NS
from hopsteer_sim.recording import Captures
from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.scenario.workloads import CollectiveJob
from hopsteer_sim.steering.agents import Agents
from hopsteer_sim.steering.controller import InProcessController
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World
from hopsteer_topology.collectives import COLLECTIVES
from hopsteer_topology.domains import Domains

# Eight hosts and four uplinks on each leaf, and nothing narrower above.
FABRIC = {"kind": "fat-tree", "pods": 8, "leaves_per_pod": 8, "hosts_per_leaf": 8, "spines_per_pod": 4}
HOSTS, DOMAIN_SIZES = 512, (8, 64)
SICK_SHARE, LOSS_RATES, SLOW_GBPS = 0.02, (0.0001, 0.01), (10, 25, 50)
COMPUTE_MS, TALK_MS, STEPS = 140, 60, (15, 45)
# What is offered if nothing slows a job. The cap keeps a policy whose jobs linger near 80% too.
OFFERED_SHARE, MOST_BUSY = 0.75, 448
# Arrivals in the first stretch fill the cluster, and are not scored.
WARM_S = 15
# So soon after the controller starts, most faults have yet to be met by any job.
EARLY_S = 30
# A job that still runs at the end is taken to go on at the pace of at least this many steps.
_PACE_STEPS = 5
_MOST_ALL_TO_ALL_HOSTS = 16


@dataclass
class Arrival:
    at_ns: int
    hosts: int
    steps: int
    pattern: Pattern
    started_ns: int = 0
    job: Job | None = None

    def is_within(self, scored_s: int) -> bool:
        return WARM_S <= self.at_ns / SECOND_NS < WARM_S + scored_s

    @property
    def run_s(self) -> float:
        return self.steps * float(np.mean(self.job.steps_ns)) / SECOND_NS

    @property
    def talk_s(self) -> float:
        return self.run_s - self.steps * COMPUTE_MS / 1000


class Outcome(NamedTuple):
    """Means over the scored jobs."""

    talk_s: float
    run_s: float
    queued_s: float
    # Each job counts once for each of its hosts.
    host_talk_s: float
    early_talk_s: float
    occupancy: float
    jobs: int


def _size(rng: Random) -> int:
    """Log-uniform. Three jobs in four are rounded to a power of two."""
    exponent = rng.uniform(0.5, 6.5) if (is_round := rng.random() < 0.75) else rng.uniform(1, 6)
    return 2 ** round(exponent) if is_round else round(2**exponent)


def _arrivals(rng: Random, *, is_mixed: bool):
    drawn = Random(0)
    mean_hosts = np.mean([_size(drawn) for _ in range(20_000)])
    per_s = OFFERED_SHARE * HOSTS / (mean_hosts * np.mean(STEPS) * (COMPUTE_MS + TALK_MS) / 1000)
    at_s = 0.0
    while True:
        at_s += rng.expovariate(per_s)
        hosts, steps, draw = _size(rng), rng.randint(*STEPS), rng.random()
        pattern = Pattern.RING_ALL_REDUCE
        if is_mixed and draw < 0.5:
            is_small = hosts <= _MOST_ALL_TO_ALL_HOSTS
            pattern = Pattern.ALL_TO_ALL if draw < 0.25 and is_small else Pattern.TREE_ALL_REDUCE
        yield Arrival(round(at_s * SECOND_NS), hosts, steps, pattern)


def bytes_to_talk_for(pattern: Pattern, hosts: int, talk_ms: float, gbps: float = 100) -> int:
    """The collective's size at which its busiest NIC sends for that long."""
    transfers = COLLECTIVES[pattern].transfers(np.arange(hosts)[:, None], 10**9)
    return round(talk_ms / 1000 * gbps * 1e9 / 8 * 1e9 / np.bincount(transfers.src, transfers.bytes).max())


def sicken(world: World, rng: Random, share: float) -> None:
    """One direction of a link between switches is slow or lossy, by the toss of a coin."""
    fabric = world.fabric
    links = np.flatnonzero(np.minimum(fabric.link_sources, fabric.link_targets) >= fabric.nic_count).tolist()
    for link in rng.sample(links, round(share * len(links))):
        gbps, loss = rng.choice(SLOW_GBPS), math.exp(rng.uniform(*map(math.log, LOSS_RATES)))
        gbps, loss = (gbps, 0) if rng.random() < 0.5 else (fabric.link_gbps[link], loss)
        world.engine.set_link(link, gbps=gbps, loss=loss, stormed=False)


class Advisor:
    """What the controller's placement does, beside the simulated controller's diagnosis."""

    def __init__(self, world: World, controller: InProcessController | None) -> None:
        self._world, self._controller = world, controller
        self._finder = TroubleFinder(Layout(Domains(world.fabric)), LinkNames(world.fabric).index_of)
        self._placer = Placer(hold_ns=120 * SECOND_NS if controller else 0)
        self.running: dict[int, Expected] = {}
        if controller:
            owners = dict(zip(world.addresses, world.fabric.hosts, strict=True))
            controller.on_period = lambda: self._placer.traffic.observe(
                controller.diagnoser.loads, owners.get, EPOCH_NS + world.engine.now_ns
            )

    def place(self, free: list[int], count: int, pattern: Pattern, index: int) -> list[int]:
        fabric, layout, now_ns = self._world.fabric, self._finder.layout, EPOCH_NS + self._world.engine.now_ns
        findings = self._controller.diagnoser.findings() if self._controller else ()
        outlook = Outlook(
            layout=layout,
            troubles=self._finder.find(findings, ()),
            running=list(self.running.values()) if self._controller else (),
            strangers=self._placer.traffic.strangers(layout, self._finder.index_of),
        )
        names = Hostlist(",".join(fabric.hosts[host] for host in free))
        request = PlacementRequest(nodes=count, free=names, pattern=pattern)
        nodes = self._placer.place(request, outlook, now_ns).nodes
        # An adapter's report names no pattern.
        self.running[index] = Expected(nodes, Shape(Pattern.UNKNOWN, len(nodes), 1), now_ns)
        return [fabric.host_indexes[node] for node in nodes]


class Trace:
    """First come, first served, with no backfill."""

    def __init__(self, policy: str, seed: int, *, scored_s: int, steers: bool, is_mixed: bool) -> None:
        self._scored_s = scored_s
        has_agents = steers or policy == "hopsteer"
        # With nothing to steer, agents only report, and need not wake so often.
        scenario = Scenario.model_validate(
            {
                "engine": "flow",
                "fabric": FABRIC,
                "telemetry": {"sample_one_in": 4096},
                "control": {"tick_ms": 50 if steers else 100},
            }
        )
        self.world = world = World(scenario, seed=seed, sprays=False, has_agents=has_agents, has_pcap=False)
        sicken(world, world.random("faults"), SICK_SHARE)
        self.controller = InProcessController(world) if has_agents else None
        self._steers, self._steerer = steers, Steerer()
        if has_agents:
            self._steerer = Agents(world, np.arange(HOSTS), Captures(world).take, self.controller)
        self._advisor = Advisor(world, self.controller if policy == "hopsteer" else None)
        self._rival = {
            "random": partial(rivals.at_random, rng=world.random("rival")),
            "first-fit": rivals.first_fit,
            "best-fit": partial(rivals.best_fit, domain_sizes=DOMAIN_SIZES),
        }.get(policy)
        self._coming = _arrivals(world.random("jobs"), is_mixed=is_mixed)
        self.arrivals: list[Arrival] = []
        self._queue: deque[int] = deque()
        self._free = set(range(HOSTS))
        self._busy_counts: list[int] = []
        self._await_next()
        world.timeline.every(100 * MS_NS, lambda: self._busy_counts.append(HOSTS - len(self._free)))

    def run(self) -> Outcome:
        engine, timeline = self.world.engine, self.world.timeline
        while not self._is_over():
            engine.run_until(timeline.next_ns)
            for index in engine.take_finished_groups():
                self._end_step(index)
            timeline.fire_due()
        scored = [arrival for arrival in self.arrivals if arrival.is_within(self._scored_s)]
        talks_s = [arrival.talk_s for arrival in scored]
        return Outcome(
            talk_s=float(np.mean(talks_s)),
            run_s=float(np.mean([arrival.run_s for arrival in scored])),
            queued_s=float(np.mean([arrival.started_ns - arrival.at_ns for arrival in scored])) / SECOND_NS,
            host_talk_s=float(np.average(talks_s, weights=[arrival.hosts for arrival in scored])),
            early_talk_s=float(np.mean([arrival.talk_s for arrival in scored if arrival.is_within(EARLY_S)])),
            occupancy=float(np.mean(self._busy_counts[10 * WARM_S :])) / HOSTS,
            jobs=len(scored),
        )

    def _is_over(self) -> bool:
        return self.world.engine.now_ns >= (WARM_S + self._scored_s) * SECOND_NS and all(
            arrival.job and len(arrival.job.steps_ns) >= _PACE_STEPS
            for arrival in reversed(self.arrivals)
            if arrival.is_within(self._scored_s)
        )

    def _await_next(self) -> None:
        arrival = next(self._coming)
        self.world.timeline.script(arrival.at_ns, partial(self._arrive, arrival))

    def _arrive(self, arrival: Arrival) -> None:
        self._queue.append(len(self.arrivals))
        self.arrivals.append(arrival)
        self._await_next()
        self._admit()

    def _admit(self) -> None:
        while self._queue and HOSTS - len(self._free) + self.arrivals[self._queue[0]].hosts <= MOST_BUSY:
            index = self._queue.popleft()
            arrival, free = self.arrivals[index], sorted(self._free)
            place = self._rival or partial(self._advisor.place, pattern=arrival.pattern, index=index)
            hosts = place(free, arrival.hosts)
            self._free -= set(hosts)
            settings = CollectiveJob(
                kind=arrival.pattern.value,
                hosts=",".join(map(str, hosts)),
                bytes=bytes_to_talk_for(arrival.pattern, arrival.hosts, TALK_MS),
                compute_ms=COMPUTE_MS,
                iterations=arrival.steps,
                steerable=self._steers,
            )
            arrival.job, arrival.started_ns = (
                Job(self.world, settings, index, "job"),
                self.world.engine.now_ns,
            )
            self._steerer.job_started(arrival.job)
            arrival.job.start_step(arrival.started_ns)

    def _end_step(self, index: int) -> None:
        job = self.arrivals[index].job
        job.end_step()
        if job.steps_left:
            self._steerer.step_ended(job)
            return
        self._steerer.job_ended(job)
        self.world.engine.disconnect(job.slots)
        self._free |= set(job.src.tolist())
        self._advisor.running.pop(index, None)
        self._admit()


def play(policy: str, seed: int, **case) -> Outcome:
    gc.set_threshold(50_000)  # as the command does
    return Trace(policy, seed, **case).run()
