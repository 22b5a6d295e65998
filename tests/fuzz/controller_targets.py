"""What a controller takes from agents and from clients, while a simulated fabric with a lossy link runs."""

import asyncio
import json
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest import mock

from google.protobuf.message import DecodeError

from hopsteer.views.why import screen
from hopsteer_controller.rest.reading import parse_body, read_request
from hopsteer_controller.server.access import Caller, Role
from hopsteer_controller.server.agent_messages import AgentMessages
from hopsteer_controller.server.parts import whole_part
from hopsteer_controller.service import catalogue
from hopsteer_controller.service.errors import InvalidError, ServiceError
from hopsteer_controller.shards.reception import Reception
from hopsteer_proto import plan_messages
from hopsteer_proto.contract import RPCS
from hopsteer_proto.export_messages import add_drops, add_samples
from hopsteer_proto.json_form import keys_of, to_json
from hopsteer_proto.mapping import from_message, to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from tests.fuzz.harness import Target
from tests.fuzz.message_mutations import mutate_message
from tests.fuzz.message_targets import busy_offer
from tests.fuzz.mutations import mutate_json
from tests.fuzz.wire_targets import export_seeds
from tests.support.cluster import cluster
from tests.support.exports import decoded
from tests.support.sims import MB, fault, flows, leaf_spine

_CALLER = Caller("alice", Role.OPERATOR)
_OPERATIONS = [operation for operation in catalogue.OPERATIONS if not operation.is_stream]
_LINK = "leaf0 -> spine0"
_RULE = {"kind": "freeze", "host": "host*", "job": "4711", "reason": "recabling"}
_NODES = [{"node": "host1", "is_wanted_out": True, "obedience": "unknown", "detail": "draining"}]
_JOBS = [{"id": "4712", "nodes": ["host0", "host2"], "name": "a", "started_ns": 10**18, "aliases": ["47_1"]}]
# Names that exist, which a tool that knows only the schema never guesses. Each call gets those it takes.
_ARGUMENTS = (
    {"node": "host0", "device": "leaf0", "host": "host0", "from": "host0", "to": "host2", "text": "leaf"}
    | {"id": 1, "reason": "a test", "expires_in_s": 60, "name": "a", "agents": ["host9"], "add": [_RULE]}
    | {"health": ["degraded"], "page_size": 2, "limit": 2, "since": "5m ago", "open": ["leaf0"]},
    {"subject": _LINK, "link": _LINK, "reason": "a test", "force": True, "cable": True, "at": "now"}
    | {"reveal": "host1", "remove": [_RULE], "cause": ["silent_loss"], "with_file": True, "after_ns": 5},
    {"subject": "4711", "job": "4711", "since": "1h ago", "until": "now", "since_ns": 5, "actor": "alice"},
)
_OWN_ARGUMENTS = {
    "Place": [
        {"nodes": 2, "free": "host[0-3]", "exclude": "host1", "prefer": "leaf", "job": "a", "dry_run": True},
        {"gpus": 2, "gpus_per_node": 1, "include": "host0", "pattern": "all-to-all", "require": "1"},
    ],
    "ReportScheduler": [{"name": "a", "kind": "slurm", "interval_s": 5, "nodes": _NODES, "jobs": _JOBS}],
}


@contextmanager
def lossy_fleet(folder):
    """Also gives the last message of each kind from each agent, with the agent."""
    workload = flows(folder, (0, 2, 100 * MB, 0), (1, 3, 100 * MB, 0), name="4711", iterations=10**6)
    faults = [fault("silent_loss", rate=0.02)]
    with cluster(folder, fabric=leaf_spine(2, 2, 2), workload=workload, faults=faults) as fleet:
        with mock.patch.object(AgentMessages, "take", autospec=True, side_effect=AgentMessages.take) as take:
            fleet.run(1.1)
        for outlet in fleet.state.downlinks.values():
            # Advice may come to name NICs that do not exist, and the simulator cannot probe those.
            outlet.push = pb.ControllerMessage.SerializeToString
        said = [(call.args[1], call.args[2].message) for call in take.call_args_list]
        yield (
            fleet,
            {(member.name, sent.WhichOneof("kind")): (member, sent) for member, sent in said}.values(),
        )


def _answer(fleet, operation, request):
    """In both of its forms. An operation that fails logs the exception, which the harness notes."""
    answer = fleet.finish(operation.answer(fleet.state, _CALLER, request))
    json.dumps(to_json(answer))
    to_message(answer, RPCS[operation.rpc].response)
    return "read"


def _go_on(fleet):
    """What was taken earlier may do its harm only when a period closes, or when someone asks."""
    fleet.run(0.5)
    for operation in _OPERATIONS:
        if operation.method == "GET":
            with suppress(ServiceError):
                _answer(fleet, operation, read_request(operation.request_kind, {}, ()))
    screen(fleet.why("4711"), 80)


def _collector_report():
    exports, report = decoded(*export_seeds()), pb.Report(collector={})
    add_samples(report, exports.drain_samples()[:1], sealed_ns=10**9)
    add_drops(report, exports.drain_drops()[:2], sealed_ns=10**9)
    return report


def _agent_messages(run):
    with lossy_fleet(run.folder) as (fleet, said):
        members = list({member.name: member for member, _ in said}.values())
        seeds = [message for _, message in said]
        seeds += [
            pb.AgentMessage(report=_collector_report()),
            pb.AgentMessage(obeyed={"frozen_jobs": ["4711"]}),
            pb.AgentMessage(peer_query={"nic_addresses": ["10.0.0.1"]}),
            pb.AgentMessage(offer=plan_messages.offer_to_message(busy_offer())),
        ]
        messages, turns = AgentMessages(fleet.state), count(1)

        def read(data):
            message, turn = pb.AgentMessage.FromString(data), next(turns)
            if message.HasField("report"):
                message.report.sequence = 1000 + turn  # or it would be taken for a repeat
            malformed = sum(member.reports["malformed"] for member in members)
            for member in members:
                if reply := messages.take(member, whole_part(message)):
                    reply.SerializeToString()
            if turn % 100 == 0:
                _go_on(fleet)
            is_read = malformed == sum(member.reports["malformed"] for member in members)
            return "read" if is_read else f"malformed {message.WhichOneof('kind')}"

        yield [seed.SerializeToString() for seed in seeds], read


def receive_from_shard(fleet, *messages):
    waiting = iter(messages)
    context = SimpleNamespace(
        read=lambda: asyncio.sleep(0, next(waiting, None)), write=lambda data: asyncio.sleep(0)
    )
    fleet.finish(Reception(fleet.state, context).run(pb.Hello(name="pod1")))


def _shard_messages(run):
    """Each input is the second message of a stream whose first opened an agent's."""
    with lossy_fleet(run.folder) as (fleet, said):
        fleet.state.gate.identify_agent = lambda digest: Caller("agent.token", Role.AGENT) if digest else None
        hello = {
            "name": "host9",
            "mode": "active",
            "nic_addresses": ["10.9.0.1"],
            "feedback_endpoint": "[::1]:9",
        }
        first, second = ({"stream": n, "opened": {"hello": hello, "token_sha256": "a"}} for n in (1, 2))
        opening = pb.ShardMessage(events=[first]).SerializeToString()
        reports = [message.report.summaries for _, message in said if message.report.summaries.src]
        events = [
            second,
            {"stream": 1, "reduced": {"sequence": 1, "outcome": "stale"}},
            {"stream": 1, "closed": True},
        ]
        relayed = [pb.AgentMessage(riders=[message]).SerializeToString() for _, message in list(said)[:3]]
        seeds = [
            *(pb.ShardMessage(picked=columns, recalled=reports[0], written_ms=5) for columns in reports),
            pb.ShardMessage(events=events, shed={"censuses": 1}, is_overloaded=True),
            pb.ShardMessage(events=[{"stream": 1, "relayed": message} for message in relayed]),
        ]
        turns = count(1)

        def read(data):
            if next(turns) % 100 == 0:
                _go_on(fleet)
            receive_from_shard(fleet, opening, data)
            return "read"

        yield [seed.SerializeToString() for seed in seeds], read


def _bodies():
    for index, operation in enumerate(_OPERATIONS):
        names = {key.name for key in keys_of(operation.request_kind)}
        shared = ({name: value for name, value in each.items() if name in names} for each in _ARGUMENTS)
        yield from ((index, body) for body in _OWN_ARGUMENTS.get(operation.rpc, shared) if body)


def _requests(encode, decode, run):
    """The first byte chooses the call."""
    with lossy_fleet(run.folder) as (fleet, _):
        turns, seeds = count(1), []

        def read(data):
            if next(turns) % 200 == 0:
                _go_on(fleet)
            operation = _OPERATIONS[data[0]]
            try:
                return _answer(fleet, operation, decode(operation, data[1:]))
            except ServiceError as error:
                return f"{operation.rpc}: {error.code.name.lower()}"

        for index, body in _bodies():
            with suppress(InvalidError):  # it lacks a key that another of the call's bodies has
                seeds.append(bytes([index]) + encode(_OPERATIONS[index], body))
        assert {seed[0] for seed in seeds} == {index for index, _ in _bodies()}
        yield seeds, read


def _to_rest(operation, body):
    read_request(operation.request_kind, body, ())
    return json.dumps(body).encode()


def _from_rest(operation, data):
    return read_request(operation.request_kind, parse_body(data), ())


def _to_grpc(operation, body):
    request = read_request(operation.request_kind, body, ())
    return to_message(request, RPCS[operation.rpc].request).SerializeToString()


def _from_grpc(operation, data):
    return from_message(operation.request_kind, RPCS[operation.rpc].request.FromString(data))


def _mutate_rest(data, other, rng):
    return data[:1] + mutate_json(data[1:], other[1:], rng)


def _mutate_grpc(data, other, rng):
    return data[:1] + mutate_message(RPCS[_OPERATIONS[data[0]].rpc].request)(data[1:], other[1:], rng)


TARGETS = (
    Target("agent-messages", _agent_messages, mutate_message(pb.AgentMessage), DecodeError, 10_000, 100),
    Target("shard-messages", _shard_messages, mutate_message(pb.ShardMessage), DecodeError, 5000),
    Target("rest-requests", partial(_requests, _to_rest, _from_rest), _mutate_rest, (), 20_000, 200),
    Target("grpc-requests", partial(_requests, _to_grpc, _from_grpc), _mutate_grpc, DecodeError, 20_000, 200),
)
