"""Agents that misbehave, against one real controller. Each test has names and switches of its own."""

import math
import threading
import time
from contextlib import ExitStack
from itertools import count

import grpc
import pytest

from hopsteer_controller.access.issuing import account_name
from hopsteer_controller.history._census import LinkNumbers
from hopsteer_controller.history.listing import checked_census
from hopsteer_proto.columns import to_columns
from hopsteer_proto.transport import bearer
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from tests.support import needs
from tests.support.agent_stream import agent
from tests.support.daemons import Controller, eventually, operate, settles

HOUR_NS = 3600 * SECOND_NS


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    flags = ("--topology", needs.PROJECT / "examples/topology.json", "--no-plan")
    folder = tmp_path_factory.mktemp("controller")
    with Controller(folder, *flags, settings="access.agent_time_share = 0.05") as running:
        yield running


@pytest.fixture(scope="module")
def client(controller):
    with controller.client("viewer") as connected:
        yield connected


def credentials(controller, *arguments):
    result = operate("credentials", *arguments, "--state-dir", controller.folder)
    assert result.returncode == 0, result.stderr


def issue(controller, name, *flags, role="agent"):
    credentials(controller, "issue", name, "--role", role, "--out", controller.folder / "out", *flags)
    return (controller.folder / "out" / name / "token").read_text().strip()


def row(src, dst, switch, port=1, *, lost=0, end_ns=SECOND_NS, span_ns=SECOND_NS // 20):
    """Rows with one `switch` share their last hop, and `port` sets their first apart."""
    hops = (HopSummary(switch, 1, port, 0, 0), HopSummary(switch + 1, 1, 1, 0, 0))
    counts = dict.fromkeys(("packets", "requests", "samples"), 900) | {"psn_advance": 900 + lost}
    times = {"first_ns": end_ns - span_ns, "last_ns": end_ns}
    qp = QpKey(src, dst, port)
    return QpSummary(qp, 50_000, hops=hops, request_bytes=900_000, lost=lost, gaps=lost, **counts, **times)


def ending(stream):
    with pytest.raises(grpc.RpcError) as caught:
        list(stream.replies)
    return f"{caught.value.code().name}: {caught.value.details()}"


def status(client, name):
    return next(status for status in client.agents() if status.name == name)


def seen(client):
    return {status.link for status in client.links() if not status.is_unseen}


def test_a_credential_is_good_for_one_name_and_shuts_the_shared_token_out_of_it(controller, client):
    with agent(controller, "a1") as shared:
        next(shared.replies)
        assert status(client, "a1").shared_token
        token = issue(controller, "a1")
        assert ending(shared).startswith("PERMISSION_DENIED: a1 has been issued its own credential")
    with agent(controller, "a2", token=token) as impostor, agent(controller, "A1") as shared:
        assert ending(impostor) == "PERMISSION_DENIED: this credential is for a1, but the agent is called a2"
        assert "its own credential" in ending(shared)
    with agent(controller, "a1", token=token) as own:
        next(own.replies)
        assert not status(client, "a1").shared_token
    for token in (controller.token("viewer"), issue(controller, "a3", role="operator")):
        with agent(controller, "a3", token=token) as stream:
            assert ending(stream) == "PERMISSION_DENIED: this call needs the agent token"


def test_revocation_ends_a_silent_stream_and_is_audited(controller, client):
    token = issue(controller, "b1")
    hello = {"nic_addresses": ["10.2.0.1"], "feedback_endpoint": "10.2.0.1:7472"}
    with agent(controller, "b1", token=token, **hello) as stream, agent(controller, "b2") as other:
        assert stream.ask() == {}
        assert other.ask("10.2.0.1") == {"10.2.0.1": "10.2.0.1:7472"}
        credentials(controller, "revoke", "b1")
        assert ending(stream) == "PERMISSION_DENIED: the credential of b1 was revoked or replaced"
        assert other.ask("10.2.0.1") == {}
    eventually(lambda: not status(client, "b1").connected)
    with agent(controller, "b1", token=token) as again, agent(controller, "b1") as shared:
        assert (ending(again)[:15], ending(shared)[:17]) == ("UNAUTHENTICATED", "PERMISSION_DENIED")
    credentials(controller, "revoke", "b1", "--forget")
    with agent(controller, "b1") as shared:
        assert next(shared.replies).HasField("welcome")
    with controller.client() as operator:
        records = eventually(lambda: len(found := list(operator.audit(subject="b1"))) == 3 and found)
    assert [record.action for record in records] == ["revoke_credential"] * 2 + ["issue_credential"]
    assert {record.actor for record in records} == {account_name()}


def test_the_audit_log_names_the_person_whose_folder_was_used(controller, client):
    issue(controller, "carol", role="operator")
    operate("isolate", "gpu1", "--reason", "a test", "--credentials", controller.folder / "out/carol")
    controller.operate("release", "gpu1")
    with controller.client() as operator:
        actors = [record.actor for record in operator.audit(subject="gpu1")]
    assert actors == ["operator.token", "carol"]


def test_an_agent_speaks_only_for_its_own_nics(controller, client):
    own, victims, elsewhere = "10.3.0.1", "10.3.0.2", "10.3.0.3"
    listed = [own, victims, "10.0.2.1"]
    tokens = {name: issue(controller, name) for name in ("d1", "d2")}
    with agent(
        controller, "d2", token=tokens["d2"], nic_addresses=[victims], feedback_endpoint="10.3.0.2:1"
    ) as d2:
        d2.ask()
        with agent(
            controller, "d1", token=tokens["d1"], nic_addresses=listed, feedback_endpoint="10.3.0.1:1"
        ) as d1:
            assert d1.ask(*listed) == {own: "10.3.0.1:1", victims: "10.3.0.2:1"}
            ends = [
                (victims, own),
                (own, victims),
                (elsewhere, victims),
                (victims, elsewhere),
                (victims, "10.0.2.1"),
            ]
            d1.report(1, [row(*pair, 300, port) for port, pair in enumerate(ends, start=1)])
            qps = [pb.QueuePair(src=src, dst=elsewhere) for src in (own, victims)]
            d1.send(move_news=pb.MoveNews(moves=[pb.Move(queue_pair=qp, stage="STAGE_SEEN") for qp in qps]))
            d1.send(offer=pb.Offer(queue_pairs=[pb.OfferedQueuePair(queue_pair=qps[1])]))
            d1.send(census=pb.Census(queue_pairs=[pb.CountedQueuePair(queue_pair=qp) for qp in qps]))
            d1.ask()
    assert status(client, "d1").reports == {"refused_addresses": 2, "ingested": 1, "foreign_rows": 6}
    assert [move.qp.src for move in client.moves(host="d1")] == [own]
    assert eventually(lambda: {link.egress_port for link in seen(client) if link.switch_id == 300}) == {1, 2}


def test_a_census_keeps_the_agents_own_qps_and_nics():
    message = pb.Census(
        queue_pairs=[{"queue_pair": {"src": src, "dst": "::9"}, "job": "café"} for src in ("::1", "::2")],
        nics=[{"address": "::2"}, {"address": "::1", "packets_per_s": 0}],
    )
    census, foreign = checked_census(message, lambda address: address == "::1", LinkNumbers(10))
    assert [(item.src, item.job) for item in census.queue_pairs] == [("::1", "café")]
    assert ([(nic.address, nic.packets_per_s) for nic in census.nics], foreign) == ([("::1", 0)], 2)


def malformed_messages():
    def report(**changes):
        columns = to_columns([row("10.4.0.1", "10.4.0.2", 400, lost=500)])
        for name, values in changes.items():
            getattr(columns, name)[:] = values
        return {"report": pb.Report(sequence=next(sequences), summaries=columns)}

    def census(times=1, **fields):
        item = {"queue_pair": {"src": "10.4.0.1", "dst": "10.4.0.2"}} | fields
        return {"census": pb.Census(queue_pairs=[item] * times)}

    def move(**fields):
        return {"move_news": pb.MoveNews(moves=[pb.Move(stage="STAGE_SEEN", **fields)])}

    sequences = count(1)
    yield from (report(packets=[1, 2]), report(hop_switch_id=[400]), report(src=[7]), report(src=[0] * 2049))
    yield from (report(packets=[-1]), report(packets=[2**63 - 1]), report(addresses=["x", "y"]))
    yield from (report(lost=[1 << 40]), report(requests=[1 << 40]), report(peer_qp=[1 << 40]))
    yield from (report(span_ns=[-1]), report(ended_ms_ago=[2**32 - 1]))
    for figure in (math.nan, math.inf, -math.inf):
        yield from (
            census(rate_bps=figure),
            {"census": pb.Census(nics=[{"address": "::1", "packets_per_s": figure}])},
        )
        yield move(evidence={"signal": "loss", "contention": figure})
        yield move(after={"signal": "loss", "loss_ratio": figure})
    yield from (census(2049), census(job="x" * 257), census(job="\x1b[2J"), census(unsteerable="two\nlines"))
    yield from (census(path=[{}] * 65), census(path=[{"toward": "\x07"}]), census(seen_ago_ns=2**64 - 1))
    yield from (census(udp_sport=65_536), census(queue_pair={"src": "FD00::1", "dst": "fd00::2"}))
    yield move(reason="x" * 2000)


def test_bad_messages_are_counted_while_another_agent_is_ingested(controller, client):
    messages, lossy = list(malformed_messages()), [row("10.4.0.1", "10.4.0.2", 400, lost=500)]
    with agent(controller, "e-bad") as bad, agent(controller, "e-good") as good:
        for message in messages:
            bad.send(**message)
            good.report(next(good.sequences), [row("10.4.1.1", "10.4.1.2", 410)])
        last = sum("report" in message for message in messages)
        bad.report(last, lossy)
        bad.report(last + 1, lossy, age_ms=10_001)
        bad.report(last + 2, lossy, age_ms=2**64 - 1)
        bad.ask()
        bad.send(peer_query=pb.PeerQuery(nic_addresses=["x" * (5 << 20)]))
        ending(bad)
        with grpc.insecure_channel(controller.address) as channel:
            connect = channel.stream_stream("/hopsteer.v1.AgentService/Connect")
            hello = pb.AgentMessage(hello=pb.Hello(name="e-garbled", mode="shadow")).SerializeToString()
            for garbled in ([b"\xff" * 9], [hello, b"\xff" * 9]):
                with pytest.raises(grpc.RpcError) as caught:
                    list(connect(iter(garbled), metadata=bearer(controller.token("agent")), timeout=20))
                assert caught.value.code().name == "INVALID_ARGUMENT"
        good.report(next(good.sequences))
        good.ask()
    assert status(client, "e-bad").reports == {"malformed": len(messages), "repeated": 1, "stale": 2}
    assert status(client, "e-good").reports == {"ingested": len(messages) + 1}
    eventually(lambda: Link(410, 1) in seen(client))
    assert (Link(400, 1) in seen(client), client.moves(host="e-bad")) == (False, [])


def test_a_flooding_agent_is_slowed_and_the_others_are_not(controller, client):
    columns, done = to_columns([row("10.5.0.1", "10.5.0.2", 500)] * 2048), threading.Event()

    def flood():
        yield pb.AgentMessage(hello=pb.Hello(name="f-loud", mode="shadow"))
        for sequence in count(1):
            if done.is_set():
                return
            yield pb.AgentMessage(report=pb.Report(sequence=sequence, summaries=columns))

    with agent(controller, "f-quiet") as quiet, grpc.insecure_channel(controller.address) as channel:
        connect = channel.stream_stream(
            "/hopsteer.v1.AgentService/Connect", pb.AgentMessage.SerializeToString
        )
        call = connect(flood(), metadata=bearer(controller.token("agent")))
        try:
            next(call)
            eventually(lambda: status(client, "f-loud").reports.get("throttled"))

            def flooded_during_a_chat():
                before = status(client, "f-loud").reports["ingested"]
                for _ in range(20):
                    quiet.report(next(quiet.sequences), [row("10.5.1.1", "10.5.1.2", 510)])
                    quiet.ask()
                return status(client, "f-loud").reports["ingested"] - before

            # Taking turns alone would let in a flood of 2,048 rows for each of the quiet agent's messages.
            # So may a chat that a busy machine draws out, but not every time.
            eventually(lambda: flooded_during_a_chat() < 20 or time.sleep(1))
        finally:
            done.set()
            call.cancel()
    assert status(client, "f-quiet").reports == {"ingested": next(quiet.sequences) - 1}


def test_one_name_cannot_hoard_streams(controller):
    with ExitStack() as stack:
        streams = []
        for _ in range(5):
            streams.append(stack.enter_context(agent(controller, "g1")))
            streams[-1].ask()
        assert ending(streams[0]).startswith("ABORTED")
        assert streams[1].ask() == {}


def test_hosts_clocks_change_no_verdict(controller, client):
    """Four fabrics have the same fault, seen by two hosts each. Only their hosts' clocks differ."""
    tenth_ns = SECOND_NS // 10
    # For each host, its clock's offset and the span that the clock gives to a row.
    clocks = {
        600: [(0, tenth_ns), (0, tenth_ns)],
        610: [(7 * HOUR_NS, tenth_ns), (-11 * HOUR_NS, tenth_ns)],
        620: [(5 * HOUR_NS, 5 * HOUR_NS), (0, tenth_ns)],  # set forward amid the traffic
        630: [(-HOUR_NS, -HOUR_NS), (10**6 * HOUR_NS, 10**6 * HOUR_NS)],  # set back; set to another century
    }
    started_ns = time.time_ns()
    for switch, hosts in clocks.items():
        for number, (offset_ns, span_ns) in enumerate(hosts):
            now_ns, subnet = time.time_ns() + offset_ns, f"10.6.{switch - 600}"
            ends = f"{subnet}.{number + 1}", f"{subnet}.9"
            rows = [
                row(*ends, switch, 11 + number, lost=0 if number else 100, end_ns=now_ns, span_ns=span_ns)
            ]
            with agent(controller, f"h{switch}-{number}") as stream:
                stream.send(report=pb.Report(sequence=1, summaries=to_columns(rows, sealed_ns=now_ns)))
                stream.ask()

    def findings():
        return [f for f in client.findings() if any(link.switch_id in clocks for link in f.links)]

    def verdicts():
        return sorted(([link[:2] for link in f.links], f.cause, f.lost, f.active) for f in findings())

    def healths():
        found = {status.link[:2]: status.health for status in client.links()}
        return {(found.get((switch, 11)), found.get((switch, 12))) for switch in clocks}

    # A period may close between two hosts' reports, and then the first verdict names the whole path.
    settles(verdicts, [([(switch, 11)], "silent_loss", 100, True) for switch in clocks])
    settles(healths, {("degraded", "healthy")})
    assert all(
        started_ns - 60 * SECOND_NS < f.first_ns <= f.last_ns < started_ns + HOUR_NS / 2 for f in findings()
    )
    assert (
        status(client, "h620-0").reports
        == status(client, "h630-1").reports
        == {"ingested": 1, "untimed_rows": 1}
    )
