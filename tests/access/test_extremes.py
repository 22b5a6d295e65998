"""Messages that pass every check, with each figure at an end of its range, must break nothing downstream."""

import asyncio
import json
import logging
from collections import Counter
from contextlib import AsyncExitStack
from random import Random

import pytest

from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.server import planning_worker as worker
from hopsteer_controller.server.access import Caller, Role
from hopsteer_controller.server.agent_messages import AgentMessages
from hopsteer_controller.server.parts import whole_part
from hopsteer_controller.server.periods import Periods
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.service.catalogue import OPERATIONS
from hopsteer_proto.contract import RPCS
from hopsteer_proto.json_form import to_json
from hopsteer_proto.mapping import from_message, to_message
from hopsteer_proto.rows import HOP_FIELDS, MAX_PACKETS_PER_MESSAGE, ROW_FIELDS
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from tests.support.cabled_fleet import address, link_names

HOSTS = (0, 1, 10, 11)
COUNTS = (0, 0, 1, 2, 900, 10**6, MAX_PACKETS_PER_MESSAGE // 4)
AGES_NS = (0, 1, SECOND_NS, 1 << 55)
FIGURES = (None, 0, 1e-300, 1, 1e11, 1e18)
SWITCHES, PORTS = (100, 101, 200, 0, (1 << 56) - 1), (1, 2, 49, 0, (1 << 32) - 1)
QUERIES = {
    **{rpc: {} for rpc in RPCS if rpc.startswith("List") or rpc in ("GetStatus", "GetAutomation")},
    "GetNode": {"node": "gpu0"},
    "GetPathQuality": {"source": "gpu0", "target": "gpu10"},
    "PreviewIsolation": {"node": "gpu0"},
    "Explain": {"subject": "gpu0"},
}


class Extremist:
    def __init__(self, rng, own):
        self.rng, self.pick, self.own, self.sequence = rng, rng.choice, own, 0

    def some(self, make, least=0):
        return [make() for _ in range(self.rng.randint(least, 3))]

    def peer(self):
        return self.pick([*map(address, HOSTS), "::1"])

    def link(self):
        ids = {"switch_id": self.pick([*SWITCHES, None]), "egress_port": self.pick([*PORTS, None])}
        return ids | {
            "toward": self.pick([None, None, None, "", "switch 200", "the link from x to switch 1"])
        }

    def use(self):
        qp = {"src": self.own, "dst": self.peer(), "dest_qp": self.pick([0, 1, (1 << 24) - 1])}
        return {"queue_pair": qp, "path": self.some(self.link, 1)}

    def report(self):
        pick, hops = self.pick, [self.rng.randint(0, 3) for _ in range(4)]
        choices = {
            "dest_qp": (0, 1, (1 << 24) - 2),
            "udp_sport": (0, 1, 65_535),
            "lost": (-COUNTS[-1], *COUNTS),
        }
        choices |= {"flags": [self.rng.getrandbits(32) | 8 for _ in hops], "span_ns": (0, 1, SECOND_NS)}
        choices |= {"peer_qp": (-1, *PORTS), "request_bytes": (*COUNTS, 1 << 48)}
        choices |= {"switch_id": (-1, *SWITCHES), "egress_port": (-1, *PORTS), "ingress_port": (-1, *PORTS)}
        columns = {name: [pick(choices.get(name, COUNTS)) for _ in hops] for name in ROW_FIELDS} | {
            f"hop_{name}": [pick(choices.get(name, (-1, *COUNTS, 1 << 48))) for _ in range(sum(hops))]
            for name in HOP_FIELDS
        }
        ends = {"addresses": [self.own, self.peer()], "src": [1, 1, 1, 0], "dst": [0, 0, 0, pick([0, 1])]}
        self.sequence += 1
        return pb.AgentMessage(
            report={"sequence": self.sequence, "summaries": columns | ends | {"hops": hops}}
        )

    def news(self):
        pick = self.pick

        def shared_loss():
            times = {"ago_ns": pick(AGES_NS), "span_ns": pick(AGES_NS)}
            return {"uses": self.some(self.use, 1), "packets": pick(COUNTS), "naks": pick(COUNTS), **times}

        return pb.AgentMessage(
            news={
                "shared_losses": self.some(shared_loss),
                "stalls": self.some(
                    lambda: self.use() | {"ago_ns": pick(AGES_NS), "is_paused": pick([False, True])}
                ),
                "nics": [
                    {"address": self.own, "speed_bps": pick(FIGURES), "pausing_share": pick([None, 0, 1])}
                ],
                "silences": self.some(lambda: {"src": self.own, "dst": self.peer(), "probes": pick([0, 64])}),
            }
        )

    def census(self):
        def item():
            figures = {"rate_bps": self.pick(FIGURES), "seen_ago_ns": self.pick([None, *AGES_NS])}
            return self.use() | figures | {"job": self.pick([None, "", "a/b", "*"])}

        nics = [{"address": self.own, "packets_per_s": self.pick(FIGURES)}]
        return pb.AgentMessage(
            census={"queue_pairs": self.some(item), "nics": nics, "omitted": (1 << 32) - 1}
        )


async def ask_everything(state):
    for operation in OPERATIONS:
        if operation.rpc in QUERIES:
            rpc = RPCS[operation.rpc]
            request = from_message(operation.request_kind, rpc.request(**QUERIES[operation.rpc]))
            answer = await operation.answer(state, Caller("vera", Role.VIEWER), request)
            to_message(answer, rpc.response).SerializeToString()
            json.dumps(to_json(answer), allow_nan=False)


async def run(folder, names, seed, clock):
    state, rng = (
        State(ControllerSettings(state_dir=folder, plan=False, lossless=seed % 2), names),
        Random(seed),
    )
    planner = worker.Worker(
        Planner(queue_bytes=16_000, lifetime_ns=SECOND_NS, names=names), lambda reply: None
    )
    messages, periods, senders = AgentMessages(state), Periods(state), []
    async with AsyncExitStack() as stack:
        stack.push_async_callback(state.store.close)
        for part in state.parts:
            await part.start()
            stack.push_async_callback(part.stop)
        for host in HOSTS:
            hello = {
                "boot_id": 1,
                "mode": "active",
                "nic_addresses": [address(host)],
                "feedback_endpoint": "",
            }
            senders.append(
                (state.fleet.join(f"gpu{host}", now_ns=clock[0], **hello), Extremist(rng, address(host)))
            )
        state.rulebook.note_agents(state.fleet.names(), clock[0])
        for _ in range(8):
            for member, sender in senders:
                report = sender.report()
                planner.handle(worker.Reported(report.report.summaries.SerializeToString()))
                for message in (report, sender.news(), sender.census()):
                    messages.take(member, whole_part(message))
            clock[0] += SECOND_NS
            planner.handle(worker.StartRound((), clock[0]))
            await periods.close(clock[0])
            for errand in state.diagnoser.errands((), clock[0]):
                to_message(errand, pb.Errand)
            await ask_everything(state)
    return sum((member.reports for member, _ in senders), Counter())


@pytest.mark.parametrize("has_topology", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_no_period_and_no_query_fails(tmp_path, monkeypatch, caplog, has_topology, seed):
    clock = [1_800_000_000 * SECOND_NS]
    monkeypatch.setattr(State, "clock_ns", lambda _: clock[0])
    counts = asyncio.run(run(tmp_path, link_names() if has_topology else None, seed, clock))
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
    assert counts == {"ingested": 8 * len(HOSTS)}
