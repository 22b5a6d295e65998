"""A real controller, real shards, and agents behind them."""

import asyncio
import json
import time

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from hopsteer_controller.server.streams import EndStreamError
from hopsteer_controller.shards.relay import Relay
from hopsteer_proto.columns import to_columns
from hopsteer_proto.plan_messages import offer_to_message, plan_from_message
from hopsteer_proto.records import Cause, Health
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from tests.support.agent_stream import agent
from tests.support.daemons import Agent, Controller, Shard, eventually, operate, settles
from tests.support.loops import in_a_loop
from tests.support.offered_fabric import colliding, follow, offer, summaries


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with (
        Controller(folder / "c") as controller,
        Shard(folder / "pod0", controller) as first,
        Shard(folder / "pod1", controller) as second,
        controller.client() as client,
    ):
        yield controller, client, first, second


def row(src, dst, links, *, lost=0):
    hops = tuple(HopSummary(switch, 1, port, 0, 0) for switch, port in links)
    counts = {"packets": 900, "requests": 900, "samples": 900, "lost": lost, "gaps": lost}
    return QpSummary(QpKey(src, dst, 7), 50_000, hops=hops, **counts)


def reports_of(client, name):
    return next((status.reports for status in client.agents() if status.name == name), None)


def test_the_leader_names_a_link_that_neither_shard_could_alone(site):
    _, client, first, second = site
    # Each lossy path has three suspects, and they have only 502's port 9 in common.
    seen = [
        row("10.5.0.1", "10.5.1.1", [(501, 8), (502, 9), (503, 1)], lost=100),
        row("10.5.0.2", "10.5.2.1", [(504, 8), (502, 9), (505, 1)], lost=100),
    ]
    calm = row("10.5.0.3", "10.5.1.1", [(506, 3)])
    with (
        agent(first, "east", nic_addresses=["10.5.1.1"]) as east,
        agent(second, "west", nic_addresses=["10.5.2.1"]) as west,
    ):

        def located():
            east.report(next(east.sequences), [seen[0], calm])
            west.report(next(west.sequences), [seen[1]])
            return [finding.links for finding in client.findings() if finding.cause is Cause.SILENT_LOSS]

        settles(located, [(Link(502, 9),)])
        settles(lambda: {s.link: s.health for s in client.links()}.get(Link(506, 3)), Health.HEALTHY)
        sent = next(east.sequences) - 1
        settles(lambda: reports_of(client, "east").get("ingested"), sent)
        assert [(s.name, s.connected, s.agents) for s in client.status().shards] == [
            ("pod0", True, 1),
            ("pod1", True, 1),
        ]


def test_reports_behind_a_shard_are_checked_and_counted_as_direct_ones_are(site):
    controller, client, first, _ = site
    own, foreign = row("10.6.0.1", "10.6.1.1", [(601, 1)]), row("10.6.0.1", "10.6.1.2", [(602, 1)], lost=500)
    ragged = to_columns([own])
    ragged.packets.append(1)
    with (
        agent(controller, "owner", nic_addresses=["10.6.1.2"], feedback_endpoint="10.6.1.2:7472") as owner,
        agent(first, "careless", nic_addresses=["10.6.1.1"]) as stream,
    ):
        owner.ask()
        stream.report(1, [own])
        stream.report(1, [own])
        stream.send(report=pb.Report(sequence=2, summaries=ragged))
        stream.report(3, [own], age_ms=60_000)
        stream.report(6, [own, foreign])
        assert stream.ask("10.6.1.2") == {"10.6.1.2": "10.6.1.2:7472"}
        counts = {"ingested": 2, "repeated": 1, "malformed": 1, "stale": 1, "missed": 2, "foreign_rows": 1}
        assert reports_of(client, "careless") == counts
    settles(lambda: [s.connected for s in client.agents() if s.name == "careless"], [False])


def test_each_of_several_directory_queries_is_answered(site):
    addresses = ["10.7.1.1", "10.7.1.2"]
    with agent(site[2], "asking", nic_addresses=addresses, feedback_endpoint="10.7.1.1:7472") as stream:
        stream.send(riders=[pb.AgentMessage(peer_query=pb.PeerQuery(nic_addresses=[a])) for a in addresses])
        answers = (reply.peer_answer for reply in stream.replies if reply.HasField("peer_answer"))
        assert list(next(answers).feedback_endpoints) == addresses[:1]
        assert list(next(answers).feedback_endpoints) == addresses[1:]


@in_a_loop
async def test_a_shard_whose_leader_does_not_read_takes_no_more_agents(monkeypatch):
    monkeypatch.setattr("hopsteer_controller.shards.relay._MAX_WAITING_BYTES", 0)
    relay, opened = Relay(pb.ShardWelcome(period_ms=100)), pb.StreamOpened(hello=pb.Hello(name="n"))
    first, second = (asyncio.create_task(relay.hold(None, opened)) for _ in range(2))
    await asyncio.sleep(0)
    assert relay.count_agents() == 1
    with pytest.raises(EndStreamError, match="not keeping up"):
        await second
    first.cancel()


def health_of(shard):
    with grpc.insecure_channel(shard.address) as channel:
        answer = HealthStub(channel).Check(HealthCheckRequest(), timeout=30)
    return answer.ServingStatus.Name(answer.status)


def test_a_shard_is_healthy_only_while_it_has_a_leader(folder):
    with Controller(folder / "c") as controller, Shard(folder / "pod0", controller) as shard:
        assert health_of(shard) == "SERVING"
        controller.kill()
        settles(lambda: health_of(shard), "NOT_SERVING")


@pytest.mark.parametrize(("token", "code"), [("f" * 64, "UNAUTHENTICATED"), (None, "PERMISSION_DENIED")])
def test_the_leader_decides_whom_a_shard_admits(site, token, code):
    with agent(site[2], "stranger", "viewer", token=token) as stream, pytest.raises(grpc.RpcError) as caught:
        next(stream.replies)
    assert caught.value.code().name == code


def test_a_command_that_dials_a_shard_is_told_what_it_is(site):
    controller, _, shard, _ = site
    refused = operate("status", "--controller", shard.address, "--state-dir", controller.folder)
    assert "refused: it is a shard, which takes only agents" in refused.stderr


def test_a_plan_reaches_an_agent_behind_a_shard(site):
    qps = colliding()
    with agent(site[2], "planned", nic_addresses=[end for qp in qps for end in qp.key[:2]]) as stream:
        assert next(stream.replies).welcome.is_from_shard

        def is_planned():
            stream.send(offer=offer_to_message(offer(qps)))
            stream.report(next(stream.sequences), summaries(qps))
            time.sleep(0.2)
            return "moves 1 QP" in site[0].log

        eventually(is_planned)
        plan = next(plan_from_message(reply.plan) for reply in stream.replies if reply.HasField("plan"))
    assert len(follow(plan, qps)) == 1


def test_an_agent_obeys_a_freeze_through_its_shard_and_falls_back_when_that_dies(site, folder):
    controller, client, _, second = site
    state = ("--state-dir", controller.folder)
    issued = operate("credentials", "issue", "pod2", "--role", "shard", "--out", folder, *state)
    assert "hopsteer shard" in issued.stdout

    def shards():
        return {shard.name: (shard.connected, shard.agents) for shard in client.status().shards}

    with Shard(folder / "s", controller, "--credentials", folder / "pod2") as doomed:
        flags = ("--controller", f"{doomed.address},{second.address}", *controller.agent_flags[2:])
        with Agent(folder / "gpu1", *flags) as real:
            settles(lambda: shards()["pod2"], (True, 1))
            assert controller.operate("freeze", "--host", "gpu1", "--job", "j7", "--wait", 30).returncode == 0
            eventually(lambda: '"j7"' in real.operate("agent", "status", "--json").stdout)
            doomed.kill()
            settles(lambda: (shards()["pod2"], shards()["pod1"]), ((False, 0), (True, 1)))
            assert "2 of 3 connected, for 1 agent; gone: pod2" in controller.operate("status").stdout


def test_a_shard_that_asks_for_no_certificates_is_blamed_for_its_agents_refusal(folder):
    state = ("--state-dir", folder / "c")
    made = json.loads(operate("credentials", "tls", "c.example", "--json", *state).stdout)
    settings = "\n".join(f'{key} = "{made[key]}"' for key in ("tls_cert", "tls_key", "tls_client_ca"))
    with Controller(folder / "c", settings=settings) as controller:
        operate("credentials", "issue", "pod0", "--role", "shard", "--out", folder, *state)
        with (
            Shard(folder / "s", controller, "--credentials", folder / "pod0") as shard,
            agent(shard) as stream,
            pytest.raises(grpc.RpcError, match="give the shard tls_client_ca"),
        ):
            next(stream.replies)


def test_a_shard_with_the_wrong_token_says_so_and_turns_agents_away(site, folder):
    controller = site[0]
    flags = ("--name", "pod9", "--token-file", controller.folder / "agent.token")
    with (
        Shard(folder, controller, *flags, ready_text="needs the shard token") as shard,
        agent(shard) as stream,
        pytest.raises(grpc.RpcError, match="has no controller"),
    ):
        next(stream.replies)
