"""Programs written against a release keep working. Additions pass; never edit a frozen file to get by."""

from pathlib import Path

import click
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_telemetry import Link
from tests.release.surface import broken, commands, contract_facts, descriptor, facts

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.txt"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def released_contract(release):
    return FileDescriptorSet.FromString((release / "contract.binpb").read_bytes())


@each_release
def test_commands_settings_routes_outputs_and_python_names_are_kept(release):
    problems = broken(set((release / "surface.txt").read_text().splitlines()), facts())
    assert not problems, "\n".join(problems)


@each_release
def test_nothing_in_the_contract_is_removed_renumbered_or_retyped(release):
    problems = broken(set(contract_facts(released_contract(release))), set(contract_facts(descriptor())))
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        (lambda fields: fields.add(name="later", number=999, type=FieldDescriptorProto.TYPE_BOOL), False),
        (lambda fields: fields.pop(), True),
        (lambda fields: setattr(fields[0], "number", 999), True),
        (lambda fields: setattr(fields[0], "name", "other"), True),
        (lambda fields: setattr(fields[0], "type", FieldDescriptorProto.TYPE_FLOAT), True),
        (lambda fields: setattr(fields[0], "label", FieldDescriptorProto.LABEL_REPEATED), True),
    ],
)
def test_a_change_to_a_field_is_noticed(change, breaks):
    before, after = released_contract(RELEASES[0]), released_contract(RELEASES[0])
    change(next(m for file in after.file for m in file.message_type if m.name == "Report").field)
    assert bool(broken(set(contract_facts(before)), set(contract_facts(after)))) == breaks


def test_a_flag_may_be_added_but_not_removed_or_demanded():
    def having(*options):
        return set(commands(click.Command("c", params=options), "c"))

    optional, required = click.Option(["--seed"]), click.Option(["--seed"], required=True)
    assert broken(having(), having(optional)) == broken(having(required), having(optional)) == []
    assert broken(having(optional), having()) == ["gone: c --seed VALUE"]
    assert broken(having(optional), having(required)) == ["new: c demands --seed"]


def test_a_released_shards_rollup_is_understood():
    diagnoser, now_ns = Diagnoser(remember_ns=10**11), 10**10
    diagnoser.merge_rollup("pod0", (Path(__file__).parent / "0.2.0/rollup.bin").read_bytes(), now_ns)
    diagnoser.close_period(now_ns)
    (status,) = diagnoser.link_statuses([Link(101, 11)], now_ns)
    assert (status.health, status.mean_queue_bytes, status.max_queue_bytes) == ("healthy", 2000, 3000)
