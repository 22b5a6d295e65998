"""What docs/protocols.md promises to programs, as one fact to a line.

A release freezes it, with its protobuf descriptor: `python -m tests.release.surface tests/release/VERSION`.
"""

import dataclasses
import enum
import inspect
import json
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import get_args

import click
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from hopsteer.main import cli
from hopsteer_agent.settings import AgentSettings, LoneCollectorSettings
from hopsteer_controller.outputs.influx.schema import MEASUREMENTS
from hopsteer_controller.rest.schemas import Schemas
from hopsteer_controller.schedulers.kubernetes.settings import KubernetesSettings
from hopsteer_controller.schedulers.slurm.settings import SlurmSettings
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.service.catalogue import OPERATIONS
from hopsteer_controller.shards.settings import ShardSettings
from hopsteer_proto import v1
from hopsteer_sim.scenario.scenario import Scenario, bundled_scenarios
from hopsteer_telemetry import wire

PROJECT = Path(__file__).parents[2]
# Unlike the other facts, one of these may go, but none may be added to what was released.
DEMAND = " demands "

_SETTINGS = {
    "agent": AgentSettings,
    "collector": LoneCollectorSettings,
    "controller": ControllerSettings,
    "kubernetes": KubernetesSettings,
    "shard": ShardSettings,
    "slurm": SlurmSettings,
    "scenario": Scenario,
}
_MODULES = [
    "hopsteer_agent.actuator.client",
    "hopsteer_proto.client",
    "hopsteer_proto.records",
    "hopsteer_telemetry",
    "hopsteer_telemetry.scapy_layers",
    "hopsteer_topology",
    "hopsteer_topology.generators",
    *(module.name for module in pkgutil.iter_modules(wire.__path__, f"{wire.__name__}.")),
]
_PROMISED_METHODS = {"Fabric": {"link_at", "link_ends"}}


def commands(command=cli, name="command hopsteer"):
    yield name
    for place, argument in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        yield f"{name} argument {place}"
        yield from [f"{name}{DEMAND}argument {place}"] * argument.required
    for option in (p for p in command.params if isinstance(p, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{name} {flag}" + " VALUE" * (not option.is_flag)
            yield from (f"{name} {flag} {word}" for word in getattr(option.type, "choices", ()))
        yield from [f"{name} reads ${option.envvar}"] * bool(option.envvar)
        yield from [f"{name}{DEMAND}{option.opts[0]}"] * option.required
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def _keys(schema, named, name, *, is_input, within=()):
    """Walks a JSON schema. Input may come to take more types, and output must keep its own."""
    if reference := schema.get("$ref"):
        if reference not in within:
            inner = named[reference.rpartition("/")[2]]
            yield from _keys(inner, named, name, is_input=is_input, within=(*within, reference))
        return
    if "anyOf" not in schema or is_input:
        yield name if is_input else f"{name} is {schema['type']}"
    words = schema.get("enum", [schema["const"]] if "const" in schema else [])
    yield from (f"{name} = {word}" for word in words if is_input)
    properties = schema.get("properties", {})
    if kind := properties.get("kind", {}).get("const"):
        yield (name := f"{name}[{kind}]")
    yield from (f"{name}{DEMAND}{key}" for key in schema.get("required", ()) if is_input)
    parts = [(f"{name}.{key}", inner) for key, inner in properties.items()]
    parts += [(name, inner) for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()))]
    parts += [(f"{name}[]", schema.get(key)) for key in ("items", "additionalProperties")]
    for place, inner in parts:
        if isinstance(inner, dict) and inner.get("type") != "null":
            yield from _keys(inner, named, place, is_input=is_input, within=within)


def settings():
    for name, model in _SETTINGS.items():
        schema = model.model_json_schema()
        facts = _keys(schema, schema.get("$defs"), f"setting {name}", is_input=True)
        yield from (fact.replace("[]", "") for fact in facts)  # a lone value may come to be a list
    yield from (f"scenario {name}" for name in bundled_scenarios())


def routes():
    schemas = Schemas()
    for operation in OPERATIONS:
        route = f"route {operation.method} {re.sub(':path', '', operation.path)}"
        described = schemas.describe(operation)
        yield from (route, *(f"{route} admits {role}" for role in operation.roles))
        for key in described["parameters"]:
            yield from _keys(key["schema"], schemas.components, f"{route} ?{key['name']}", is_input=True)
            yield from [f"{route}{DEMAND}{key['name']}"] * key["required"]
        status = str(operation.status.value)
        for name, part in (("body", described.get("requestBody")), (status, described["responses"][status])):
            for content in part["content"].values() if part else ():
                yield from _keys(
                    content["schema"], schemas.components, f"{route} {name}", is_input=name == "body"
                )


def outputs():
    for table in MEASUREMENTS:
        yield f"influxdb {table.name} has the tags {' '.join(table.tags)}"
        for kind in ("floats", "integers", "texts"):
            yield from (f"influxdb {table.name} {kind} {field}" for field in getattr(table, kind))
    for path in PROJECT.glob("dashboards/json/*.json"):
        board = json.loads(path.read_text())
        yield from (f"dashboard {board['uid']} ${each['name']}" for each in board["templating"]["list"])


def _signature(function, name):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes any {parameter.kind.description}"
        elif parameter.name != "self":
            yield f"{name} takes {parameter.name}"
            yield from [f"{name} takes {parameter.name} at {place}"] * (
                parameter.kind < parameter.KEYWORD_ONLY
            )
            yield from [f"{name}{DEMAND}{parameter.name}"] * (parameter.default is parameter.empty)


def _members(kind, name):
    yield name
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in kind)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    fields += [*getattr(kind, "_fields", ()), *getattr(kind, "model_fields", ())]
    fields += [field.name for field in getattr(kind, "fields_desc", ())]  # scapy's
    yield from (f"{name}.{field}" for field in fields)
    for base in filter(_is_ours, kind.__mro__):
        for key in _PROMISED_METHODS.get(kind.__name__, vars(base)):
            member = inspect.getattr_static(kind, key)
            if key.startswith("_") and (key != "__init__" or fields):
                continue
            if inspect.isfunction(member) or type(member).__name__ == "cython_function_or_method":
                yield from _signature(member, f"{name}.{key}")
            elif inspect.isdatadescriptor(member) or isinstance(member, classmethod | staticmethod):
                yield f"{name}.{key}"


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("hopsteer")


def python():
    for module in map(import_module, _MODULES):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", 0) == module.__name__
        ]
        for key in getattr(module, "__all__", None) or [key for key in own if not key.startswith("_")]:
            value, name = getattr(module, key), f"python {module.__name__}.{key}"
            if inspect.isclass(value) and not get_args(value):
                yield from _members(value, name)
            else:
                yield from _signature(value, name) if inspect.isfunction(value) else [name]


def facts():
    return {*commands(), *settings(), *routes(), *outputs(), *python()}


def descriptor():
    files = FileDescriptorSet()
    for module in pkgutil.iter_modules(v1.__path__, f"{v1.__name__}."):
        if module.name.endswith("_pb2"):
            import_module(module.name).DESCRIPTOR.CopyToProto(files.file.add())
    return files


def contract_facts(files):
    """A message's file counts too, since that is the module from which Python imports it."""

    def within(parent, name, messages):
        for choice in parent.enum_type:
            yield from (f"{name}.{choice.name}.{value.name} = {value.number}" for value in choice.value)
        for message in messages:
            yield (inner := f"{name}.{message.name}")
            for field in message.field:
                group = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
                kind = f"label {field.label}, type {field.type_name or field.type}, one of {group}"
                yield f"{inner}.{field.name} = {field.number} ({kind})"
            yield from within(message, inner, message.nested_type)

    for file in files.file:
        yield from within(file, f"{file.name} {file.package}", file.message_type)
        for service in file.service:
            for call in service.method:
                request = "stream " * call.client_streaming + call.input_type
                answer = "stream " * call.server_streaming + call.output_type
                yield f"{file.name} {file.package}.{service.name}.{call.name}({request}) -> {answer}"


def broken(released, current):
    """The promises that `current` does not keep."""
    gone = (f"gone: {fact}" for fact in released - current if DEMAND not in fact)
    demands = (fact for fact in current - released if DEMAND in fact)
    return sorted([*gone, *(f"new: {fact}" for fact in demands if fact.partition(DEMAND)[0] in released)])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    (folder / "surface.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts())))
    (folder / "contract.binpb").write_bytes(descriptor().SerializeToString())
