"""Kills, freezes or cuts off the leading controller, again and again, and times the takeover.

Three etcd members, two controllers and the agents are real processes on loopback. A partition is a TCP proxy
that goes silent. One agent steers a real UDP socket, on telemetry that the benchmark makes up.

    python -m benchmarks.failover
"""

import argparse
import json
import os
import signal
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.failover_checks import Repeater, Witness, Writer, overlaps
from hopsteer_proto.client import Client, ControllerError
from tests.support.daemons import Agent, eventually, free_port
from tests.support.etcd import EtcdCluster, HaController
from tests.support.proxy import Proxy
from tests.support.rig import Rig

# "partition" cuts it off from everything. "cut_from_etcd" leaves agents and callers able to reach it.
KINDS = ("kill", "freeze", "partition", "cut_from_etcd")
TARGET_S = 10

_PATIENCE_S = 60
_WITNESS_TIMEOUT_S = 1
_NOT_AN_OUTCOME = {"declined", "requested", "applied", "seen"}


class Site:
    """A controller, and the proxies on its ways in and out."""

    def __init__(self, folder: Path, etcd: list[str], stack: ExitStack, **options: Any) -> None:
        self.to_etcd = [stack.enter_context(Proxy(address)) for address in etcd]
        endpoints = [proxy.address for proxy in self.to_etcd]
        self.controller = stack.enter_context(HaController(folder, endpoints, period_ms=1000, **options))
        self.door = stack.enter_context(Proxy(self.controller.address))
        stack.callback(self.controller.process.send_signal, signal.SIGCONT)
        eventually((folder / "etcd.json").exists)
        self.witness = Witness(
            folder.name, stack.enter_context(self.controller.client(timeout_s=_WITNESS_TIMEOUT_S))
        )
        stack.enter_context(Repeater(self.witness.ask, 0.05))

    def suffer(self, kind: str) -> None:
        if kind == "kill":
            self.controller.kill()
        elif kind == "freeze":
            self.controller.process.send_signal(signal.SIGSTOP)
        else:
            for proxy in [*self.to_etcd, *[self.door] * (kind == "partition")]:
                proxy.cut()

    def recover(self, kind: str) -> None:
        if kind == "kill":
            assert "Traceback" not in self.controller.log, self.controller.log
            self.controller.start()
            return
        # So that a call which was sent after the takeover is there to be wrongly answered.
        now_s = time.monotonic()
        eventually(lambda: self.witness.asked_s > now_s)
        time.sleep(0.05)
        self.controller.process.send_signal(signal.SIGCONT)
        for proxy in (*self.to_etcd, self.door):
            proxy.heal()


class Fleet:
    def __init__(self, folder: Path, stack: ExitStack, etcd: list[str], agents: int, lease_s: int) -> None:
        self.sites = [Site(folder / name, etcd, stack, lease_s=lease_s) for name in ("c1", "c2")]
        addresses = ",".join(site.door.address for site in self.sites)
        first = self.sites[0].controller
        flags = ("--controller", addresses, "--token-file", first.folder / "agent.token")
        self.rig = Rig(folder, stack, *flags, "--mode", "active", policy="longest_hold_down_ms = 100")
        self.rig.register()
        self.agents = {self.rig.agent.folder.name}
        for number in range(1, agents):
            own = folder / f"idle{number}"
            stack.enter_context(Agent(own, "--no-capture", "--address", f"127.0.1.{number}", *flags))
            self.agents.add(own.name)
        self.client = stack.enter_context(Client(addresses, token=first.token("operator")))
        self.writer = Writer(self.client)

    def settled_leader(self) -> Site:
        return eventually(lambda: next(filter(self._is_settled, self.sites), None), _PATIENCE_S)

    def trial(self, kind: str, pause_s: float) -> dict[str, Any]:
        old = self.settled_leader()
        new = next(site for site in self.sites if site is not old)
        time.sleep(pause_s)
        old.suffer(kind)
        began_s = time.monotonic()
        steered_s = self._steer_off_loss() - began_s
        eventually(lambda: self._has_all_agents(new), _PATIENCE_S)
        agents_s = time.monotonic() - began_s
        led_s = eventually(lambda: [a.answered_s for a in new.witness.acts if a.answered_s > began_s])[0]
        written_s = eventually(
            lambda: [end for sent, end in self.writer.spans_s if sent > began_s], _PATIENCE_S
        )
        old.recover(kind)
        return {
            "kind": kind,
            "restored_s": round(max(agents_s, written_s[0] - began_s), 2),
            "leader_s": round(led_s - began_s, 2),
            "write_s": round(written_s[0] - began_s, 2),
            "agents_s": round(agents_s, 2),
            "steered_s": round(steered_s, 2),
        }

    def _is_settled(self, site: Site) -> bool:
        """Whether it leads the whole fleet and has a standby. One that stalls may lose the lead meanwhile."""
        with suppress(ControllerError):
            return self._has_all_agents(site) and bool(self.client.status().leadership.standbys)
        return False

    def _has_all_agents(self, site: Site) -> bool:
        with suppress(ControllerError), site.controller.client(timeout_s=_WITNESS_TIMEOUT_S) as client:
            return self.agents <= {agent.name for agent in client.agents() if agent.connected}
        time.sleep(0.05)
        return False

    def _steer_off_loss(self) -> float:
        """Makes the QP's path lossy, and returns when its socket has another port."""
        rig = self.rig
        log = rig.agent.folder / "moves.jsonl"
        logged = log.read_text().count("\n") if log.exists() else 0
        rig.bad_port, rig.good_port = rig.sender.port, free_port(socket.SOCK_DGRAM)
        eventually(lambda: rig.feed() is None or rig.sender.port != rig.bad_port, _PATIENCE_S)
        moved_s = time.monotonic()
        # The next trial's loss must not be taken for this move's outcome.
        eventually(lambda: {line["stage"] for line in rig.feed()[logged:]} - _NOT_AN_OUTCOME)
        return moved_s


def measure(folder: Path, *, trials: int, agents: int = 4, lease_s: int = 5, seed: int = 1) -> dict[str, Any]:
    rng = Random(seed)
    with ExitStack() as stack:
        etcd = stack.enter_context(EtcdCluster(folder / "etcd"))
        fleet = Fleet(folder, stack, etcd.addresses, agents, lease_s)
        fleet.settled_leader()
        with Repeater(fleet.writer.write, 0.02):
            # The pause puts each fault at another point between two renewals.
            rows = [fleet.trial(kind, rng.uniform(0, lease_s / 10)) for kind in islice(cycle(KINDS), trials)]
        writes = fleet.writer.audit()
    acts = [act for site in fleet.sites for act in site.witness.acts]
    times_s = [row["restored_s"] for row in rows]
    return {
        "trials": rows,
        "median_restored_s": round(statistics.median(times_s), 2),
        "max_restored_s": max(times_s),
        "steered_with_no_leader": sum(row["steered_s"] < row["leader_s"] for row in rows),
        "answers_checked": len(acts),
        "terms": len({act.term for act in acts}),
        "answers_of_deposed_leaders": len(overlaps(acts)),
        **writes,
    }


def shortfalls(result: dict[str, Any], *, is_timed: bool = True) -> list[str]:
    none_of = ("answers_of_deposed_leaders", "lost", "applied_twice", "wrong_answers")
    found = [f"{name} is {result[name]}" for name in (*none_of, *["failed_calls"] * is_timed) if result[name]]
    if is_timed and result["max_restored_s"] > TARGET_S:
        found.append(f"a takeover took {result['max_restored_s']} s")
    if result["steered_with_no_leader"] < (len(result["trials"]) if is_timed else 1):
        found.append("an agent did not steer before the new leader came")
    return found


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--agents", type=int, default=4)
    parser.add_argument("--lease-s", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory(prefix="failover") as folder:
        result = measure(Path(folder), **vars(parser.parse_args()))
    for row in result["trials"]:
        print(json.dumps(row))
    print(json.dumps({name: value for name, value in result.items() if name != "trials"}, indent=1))
    sys.exit("; ".join(shortfalls(result)) or 0)


if __name__ == "__main__":
    main()
