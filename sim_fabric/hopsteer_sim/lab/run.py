"""One lab run: build, send unsteered, register the QPs with their agents, send steered, measure, remove."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from hopsteer_agent.defaults import ACTUATOR_SOCKET_NAME
from hopsteer_proto.records import Finding, LinkStatus
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.errors import HopsteerError
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.lab import fabric, layout
from hopsteer_sim.lab.namespaces import Namespaces, missing_requirements, work_folder
from hopsteer_sim.lab.planned_moves import PlannedMove, read_planned_moves
from hopsteer_sim.lab.receivers import Receivers
from hopsteer_sim.lab.scenarios import SCENARIOS, Flow, Scenario, arrange
from hopsteer_sim.lab.sender import SLOT_NS
from hopsteer_sim.lab.survey import spines_taken
from hopsteer_sim.processes import Processes
from hopsteer_telemetry import Link, PcapWriter

_BEFORE_NS = 1500 * MS_NS
_BEFORE_WINDOW_NS = SECOND_NS  # by then the buffers have filled
_LAST_WINDOW_NS = 2 * SECOND_NS
_DRAIN_NS = 150 * MS_NS
_START_TIMEOUT_S = 30
_NICENESS = -10


@dataclass(frozen=True, kw_only=True)
class LabPlan:
    scenario: str
    steer: bool
    seed: int
    steered_s: int
    kill_controller: bool
    # How to start `hopsteer`, since agents and controller run as users would run them.
    command: Sequence[str]
    recorder: PcapWriter | None = None
    # Whether the controller plans paths as well as diagnosing.
    plan_paths: bool = False


@dataclass(frozen=True, kw_only=True)
class LabResult:
    share_before: float
    delivered_share: float
    offered_bps: float
    moves: int
    planned_moves: list[PlannedMove]
    settled_ms: int | None
    troubled_links: list[Link]
    flows_before: list[Flow]
    flows_after: list[Flow]
    findings: list[Finding]
    links: list[LinkStatus]


def check_requirements(scenario: str) -> None:
    if missing := missing_requirements(SCENARIOS[scenario].tools):
        raise HopsteerError(f"the lab builds network namespaces, and needs {' and '.join(missing)}")


def run_lab(plan: LabPlan, announce: Callable[[str], None]) -> LabResult:
    with _cleaned_up() as resources:
        _raise_priority(resources)
        folder = resources.enter_context(work_folder())
        namespaces, processes = Namespaces(fabric.DEVICES), Processes(folder)
        resources.callback(namespaces.remove)
        resources.callback(processes.kill_all)
        lab = _Lab(plan, SCENARIOS[plan.scenario], folder, namespaces, processes)
        announce(f"Building {layout.LEAVES} leaves, {layout.SPINES} spines and {len(layout.HOSTS)} hosts")
        lab.start()
        announce(
            f"While it runs: hopsteer links --controller {lab.controller} --state-dir {folder}/controller"
        )
        announce(f"               hopsteer agent status --run-dir {folder}/host0")
        return lab.measure(Receivers(namespaces, resources, plan.recorder), announce)


def _raise_priority(resources: ExitStack) -> None:
    """Children inherit it. On a busy machine, starved senders would offer too little to make the trouble."""
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    with suppress(PermissionError):  # a container may withhold this from root
        os.setpriority(os.PRIO_PROCESS, 0, min(niceness, _NICENESS))
        resources.callback(os.setpriority, os.PRIO_PROCESS, 0, niceness)


@contextmanager
def _cleaned_up() -> Iterator[ExitStack]:
    """Turns the first signal into KeyboardInterrupt, and lets no later one interrupt the clean-up."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def ignore_signals() -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)

    def interrupt(*_: object) -> None:
        ignore_signals()
        raise KeyboardInterrupt

    with ExitStack() as resources:
        for number in numbers:
            resources.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield resources
        finally:
            ignore_signals()


class _Lab:
    def __init__(
        self, plan: LabPlan, scenario: Scenario, folder: Path, namespaces: Namespaces, processes: Processes
    ) -> None:
        # A Unix socket reaches into every namespace, and stands in for the management network.
        self.controller = f"unix:{folder}/controller.sock"
        self._plan = plan
        self._scenario = scenario
        self._folder = folder
        self._namespaces = namespaces
        self._processes = processes
        self._senders: list[subprocess.Popen[str]] = []

    def start(self) -> None:
        state_dir = self._folder / "controller"
        flags = ["--grpc", self.controller, "--state-dir", str(state_dir)]
        flags.append("--plan" if self._plan.plan_paths else "--no-plan")
        self._processes.start("controller", [*self._plan.command, "controller", *flags])
        rng = Random(self._plan.seed)
        self._namespaces.create()
        fabric.build(self._namespaces, rng)
        self._trouble = arrange(self._scenario, self._namespaces, rng)
        self._wait_for("the controller to start", (self._folder / "controller.sock").exists)
        for host in layout.HOSTS:
            with self._namespaces.inside(host.name):
                self._start_host(host, state_dir / "agent.token", rng)
        # Only now, because gRPC's threads and starting processes do not mix.
        from hopsteer_proto.client import Client

        self._client = Client(self.controller, token=read_secrets(state_dir / "operator.token")[0])
        self._wait_for("the agents to connect", lambda: len(self._client.agents()) == len(layout.HOSTS))
        for sender in self._senders:
            self._read_line(sender)

    def _start_host(self, host: layout.Host, token_file: Path, rng: Random) -> None:
        home = self._folder / host.name
        flags = {
            "--name": host.name,
            "--mode": "active" if self._plan.steer else "shadow",
            "--controller": self.controller,
            "--token-file": token_file,
            "--run-dir": home,
            "--state-dir": home,
            "--seed": rng.getrandbits(32),
        }
        self._processes.start(
            f"{host.name} agent", [*self._plan.command, "agent", *(f"{k}={v}" for k, v in flags.items())]
        )
        if flows := [
            (f.src.address, f.dst.address, f.dest_qp, f.udp_sport, f.mbps)
            for f in self._trouble.flows
            if f.src == host
        ]:
            orders = {"flows": flows, "actuator": str(home / ACTUATOR_SOCKET_NAME)}
            command = [sys.executable, "-P", "-m", "hopsteer_sim.lab.sender", json.dumps(orders)]
            self._senders.append(self._processes.start(f"{host.name} sender", command))

    def _wait_for(self, what: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not is_done():
            self._processes.check()
            if time.monotonic() > deadline:
                raise HopsteerError(f"the lab waited {_START_TIMEOUT_S} s for {what}")
            time.sleep(0.03)

    def _read_line(self, sender: subprocess.Popen[str]) -> str:
        assert sender.stdout
        if not (line := sender.stdout.readline()):
            sender.wait()
            self._processes.check()
        return str(line)

    def measure(self, receivers: Receivers, announce: Callable[[str], None]) -> LabResult:
        start_ns = time.monotonic_ns() + 50 * MS_NS
        register_ns = start_ns + _BEFORE_NS
        end_ns = register_ns + self._plan.steered_s * SECOND_NS
        for sender in self._senders:
            timetable = {"start_ns": start_ns, "register_ns": register_ns, "end_ns": end_ns}
            print(json.dumps(timetable), file=sender.stdin, flush=True)
        announce("Sending under plain ECMP")
        receivers.count_until(register_ns)
        if self._plan.kill_controller:
            announce("Killing the controller")
            self._processes.kill("controller")
        announce(f"Registering the QPs with agents in {'active' if self._plan.steer else 'shadow'} mode")
        receivers.count_until(end_ns + _DRAIN_NS)
        reports = [json.loads(self._read_line(sender)) for sender in self._senders]
        self._processes.check()
        sent = sum((Counter(dict(report["sent"])) for report in reports), Counter[int]())
        moves = sorted(move for report in reports for move in report["moves"])

        def totals(window_end_ns: int, window_ns: int) -> tuple[int, int]:
            slots = range(
                (window_end_ns - window_ns - start_ns) // SLOT_NS, (window_end_ns - start_ns) // SLOT_NS
            )
            return sum(receivers.received[slot] for slot in slots), max(1, sum(sent[slot] for slot in slots))

        before, last = totals(register_ns, _BEFORE_WINDOW_NS), totals(end_ns, _LAST_WINDOW_NS)
        with self._client as client:
            return LabResult(
                share_before=before[0] / before[1],
                delivered_share=last[0] / last[1],
                offered_bps=last[1] * layout.FRAME_BYTES * 8e9 / _LAST_WINDOW_NS,
                moves=len(moves),
                planned_moves=read_planned_moves(
                    [self._folder / host.name for host in layout.SENDERS],
                    {(dest_qp, port) for _, dest_qp, port in moves},
                    register_ns=register_ns,
                ),
                settled_ms=(moves[-1][0] - register_ns) // MS_NS if moves else None,
                troubled_links=[layout.uplink(spine) for spine in self._trouble.spines],
                flows_before=self._trouble.flows,
                findings=[] if self._plan.kill_controller else client.findings(),
                links=[] if self._plan.kill_controller else client.links(),
                # Last, so that the survey's packets are no part of the controller's view.
                flows_after=self._flows_after({dest_qp: port for _, dest_qp, port in moves}),
            )

    def _flows_after(self, last_ports: dict[int, int]) -> list[Flow]:
        flows = []
        for flow in self._trouble.flows:
            port = last_ports.get(flow.dest_qp, flow.udp_sport)
            spine = spines_taken(self._namespaces, flow.src, flow.dst, [port])[0]
            flows.append(flow._replace(udp_sport=port, spine=spine))
        return flows
