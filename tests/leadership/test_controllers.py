"""Real controllers on a real etcd: roles, credentials, retried calls, and the move from SQLite."""

import json
from contextlib import ExitStack

import grpc
import pytest

from hopsteer_controller.store.etcd import EtcdStore
from hopsteer_controller.store.interface import StoreError
from hopsteer_proto.client import Client, ControllerError
from hopsteer_proto.contract import RPCS
from hopsteer_proto.records import Rule, RuleKind
from hopsteer_proto.transport import CALL_HEADER, RETRY_HEADER, bearer
from tests.support import needs
from tests.support.daemons import Agent, Controller, Shard, eventually, free_port, operate
from tests.support.etcd import HaController, leader_of, needs_etcd
from tests.support.forked import Forked

pytestmark = needs_etcd


@pytest.fixture
def start(tmp_path, etcd, prefix):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(
            HaController(tmp_path / name, etcd.addresses, lease_s=15, etcd=f'prefix = "{prefix}"')
        )


def hand_over(old, new):
    old.process.terminate()
    assert old.process.wait(30) == 0
    leader_of([new])


def send(controller, name, *, is_retry, **fields):
    rpc, headers = RPCS[name], [(CALL_HEADER, "1"), *[(RETRY_HEADER, "1")] * is_retry]
    with grpc.insecure_channel(controller.address) as channel:
        method = channel.unary_unary(rpc.path, rpc.request.SerializeToString, rpc.response.FromString)
        return method(rpc.request(**fields), 30, (*bearer(controller.token("operator")), *headers))


def test_a_standby_says_who_leads_and_takes_over_with_the_same_callers(start, tmp_path):
    first = leader_of([start("a")])
    second = start("b")
    with first.client() as client:
        assert eventually(lambda: client.status().leadership.standbys) == ("b",)
        client.change_rules(add=[Rule(kind=RuleKind.FREEZE, host="n1", job="*")])
    assert "standing by: b" in first.operate("status").stdout
    assert "refused: it is a standby; a leads" in second.operate("status").stderr
    with second.http() as standby, first.http() as leader, second.http(None) as stranger:
        assert standby.get("/healthz").json() == {"status": "standby", "leader": "a", "problem": None}
        assert [standby.get(path).status_code for path in ("/readyz", "/api/v1/isolations")] == [503, 503]
        assert "\nhopsteer_leader 0" in standby.get("/metrics").text
        assert "\nhopsteer_leader 1" in leader.get("/metrics").text
        assert stranger.get("/metrics").status_code == 401
    assert (first.folder / "feedback.key").read_text() == (second.folder / "feedback.key").read_text()

    both = f"{first.address},{second.address}"
    issue = ("credentials", "issue", "--role", "viewer", "--out", tmp_path / "out", "--controller", both)
    assert operate(*issue, "kept", "dropped", "--state-dir", second.folder).returncode == 0
    eventually(lambda: operate("status", "--credentials", tmp_path / "out/dropped").returncode == 0)
    assert operate("credentials", "revoke", "dropped", "--state-dir", first.folder).returncode == 0

    calls = [
        ("Isolate", {"subject": "n7", "reason": "fan", "force": True}),
        ("Release", {"subject": "n7"}),
        ("ChangeRules", {"remove": [{"kind": "RULE_KIND_FREEZE", "host": "n1", "job": "*"}]}),
    ]
    answers = [send(first, name, is_retry=False, **fields) for name, fields in calls]
    hand_over(first, second)
    assert [send(second, name, is_retry=True, **fields) for name, fields in calls] == answers
    with Client([first.address, second.address], token=first.token("operator")) as client:
        actions = [record.action for record in client.audit() if "credential" not in record.action]
        assert (actions, client.isolations()) == (["remove_rule", "release", "isolate", "add_rule"], [])
        assert next(client.watch()).sequence
    status = operate("status", "--json", "--credentials", tmp_path / "out/kept")
    assert json.loads(status.stdout)["leadership"]["leader"] == "b"
    assert "token" in operate("status", "--credentials", tmp_path / "out/dropped").stderr


def test_a_state_moves_whole_and_once_and_overwrites_nothing(start, tmp_path, etcd, prefix, monkeypatch):
    def move(name):
        (tmp_path / "move.toml").write_text(f'[etcd]\nendpoints = "{etcd.addresses[0]}"\nprefix = "{prefix}"')
        return operate("move-state", "--config", tmp_path / "move.toml", "--state-dir", tmp_path / name)

    async def cut_short(*_):
        raise StoreError("cut short")

    def kept_by(client):
        return client.isolations(), client.rules().rules, list(client.audit())

    for name in ("other", "a"):
        with Controller(tmp_path / name) as old, old.client() as client:
            client.isolate(f"node-of-{name}", reason="é", force=True)
            client.change_rules(add=[Rule(kind=RuleKind.FREEZE, host="*", job="7")])
            before, token = kept_by(client), old.token("operator")
            assert "another process is using" in move(name).stderr
    unmoved = ("--state-dir", tmp_path / "a", "--grpc", "127.0.0.1:0", "--http", "off")
    (tmp_path / "log").touch()
    refused = Forked(["controller", *map(str, unmoved), "--etcd", etcd.addresses[0]], tmp_path / "log")
    assert refused.wait(30) != 0
    assert "run `hopsteer move-state` first" in (tmp_path / "log").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(EtcdStore, "commit", cut_short)
        assert "cut short" in move("a").stderr
    waiting = start("b")
    eventually(lambda: "`hopsteer move-state` has not finished" in waiting.log)
    assert "isolations 1" in move("a").stdout
    assert "already in etcd" in move("a").stdout
    assert "already holds another state" in move("other").stderr
    with Client(leader_of([waiting]).address, token=token) as client:
        assert kept_by(client) == before
        client.release("node-of-a")
        assert "already in etcd" in move("a").stdout
        assert client.isolations() == []
    with Controller(tmp_path / "a") as back, back.client() as client:
        assert "last ran on etcd" in back.log
        assert client.status().leadership is None


def test_a_controller_waits_for_etcd_and_says_so(tmp_path):
    with HaController(tmp_path / "a", [f"127.0.0.1:{free_port()}"]) as lone, lone.http(None) as http:
        assert "the connection was refused" in eventually(lambda: http.get("/healthz").json()["problem"])
        with Client(lone.address, token="x" * 16) as client, pytest.raises(ControllerError) as caught:
            client.status()
        assert caught.value.is_unreachable


@needs.linux
def test_an_agent_that_also_knows_the_leader_keeps_to_its_shard(start, folder):
    leader = leader_of([start("a")])
    with Shard(folder / "pod0", leader) as shard:
        flags = ("--controller", f"{shard.address},{leader.address}", *leader.agent_flags[2:])
        with Agent(folder / "n1", "--no-capture", "--address", "127.0.0.1", *flags) as agent:
            eventually(lambda: f"controller {shard.address}: connected" in agent.log)
