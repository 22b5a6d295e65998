"""One run: traffic and isolations in the background, and one fault after another with its checks."""

import json
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from random import Random

from benchmarks.soak import checks, flatness
from benchmarks.soak.fabric import SPARE_HOSTS, Fabric, Flow
from benchmarks.soak.faults import Fault
from benchmarks.soak.members import Member, Site
from benchmarks.soak.traffic import TICK_S, Traffic
from hopsteer_proto.client import Client, ControllerError
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link

# Back-offs and TCP's retransmissions are as long as the outage before them, and the machine may be busy.
PATIENCE_S = 60

_POLL_S, _WRITE_EVERY_S, _SAMPLE_EVERY_S = 0.25, 0.5, 2


class CheckFailedError(Exception):
    def __init__(self, check: str, problem: str) -> None:
        super().__init__(f"{check}: {problem}")


class Soak:
    def __init__(self, site: Site, fabric: Fabric, folder: Path, rng: Random, stack: ExitStack) -> None:
        self.site, self.fabric, self.traffic = site, fabric, Traffic(fabric, folder)
        self.faults: Counter[str] = Counter()
        self.slowest_s: dict[str, float] = defaultdict(float)
        self.leader: Member | None = None
        self._rng, self._fabric_lock = rng, threading.Lock()
        self._samples: dict[tuple[str, int], list[flatness.Sample]] = defaultdict(list)
        self._stopped: list[BaseException] = []
        for member in site.members:
            member.start()
            stack.callback(member.kill)
        self._client = stack.enter_context(Client(site.grpc, token=site.token, timeout_s=3))
        self.isolations = checks.Isolations(self._client, SPARE_HOSTS)
        stack.enter_context(self._repeating(self._tick, TICK_S))
        stack.enter_context(self._repeating(self.isolations.step, _WRITE_EVERY_S))
        stack.enter_context(self._repeating(self._sample, _SAMPLE_EVERY_S))
        self._recover()
        self._await("recovery", lambda: None if all(map(self._gets_feedback, fabric.flows)) else "no peers")
        self.slowest_s.clear()

    def suffer(self, fault: Fault) -> dict[str, float]:
        """Returns how long each check waited. Steering must work while the fault is still in force."""
        ends_s = time.monotonic() + fault.length_s
        if any(member.kind in ("controller", "etcd") for member in fault.victims):
            self.leader = None
        with fault.in_force():
            with self._holding_a_flow(fault) as flow:
                self.fabric.jammed = self.fabric.uplink_of(flow)
                waits_s = self._await("queue", lambda: self._still_on(self.fabric.jammed, flow))
                self.fabric.jammed, self.fabric.lossy = None, self.fabric.uplink_of(flow)
                waits_s |= self._await("loss", lambda: self._still_on(self.fabric.lossy, flow))
            time.sleep(max(0, ends_s - time.monotonic()))
            self.fabric.lossy = None
        self.faults[f"{fault.kind} {'+'.join(sorted({member.kind for member in fault.victims}))}"] += 1
        return waits_s | self._recover()

    def finish(self) -> None:
        with self.isolations.lock:
            self._await("isolations", self.isolations.unaudited)

    def trends(self) -> dict[str, flatness.Trend]:
        """Of each name's longest life."""
        lives = sorted(self._samples.copy().items(), key=lambda item: len(item[1]))
        return {name: flatness.trend(samples[:]) for (name, _), samples in lives if len(samples) >= 6}

    def _recover(self) -> dict[str, float]:
        site, isolations = self.site, self.isolations
        healed_s, healed_ns, calls = time.monotonic(), time.time_ns(), isolations.acknowledged

        def not_recovered() -> str | None:
            within_ns = round((time.monotonic() - healed_s) * SECOND_NS)
            return (
                checks.not_serving(site.controllers, site.etcd)
                or checks.not_reporting(self._client, (m.name for m in site.agents), within_ns=within_ns)
                or ("no isolation is acknowledged" if isolations.acknowledged == calls else None)
            )

        def not_published() -> str | None:
            with isolations.lock:
                time.sleep(0.05)  # for the last change to reach the broker
                return checks.broker_behind(checks.read_retained(site.broker), isolations.reasons.values())

        waits_s = self._await("recovery", not_recovered, healed_s)
        waits_s |= self._await(
            "outputs", lambda: checks.influxdb_behind(site.influxdb, healed_ns) or not_published(), healed_s
        )
        self.leader = next(iter(checks.leaders(site.controllers)), None)
        if crashes := checks.crashes(member.log_path for member in (*site.controllers, *site.agents)):
            raise CheckFailedError("tracebacks", "; ".join(crashes))
        return waits_s

    def _await(
        self, check: str, probe: Callable[[], str | None], since_s: float | None = None
    ) -> dict[str, float]:
        since_s = since_s or time.monotonic()
        while True:
            try:
                problem = probe()
            except ControllerError as error:
                problem = str(error)
            waited_s = round(time.monotonic() - since_s, 1)
            self._check_always()
            if problem is None:
                self.slowest_s[check] = max(self.slowest_s[check], waited_s)
                return {check: waited_s}
            if waited_s > PATIENCE_S:
                raise CheckFailedError(check, f"after {waited_s:.0f} s, {problem}")
            time.sleep(_POLL_S)

    def _check_always(self) -> None:
        if self._stopped:
            raise self._stopped[0]
        if self.isolations.problems:
            raise CheckFailedError("isolations", "; ".join(self.isolations.problems))
        for member in self.site.members:
            if not member.is_killed and (status := member.process.poll()) is not None:
                raise CheckFailedError(
                    "recovery", f"{member.name} ended with {status}; see {member.log_path}"
                )

    @contextmanager
    def _holding_a_flow(self, fault: Fault) -> Iterator[Flow]:
        """The flow's two agents are running, though either may be cut off from the controller."""
        down = [n for n, m in enumerate(self.site.agents) if m in fault.victims and fault.kind != "cut"]
        while True:
            with self._fabric_lock:
                running = [f for f in self.fabric.flows if f.source not in down and f.target not in down]
                if flows := list(filter(self._gets_feedback, running)):
                    flow = self._rng.choice(flows)
                    flow.is_held = True
                    break
            time.sleep(TICK_S)
        yield flow
        flow.is_held = False

    def _gets_feedback(self, flow: Flow) -> bool:
        """A sender that is first met while the controller is away gets none, as docs/agent.md says."""
        cache = self.site.agents[flow.target].folder / "directory.json"
        return cache.exists() and flow.qp.src in json.loads(cache.read_text())["endpoints"]

    def _still_on(self, link: Link | None, flow: Flow) -> str | None:
        return f"{flow.qp} is still on {link}" if self.fabric.uplink_of(flow) == link else None

    def _tick(self) -> None:
        with self._fabric_lock:
            self.traffic.tick()

    def _sample(self) -> None:
        """A standby holds less than a leader, so a controller counts only while it is known to lead."""
        for member in self.site.spared:
            if member.kind == "controller" and self.site.etcd and member is not self.leader:
                continue
            pid = member.process.pid
            with suppress(OSError, KeyError):  # it has just ended
                children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
                for name, each in (member.name, pid), *((f"{member.name}'s planner", c) for c in children):
                    self._samples[name, int(each)].append(flatness.sample(int(each), time.monotonic()))

    @contextmanager
    def _repeating(self, step: Callable[[], None], every_s: float) -> Iterator[None]:
        done = threading.Event()

        def repeat() -> None:
            try:
                while not done.wait(every_s):
                    step()
            except Exception as error:
                self._stopped.append(error)

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def cpu_s() -> float:
    """Of this process, and of those of its children that have ended."""
    return sum(os.times()[:4])
