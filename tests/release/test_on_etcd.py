"""What release 0.2.0 left in etcd still opens. Never edit the samples, whose secrets guard nothing.

Its leader died between committing a journal of 130 agents and carrying that out.
"""

import asyncio
import json
import shutil
from base64 import b64decode
from pathlib import Path

import pytest

from hopsteer_controller.leadership.candidacy import Candidacy
from hopsteer_controller.leadership.membership import read_membership
from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.service.catalogue import OPERATIONS
from hopsteer_controller.service.operation import Attempt
from hopsteer_controller.store.etcd_link import EtcdLink, put
from hopsteer_proto.json_form import to_json
from hopsteer_runtime.connection_file import read_directions
from hopsteer_runtime.credentials import read_secrets
from tests.support.etcd import QUICK, EtcdCluster, needs_etcd

SAMPLES = Path(__file__).parent / "0.2.0"
ROWS = [json.loads(line) for line in (SAMPLES / "etcd/keys.jsonl").read_bytes().splitlines()]
KEYS = {row["key"]: b64decode(row["base64"]) if "base64" in row else row["text"].encode() for row in ROWS}
# Just after the last write, since history and receipts are dropped by age.
THEN_NS = 1_798_572_272 * 10**9


async def take_over(link, folder):
    await link.transact([], [put(link.key(name), value) for name, value in KEYS.items()])
    office = await Candidacy(link, "b", folder).win()
    settings = ControllerSettings(state_dir=folder, plan=False)
    state = State(settings, None, tenure=office.tenure, shared_store=office.store)
    for part in state.parts:
        await part.start()
    return state


@pytest.fixture(scope="module")
def leader(tmp_path_factory):
    """A controller that has taken over from that one, and a way to ask it with an issued token."""
    folder = tmp_path_factory.mktemp("released")
    shutil.copy(SAMPLES / "etcd/etcd.json", folder)
    header = f"Bearer {read_secrets(SAMPLES / 'issued/carol/token')[0]}"

    async def connect():
        return EtcdLink(EtcdSettings(endpoints=etcd.addresses, lease_s=60), timeout_s=20)

    def ask(rpc, attempt=None):
        """A retry is answered from its receipt, so it needs no request."""
        operation = next(each for each in OPERATIONS if each.rpc == rpc)
        request = None if attempt else operation.request_kind()
        return to_json(runner.run(operation.answer(state, operation.admit(state, header), request, attempt)))

    with EtcdCluster(folder / "etcd", 1, flags=QUICK) as etcd, asyncio.Runner() as runner:
        link = runner.run(connect())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("time.time_ns", lambda: THEN_NS)
            state = runner.run(take_over(link, folder))
        yield state, ask
        for part in reversed(state.parts):
            runner.run(part.stop())
        runner.run(state.store.close())
        runner.run(link.__aexit__())


@needs_etcd
def test_records_plain_compressed_and_still_in_the_journal(leader):
    state, ask = leader
    (isolation,) = ask("ListIsolations")["isolations"]
    assert (isolation["subject"], isolation["actor"], isolation["reason"]) == ("host3", "carol", "fan noise")
    assert [(rule.host, rule.job) for rule in state.rulebook.rules()] == [("gpu*", "vision")]
    assert len(ask("ListAuditRecords")["records"]) == 6
    assert [each["finding"]["cause"] for each in ask("ListIncidents")["incidents"]] == ["silent_loss"]
    assert ask("GetAutomation")["breaker"]["reason"] == "too many at once; " * 4000
    assert set(state.rulebook.agent_names()) == {"host1", "host2", "host3", *(f"gpu{n}" for n in range(130))}


@needs_etcd
def test_the_term_and_the_shared_files(leader):
    state, _ = leader
    assert state.tenure.term > int(KEYS["term"])
    assert (state.settings.state_dir / "feedback.key").read_bytes() == KEYS["files/feedback.key"]
    assert state.gate.identify(b"Bearer " + KEYS["files/shard.token"]).role == "shard"


@needs_etcd
def test_a_retry_is_answered_from_its_receipt(leader):
    _, ask = leader
    calls = [key.split("/")[2:4] for key in KEYS if key.startswith("records/receipts/")]
    first, _, released, changed, forgot = (ask(rpc, Attempt(call_id, True)) for call_id, rpc in calls)
    assert (first["subject"], first["is_changed"]) == ("host3", True)
    assert released["isolations"][0]["reason"] == "recâbling"
    assert (changed["rules"][0]["reason"], forgot["agents"]) == ("upgrade", ["host0"])


def test_a_state_folders_membership_and_a_folder_with_two_addresses():
    membership = read_membership(SAMPLES / "etcd")
    assert (membership.etcd.endpoints, membership.etcd.lease_s) == (["127.0.0.1:14725"], 30)
    assert membership.agreed["feedback.key"].startswith("763525af")
    assert read_directions(SAMPLES / "issued/carol").address == "127.0.0.1:7471,127.0.0.1:7481"
