"""Every route and RPC of a real controller, with no token, a wrong one and each role's."""

import re
from contextlib import closing

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from hopsteer_controller.rest.app import build_app
from hopsteer_proto.client import Client, ControllerError
from hopsteer_proto.contract import RPCS
from hopsteer_proto.records import Rule, RuleKind
from hopsteer_proto.transport import bearer
from tests.support import needs
from tests.support.daemons import Controller, operate
from tests.support.openapi import check_answer

ROLES = ("agent", "collector", "shard", "viewer", "scheduler", "operator")
READERS = {"viewer", "scheduler", "operator"}
SCHEDULERS = {"scheduler", "operator"}
OPERATOR = {"operator"}
TABLE = [
    ("Connect", None, {"agent"}),
    ("Collect", None, {"collector"}),
    ("Relay", None, {"shard"}),
    ("ListLinks", "GET /api/v1/links", READERS),
    ("ListNodes", "GET /api/v1/nodes", READERS),
    ("GetNode", "GET /api/v1/nodes/{node}", READERS),
    ("GetPathQuality", "GET /api/v1/paths", READERS),
    ("ListDrops", "GET /api/v1/drops", READERS),
    ("ListFindings", "GET /api/v1/findings", READERS),
    ("ListAgents", "GET /api/v1/agents", READERS),
    ("ListMoves", "GET /api/v1/moves", READERS),
    ("Explain", "GET /api/v1/why", READERS),
    ("GetStatus", "GET /api/v1/status", READERS),
    ("ListIncidents", "GET /api/v1/incidents", READERS),
    ("GetIncident", "GET /api/v1/incidents/{id}", READERS),
    ("GetGauges", "GET /api/v1/gauges", READERS),
    ("ListJobs", "GET /api/v1/jobs", READERS),
    ("ListLoads", "GET /api/v1/loads", READERS),
    ("GetSeries", "GET /api/v1/series", READERS),
    ("GetMap", "GET /api/v1/map", READERS),
    ("Search", "GET /api/v1/search", READERS),
    ("GetCaller", "GET /api/v1/caller", READERS),
    ("Watch", "GET /api/v1/watch", READERS),
    ("ListRules", "GET /api/v1/rules", READERS),
    ("ListIsolations", "GET /api/v1/isolations", READERS),
    ("PreviewIsolation", "GET /api/v1/isolation-preview", READERS),
    ("GetAutomation", "GET /api/v1/automation", READERS),
    ("ListAuditRecords", "GET /api/v1/audit", {"viewer", "operator"}),
    ("GetTopology", "GET /api/v1/topology", READERS),
    ("ListSchedulers", "GET /api/v1/schedulers", READERS),
    ("ReportScheduler", "PUT /api/v1/schedulers/{name}", SCHEDULERS),
    ("ForgetScheduler", "DELETE /api/v1/schedulers/{name}", OPERATOR),
    ("Place", "POST /api/v1/placements", SCHEDULERS),
    ("CancelPlacement", "DELETE /api/v1/placements/{job}", SCHEDULERS),
    ("ChangeRules", "PATCH /api/v1/rules", OPERATOR),
    ("ForgetAgents", "POST /api/v1/agents/forget", OPERATOR),
    ("Isolate", "POST /api/v1/isolations", OPERATOR),
    ("Release", "DELETE /api/v1/isolations/{subject}", OPERATOR),
    ("ResetBreaker", "POST /api/v1/automation/reset-breaker", OPERATOR),
]
ROUTES = {route: roles for _, route, roles in TABLE if route} | {"GET /metrics": READERS}
OPEN_ROUTES = {
    f"{verb} /{path}" for verb in ("GET", "HEAD") for path in ("healthz", "readyz", "openapi.json")
}
OPEN_ROUTES |= {"GET /", "HEAD /", "GET /page/{name}", "HEAD /page/{name}"}
OPEN_SERVICES = {"grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    topology = needs.PROJECT / "examples/topology.json"
    with Controller(tmp_path_factory.mktemp("roles"), "--topology", topology, "--no-plan") as running:
        yield running


@pytest.fixture(scope="module")
def http(controller):
    with controller.http(None) as client:
        yield client


@pytest.fixture(scope="module")
def channel(controller):
    with grpc.insecure_channel(controller.address) as opened:
        yield opened


@pytest.fixture(scope="module")
def tokens(controller):
    return {"none": None, "wrong": "f" * 64} | {role: controller.token(role) for role in ROLES}


def expected(roles, unknown, wrong_role):
    return {"none": unknown, "wrong": unknown} | {r: "admitted" if r in roles else wrong_role for r in ROLES}


def test_the_table_has_every_route_and_rpc(channel):
    served = {f"{method} {route.path_format}" for route in build_app(None).routes for method in route.methods}
    assert served == ROUTES.keys() | OPEN_ROUTES
    assert sorted(RPCS) == sorted(rpc for rpc, _, _ in TABLE)
    services = set(ProtoReflectionDescriptorDatabase(channel).get_services())
    assert services == {rpc.service for rpc in RPCS.values()} | OPEN_SERVICES


def test_the_manual_has_every_route_and_rpc_with_its_roles():
    manual = (needs.PROJECT / "docs/api.md").read_text()
    rows = re.findall(r"^\| `([A-Z]+) (/\S+)` \| `(\w+)` \| ([\w, ]+) \|", manual, re.MULTILINE)
    assert {
        rpc: (f"{method} /api/v1{path}", READERS if roles == "readers" else set(roles.split(", ")))
        for method, path, rpc, roles in rows
    } == {rpc: (route, roles) for rpc, route, roles in TABLE if route}


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_admits_only_its_roles(http, tokens, route):
    method, path = re.sub("{.*}", "gpu1", route).split()
    document = http.get("/openapi.json").json()

    def outcome(token):
        with http.stream(method, path, headers=dict(bearer(token) if token else ())) as response:
            status = response.status_code
            if response.headers["content-type"] == "application/json" and path != "/metrics":
                response.read()
                check_answer(document, route, status, response.json())
        assert response.headers.get("www-authenticate") == ("Bearer" if status == 401 else None)
        return "admitted" if status in (200, 400, 404, 409) else status

    assert {name: outcome(token) for name, token in tokens.items()} == expected(ROUTES[route], 401, 403)


@pytest.mark.parametrize(("name", "roles"), [(rpc, roles) for rpc, _, roles in TABLE])
def test_each_rpc_admits_only_its_roles(channel, tokens, name, roles):
    def outcome(token):
        # On the wire, a unary call is a stream of one message, and an empty message is no bytes.
        call = channel.stream_stream(RPCS[name].path)(iter([b""]), 30, bearer(token) if token else ())
        try:
            next(call)
        except grpc.RpcError as error:
            if error.code().name not in ("INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"):
                return error.code().name
        call.cancel()
        return "admitted"

    outcomes = {name: outcome(token) for name, token in tokens.items()}
    assert outcomes == expected(roles, "UNAUTHENTICATED", "PERMISSION_DENIED")


def test_a_refused_change_changes_nothing(controller):
    changes = [
        ("POST", "/api/v1/isolations", {"node": "gpu2", "reason": "mine", "force": True}),
        ("DELETE", "/api/v1/isolations/gpu1", None),
        ("PATCH", "/api/v1/rules", {"add": [{"kind": "freeze"}]}),
    ]
    with controller.http() as operator, controller.client() as client:
        assert (
            operator.post("/api/v1/isolations", json={"node": "gpu1", "reason": "optic"}).status_code == 201
        )
        for role in (None, "agent", "viewer", "scheduler"):
            with controller.http(role) as other:
                assert {other.request(m, path, json=body).status_code for m, path, body in changes} < {
                    401,
                    403,
                }
        assert ([node.node for node in client.nodes(is_isolated=True)], client.rules().rules) == (
            ["gpu1"],
            (),
        )
        assert [operator.request(m, path, json=body).status_code for m, path, body in changes] == [
            201,
            200,
            200,
        ]
        assert [node.node for node in client.nodes(is_isolated=True)] == ["gpu2"]
        assert client.change_rules(remove=[Rule(RuleKind.FREEZE)]).rules == ()


def test_a_caller_is_identified_before_the_request_is_read(http, channel, tokens):
    assert http.post("/api/v1/isolations", content=b"{" * 2_000_000).status_code == 401
    for token, code in ((tokens["wrong"], "UNAUTHENTICATED"), (tokens["operator"], "INVALID_ARGUMENT")):
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary(RPCS["Isolate"].path)(b"\xff\xff", metadata=bearer(token))
        assert refusal.value.code().name == code


def test_revoking_a_credential_ends_its_watches(controller, http, tmp_path):
    where = ("--state-dir", controller.folder)
    issued = operate("credentials", "issue", "wall", "--role", "viewer", "--out", tmp_path, *where)
    assert issued.returncode == 0, issued.stderr
    (token,) = (path.read_text().strip() for path in tmp_path.glob("wall/*token"))
    with (
        Client(controller.address, token=token) as client,
        closing(client.watch()) as events,
        http.stream("GET", "/api/v1/watch", headers=dict(bearer(token))) as response,
        controller.http() as operator,
    ):
        next(events)
        assert operate("credentials", "revoke", "wall", *where).returncode == 0
        operator.post("/api/v1/isolations", json={"node": "gpu1", "reason": "secret", "force": True})
        with pytest.raises(ControllerError, match="not this controller's"):
            next(events)
        assert re.findall("^event: (.*)", response.read().decode(), re.MULTILINE) == ["heartbeat", "error"]
        operator.delete("/api/v1/isolations/gpu1")
