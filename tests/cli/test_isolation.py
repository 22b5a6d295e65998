"""Isolation on a real controller: the commands, REST and the client."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from hopsteer.commands.isolation import duration
from hopsteer_proto.census import Census, CountedQp
from hopsteer_proto.mapping import to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from tests.support.agent_stream import agent
from tests.support.cabled_fleet import address, topology
from tests.support.daemons import Controller, eventually, hopsteer, operate

ROUTE = "/api/v1/isolations"
AWKWARD = '[red]<b>"it\'s"</b>[/]\n2026-01-01 root release \x1b[2J\u202e'


@pytest.fixture(scope="module")
def running():
    with tempfile.TemporaryDirectory(prefix="hopsteer-") as name:
        (path := Path(name) / "fabric.json").write_text(topology())
        with Controller(Path(name) / "c", "--topology", path, settings="plan = false") as controller:
            yield controller


@pytest.fixture
def controller(running):
    yield running
    with running.client() as client:
        for isolation in client.isolations():
            client.release(isolation.subject)


def done(controller, *arguments):
    result = controller.operate(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def listed(controller):
    return [item["subject"] for item in json.loads(done(controller, "isolations", "--json"))["isolations"]]


def audited(controller, *flags):
    records = json.loads(done(controller, "audit", "--json", *flags))["records"]
    return [(record["actor"], record["action"]) for record in reversed(records)]


def test_rest_with_no_topology_and_no_agents_and_then_with_one_that_retires(folder):
    with Controller(folder / "c") as controller, controller.http() as http:
        first, second = {"node": "n1", "reason": "bad optic"}, {"node": "n2", "reason": AWKWARD}
        for role, status in ((None, 401), ("scheduler", 403)):
            with controller.http(role) as other:
                assert other.post(ROUTE, json=first).status_code == status
        bodies = [first, first, second, {"node": "n2"}, first | {"actor": "root"}, second | {"force": True}]
        assert [http.post(ROUTE, json=body).status_code for body in bodies] == [201, 201, 409, 400, 400, 201]
        found = http.get(ROUTE).json()["isolations"]
        assert [{key: item[key] for key in first} for item in found] == [first, second]
        assert [http.delete(f"{ROUTE}/n2").status_code for _ in range(2)] == [200, 404]
        assert [action for _, action in audited(controller)] == ["isolate", "refuse", "isolate", "release"]

        with agent(controller, "gpu7"):
            controller.wait_for("gpu7")
            typo = controller.operate("isolate", "gpu77", "--reason", "x").stderr
            assert "no agent is called gpu77; did you mean gpu7?" in typo
            assert "gpu7 is connected" in controller.operate("forget", "gpu*").stderr
        eventually(lambda: "hopsteer forget" in controller.operate("freeze", "--wait", 0).stdout)
        assert done(controller, "forget", "gpu*") == "Forgot 1 agent: gpu7\n"
        assert "0 of 0 agents" in done(controller, "freeze", "--wait", 0)
        assert audited(controller, "--subject", "gpu7") == [("operator.token", "forget_agent")]
        assert "Released n1" in done(controller, "release", "n1")


def test_a_dry_run_names_the_jobs_and_the_capacity_and_changes_nothing(controller):
    path = (Link(103, 51), Link(202, 1), Link(100, 8))
    qp = CountedQp(qp=QpKey(address(31), address(7), 1), job="4711", udp_sport=1, path=path, seen_ago_ns=0)
    before = audited(controller)
    with agent(controller, "gpu31", nic_addresses=[address(31)]) as stream:
        stream.send(census=to_message(Census(queue_pairs=(qp,)), pb.Census))
        eventually(lambda: "Jobs       4711" in done(controller, "isolate", "gpu31", "--dry-run"))
        text = done(controller, "isolate", "leaf3", "to", "spine2", "--dry-run")
        assert "4711" not in done(controller, "isolate", "spine2 -> leaf3", "--dry-run")
    for part in ("leaf3 -> spine2, that direction only", "4711", "25.0% of the capacity out of leaf3"):
        assert part in text
    assert (listed(controller), audited(controller)) == ([], before)


@pytest.mark.parametrize(("alias", "host"), [("GPU32.cluster.example", 32), ("rack3-slot3", 33)])
def test_an_agents_own_name_stands_for_its_host_in_the_topology(controller, alias, host):
    with agent(controller, alias, nic_addresses=[address(host)]) as stream:
        stream.ask()
        assert "Capacity   100 Gb/s" in done(controller, "isolate", alias, "--reason", "x")
        assert "Already isolated" in done(controller, "isolate", f"gpu{host}", "--reason", "x")
        assert listed(controller) == [f"gpu{host}"]
        assert done(controller, "release", alias) == f"Released gpu{host}.\n"


def test_a_cable_is_two_directions_and_each_can_be_released(controller):
    assert "leaf3 <-> spine2, both directions" in done(
        controller, "isolate", "103:51", "--cable", "--reason", "x"
    )
    assert "Already isolated" in done(controller, "isolate", "spine2:4", "--reason", "x")
    assert "Still isolated: spine2 -> leaf3" in done(controller, "release", "leaf3:Eth51")
    assert "was not isolated" in done(controller, "release", "leaf3:Eth51")
    assert listed(controller) == ["spine2 -> leaf3"]


def test_concurrent_requests_do_not_slip_past_the_cap(controller):
    with controller.http() as http, ThreadPoolExecutor(12) as threads:
        answers = threads.map(
            lambda n: http.post(ROUTE, json={"node": f"gpu{n}", "reason": "race"}), range(12)
        )
        assert sorted(answer.status_code for answer in answers) == [201] * 2 + [409] * 10
    assert "It needs --force: 3 hosts would be out" in done(controller, "isolate", "gpu20", "--dry-run")
    assert "by force" in done(controller, "isolate", "gpu20", "--reason", "x", "--force")
    with controller.http("viewer") as http:
        first = http.get(ROUTE, params={"page_size": 2}).json()
        rest = http.get(ROUTE, params={"page_token": first["next_page_token"]}).json()
    assert [item["node"] for item in first["isolations"] + rest["isolations"]] == listed(controller)


def test_a_reason_is_kept_as_it_is_and_shown_on_one_harmless_line(controller):
    done(controller, "isolate", "gpu33", "--reason", AWKWARD)
    assert json.loads(done(controller, "isolations", "--json"))["isolations"][0]["reason"] == AWKWARD
    for text in (done(controller, "isolations"), done(controller, "audit", "--subject", "gpu33")):
        assert r"""[red]<b>"it's"</b>[/]\n2026-01-01 root release \x1b[2J\u202e""" in text
    assert "\x1b" not in controller.log


def traffic(src, dst, lost):
    hops = ((100 + src // 10, 1 + src % 10, 50), (201, 1 + src // 10, 4), (103, 50, 1 + dst % 10))
    counts = dict.fromkeys(("packets", "requests", "samples"), 9000) | {"psn_advance": 9000 + lost}
    qp, stamps = QpKey(address(src), address(dst), 1), tuple(HopSummary(*hop, 0, 0) for hop in hops)
    return QpSummary(qp, 50_000, hops=stamps, lost=lost, gaps=lost, **counts)


@pytest.mark.parametrize("has_topology", [True, False])
def test_a_host_whose_only_link_loses_is_isolated_and_comes_back_once_repaired(folder, has_topology):
    (folder / "fabric.json").write_text(topology())
    flags = ("--no-plan", *(("--topology", folder / "fabric.json") if has_topology else ()))
    settings = '[isolation]\nautomatic = "active"\nafter_ms = 0\nclean_s = 1'
    with Controller(folder / "c", *flags, settings=settings) as controller, ExitStack() as stack:
        streams = {
            host: stack.enter_context(agent(controller, f"gpu{host}", nic_addresses=[address(host)]))
            for host in (0, 1, 30, 31)
        }

        def isolated_after(lost):
            for host, stream in streams.items():
                rows = [traffic(0, host, lost), traffic(1, host, 0)] if host >= 30 else []
                stream.report(next(stream.sequences), rows)
            return listed(controller)

        assert eventually(lambda: isolated_after(lost=90)) == ["gpu0"]
        eventually(lambda: not isolated_after(lost=0))
        assert audited(controller) == [("controller", "isolate"), ("controller", "release")]


def test_a_reason_in_any_script_is_shown_on_a_terminal_that_lacks_it(controller):
    done(controller, "isolate", "gpu35", "--reason", "Zoë")
    result = hopsteer(
        "isolations", "--state-dir", controller.folder, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert "Zo\\xeb" in result.stdout


def test_an_isolation_expires_in_the_controllers_name(controller):
    done(controller, "isolate", "gpu34", "--reason", "x")
    done(controller, "isolate", "gpu34", "--reason", "x", "--for", "1s")
    eventually(lambda: not listed(controller))
    assert audited(controller, "--subject", "gpu34", "--since", "1h") == [
        ("operator.token", "isolate"),
        ("operator.token", "amend"),
        ("controller", "expire"),
    ]
    for since, count in (("9999w", 3), ("yesterday 03:10", 3), ("2200-01-01", 0)):
        assert len(audited(controller, "--subject", "gpu34", "--since", since)) == count
    with controller.client() as client:
        assert list(client.audit(page_size=2)) == list(client.audit())
        assert [record.subject for record in client.audit(actor="controller", page_size=1)] == ["gpu34"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["isolate", "gpu-17", "--reason", "x", "--force"], "did you mean gpu17?"),
        (["isolate", "spine2", "--reason", "x"], "spine2 is a switch"),
        (["isolate", "gpu1", "--reason", "x", "--cable"], "gpu1 is a node"),
        (["isolate", "gpu1", "--reason", "x" * 1001], "the limit is 1,000"),
        (["isolate", "gpu1", "--reason", "x", "--for", "99w"], "366 days"),
        (["release", "gpu177"], "did you mean gpu17?"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_refused_in_one_line(controller, arguments, complaint):
    result = controller.operate(*arguments)
    assert (result.returncode, result.stderr.count("\n"), listed(controller)) == (2, 1, [])
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["gpu1"], "give a --reason"),
        (["leaf3", "-", "--reason", "x"], "put the link in quotes"),
        (["gpu1", "--reason", "x", "--for", "2"], "not a length of time"),
        (["gpu1", "--reason", "x", "--for", "2 months"], "not a length of time"),
    ],
    ids=range(4),
)
def test_bad_usage_is_named(folder, arguments, complaint):
    result = operate("isolate", *arguments, "--state-dir", folder)
    assert (result.returncode, complaint in result.stderr) == (2, True)


def test_lengths_of_time():
    assert list(map(duration, ("90s", "1h30m", "1.5 Hours", "2 days", "1w"))) == [
        90,
        5400,
        5400,
        172_800,
        604_800,
    ]
