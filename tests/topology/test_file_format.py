import json

import numpy as np
import pytest

from hopsteer_topology import TopologyError, format_topology, parse_topology
from hopsteer_topology.generators import DualPlane
from tests.support import needs
from tests.support.topologies import assert_reads_alike_however_saved, read, refusal

SAMPLE = (needs.PROJECT / "examples/topology.json").read_text()


def test_the_documented_example_names_ids_and_addresses():
    fabric = parse_topology(SAMPLE)
    link = fabric.link_at(101, 49)
    assert (fabric.link_ends(link), fabric.port_name(link)) == (("leaf1", "spine1"), "Ethernet49")
    assert (fabric.link_gbps[link], fabric.link_delays_us[link ^ 1]) == (400, 2.5)
    assert fabric.device_name(fabric.nic_at("fd00:2::1")) == "gpu2"
    assert (fabric.link_at(101, 50), fabric.link_at(7, 1), fabric.nic_at("10.9.9.9")) == (None, None, None)


@pytest.mark.parametrize(
    "fabric", [parse_topology(SAMPLE), DualPlane(segments_per_pod=2, hosts_per_segment=2).build()]
)
def test_a_saved_fabric_opens_whole(fabric):
    again = parse_topology("".join(format_topology(fabric)))
    for name in fabric.__dataclass_fields__:
        np.testing.assert_equal(getattr(again, name), getattr(fabric, name), name)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("version",), 3, "version is 3"),
        (("format",), "dot", "not a Hopsteer topology"),
        (("cables", 1, "b"), ["leaf9", 1], r"cables\[1\].b: no host or switch is called 'leaf9'"),
        (("cables", 1, "b"), ["leaf1", 1], "port .'leaf1', 1. is given twice"),
        (("cables", 1, "b"), ["leaf1", "Eth7"], "leaf1 has no 'Eth7'"),
        (("cables", 1, "b"), ["gpu1", "mlx5_0"], "joins a switch"),
        (("cables", 0, "a"), ["gpu1", "eth0"], "gpu1 has no NIC called 'eth0'"),
        (("cables", 0, "gbps"), 0, r"cables\[0\].gbps"),
        (("cables", 0, "speed"), 1, r"cables\[0\].speed: unknown key"),
        (("switches", 1, "id"), 101, "the id 101 is given twice"),
        (("switches", 1, "name"), "gpu1", "the name 'gpu1' is given twice"),
        (("switches", 1, "name"), "\x1b[2J", "printable"),
        (("hosts", 1, "nics"), {"a": ["10.0.1.1"]}, "the address '10.0.1.1' is given twice"),
        (("hosts", 1, "nics"), {"a": ["10.0.1"]}, "not an IP address"),
    ],
)
def test_a_fault_is_named_with_its_place(place, value, message):
    document = table = json.loads(SAMPLE)
    for key in place[:-1]:
        table = table[key]
    table[place[-1]] = value
    with pytest.raises(TopologyError, match=message):
        parse_topology(json.dumps(document))


@pytest.mark.parametrize(
    ("text", "message"),
    [('{\n"a": }', "line 2"), ("[" * 10**6, "nested"), ('{"a": 1, "a": 2}', "twice")],
    ids=range(3),
)
def test_text_that_is_not_one_json_document(text, message):
    with pytest.raises(TopologyError, match=message):
        parse_topology(text)


# The frozen sample of version 2.
HIERARCHY = """\
{"format": "hopsteer-topology", "version": 2, "is_cabled": false, "is_joined_above": true, "root_group_sizes": [2],
 "switches": [
  {"name": "b1", "id": null}
 ],
 "hosts": [
  {"name": "n1", "nics": {"nic0": []}}
 ],
 "cables": [
  {"a": ["n1", "nic0"], "b": ["b1", null], "gbps": null}
 ]}
"""  # noqa: E501


def test_version_2_is_written_only_for_what_version_1_cannot_hold():
    assert json.loads("".join(format_topology(parse_topology(SAMPLE))))["version"] == 1
    assert "".join(format_topology(read("BlockName=b1 Nodes=n1\nBlockSizes=1,2").fabric)) == HIERARCHY
    assert "".join(format_topology(parse_topology(HIERARCHY))) == HIERARCHY
    assert (
        refusal(HIERARCHY.replace('"version": 2', '"version": 1'))
        == 'line 1: is_cabled: this needs "version": 2'
    )


def test_the_importer_takes_it_however_saved_and_adds_lines_to_its_errors():
    assert_reads_alike_however_saved(SAMPLE)
    assert refusal(HIERARCHY.replace('["b1", null]', '["b2", null]')).startswith(
        "line 9: cables[0].b: no host"
    )
