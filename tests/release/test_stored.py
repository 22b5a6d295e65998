"""What release 0.1.0 stored still opens. Never edit the samples, whose secrets guard nothing.

tests/controller/test_keeper.py does the same for `rules.json` and for the automation's tables.
"""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.scope_file import load_scope
from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.steering.scope import Scope
from hopsteer_controller.outputs.influx.schema import MEASUREMENTS
from hopsteer_controller.rest.app import build_app
from hopsteer_proto.plans import Orders
from hopsteer_runtime.connection_file import read_directions
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.settings import load_settings
from hopsteer_sim.scenario.scenario import load_scenario
from hopsteer_topology import parse_topology
from tests.support.cluster import cluster
from tests.support.daemons import operate
from tests.support.influxdb import InfluxDb, needs_influxdb
from tests.support.sims import MB, flows, leaf_spine

SAMPLES = Path(__file__).parent / "0.1.0"
# Just after the database's last write, since history is dropped by age.
THEN_NS = 1_798_565_740 * 10**9


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    """Asks a controller that has started on the sample's state folder, with a token from the samples."""
    folder = shutil.copytree(SAMPLES / "state", tmp_path_factory.mktemp("released") / "state")
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("time.time_ns", lambda: THEN_NS)
            keys = {"fabric": leaf_spine(2, 3, 2), "workload": flows(folder, (0, 2, MB, 0))}
            fleet = stack.enter_context(cluster(folder, **keys))
        http = httpx.AsyncClient(transport=httpx.ASGITransport(build_app(fleet.state)))

        def get(path, token_file="issued/alice/token"):
            headers = {"Authorization": f"Bearer {read_secrets(SAMPLES / token_file)[0]}"}
            return fleet.finish(http.get(f"http://127.0.0.1/api/v1/{path}", headers=headers)).json()

        yield get


def picked(rows, *keys):
    return sorted(tuple(row[key] for key in keys) for row in rows)


def test_the_databases_isolations_rules_and_audit_log(get):
    assert picked(get("isolations")["isolations"], "subject", "actor", "reason") == [
        ("host3", "alice", 'fan noise, "row 3"'),
        ("leaf0 -> spine0", "alice", "bad optic"),
    ]
    assert picked(get("rules")["rules"], "kind", "host", "job", "reason") == [
        ("freeze", "gpu*", "vision", "recâbling")
    ]
    audited = picked(get("audit")["records"], "actor", "action", "subject")
    assert {("alice", "isolate", "host3"), ("root", "revoke_credential", "bob")} < set(audited)
    assert len(audited) == 7


def test_the_databases_history(get):
    incidents = get("incidents")["incidents"]
    assert picked((each["finding"] for each in incidents), "cause", "lost") == [
        ("overload", 0),
        ("silent_loss", 137),
    ]
    assert [move["reason"] for move in get("moves")["moves"]].count("cured") == 2
    assert picked(get("schedulers")["schedulers"], "name") == [("slurm",)]
    job = get("why?subject=4711")
    assert (job["verdict"], job["coverage"]["hosts"], job["rates"][3]["rate_bps"]) == ("fault", 4, 204e9)
    assert get("topology")["cables_seen"] == 10


def test_shared_issued_and_revoked_tokens(get):
    assert get("caller", "state/operator.token")["role"] == "operator"
    assert get("caller", "issued/alice/token")["name"] == "alice"
    assert get("caller", "issued/bob/token")["code"] == "unauthenticated"
    assert get("caller", "issued/gpu1/token")["code"] == "permission_denied"
    assert (
        read_secrets(SAMPLES / "state/feedback.key") == (SAMPLES / "state/feedback.key").read_text().split()
    )


def test_an_issued_folder():
    folder = SAMPLES / "issued/gpu1"
    directions, settings = (
        read_directions(folder),
        load_settings(AgentSettings, folder / "connection.toml", {}),
    )
    assert (directions.name, directions.address) == ("gpu1", "127.0.0.1:7471")
    assert directions.token_file == settings.controller.token_file == folder / "token"


def test_an_agents_state(tmp_path):
    folder = shutil.copytree(SAMPLES / "agent", tmp_path / "agent")
    scope, directory = Scope("active"), Directory([], own_port=1)
    load_scope(scope, folder / "scope.json", has_controller=True)
    assert (scope.local_freezes, scope.orders) == (("debug-*",), Orders(("vision",), ("4711",)))
    directory.load_cache(folder / "directory.json")
    assert (directory.keys, directory.find("10.0.0.2")) == (
        ["a-feedback-key-of-the-sample"],
        ("fd00::2", 7472),
    )
    moves = json.loads(operate("moves", "--local", "--state-dir", folder, "--json").stdout)["moves"]
    assert ("shadow", 51196, 50104) in [(move["stage"], move["from_port"], move["to_port"]) for move in moves]


def test_topology_files():
    cabled, hierarchy = (parse_topology((SAMPLES / f"topology-{n}.json").read_text()) for n in (1, 2))
    assert cabled.link_ends(cabled.link_at(1, 3)) == ("leaf0", "spine0")
    assert cabled.device_name(cabled.nic_at("fd00::1:4")) == "host3"
    assert (list(hierarchy.hosts), hierarchy.is_cabled) == (["n1", "n2", "n3", "n4"], False)


def test_a_scenario():
    scenario = load_scenario(str(SAMPLES / "scenario.toml"), {})
    assert (len(scenario.build_fabric().hosts), scenario.duration_ms) == (128, 5000)
    assert (scenario.faults[0].rate, scenario.faults[0].at_ms) == (0.001, 2000)


@needs_influxdb
def test_new_points_join_the_series_of_old_ones(tmp_path):
    """InfluxDB refuses a field whose type has changed, and another set of tags would start new series."""
    with InfluxDb(tmp_path) as influxdb:
        influxdb.write((SAMPLES / "points.lp").read_bytes())
        tags_before = influxdb.series("SHOW TAG KEYS")
        written = [table for table in MEASUREMENTS if table.name in {each["name"] for each in tags_before}]
        assert len(written) == len(tags_before) > 10
        for table in written:
            values = dict.fromkeys([*table.floats, *table.integers], 1)
            influxdb.write(table.line(values | dict.fromkeys([*table.tags, *table.texts], "a"), THEN_NS))
        assert influxdb.series("SHOW TAG KEYS") == tags_before
