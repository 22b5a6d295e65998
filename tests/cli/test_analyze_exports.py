import json

import pytest
from click.testing import CliRunner

from hopsteer.commands.analyze import analyze
from hopsteer_runtime.errors import BadInputError
from hopsteer_telemetry import HopStamp
from hopsteer_telemetry.wire import ipfix, mirror_on_drop, sflow
from tests.support import needs
from tests.support.exports import SWITCH, framed, ifa_message, packet
from tests.support.packets import QP4, pcap_bytes, via_spine


def output(path, *flags):
    return CliRunner().invoke(analyze, [str(path), *map(str, flags)], catch_exceptions=False).stdout


def capture(tmp_path, datagrams):
    frames = [(10**9 + n * 10**6, framed(datagram, port=9999)) for n, datagram in enumerate(datagrams)]
    (tmp_path / "exports.pcap").write_bytes(pcap_bytes(frames))
    return tmp_path / "exports.pcap"


def sample(agent, ttl, egress_port, sequence=0, *, port=50_001, queue_bytes=0):
    hop = HopStamp(ingress_port=1, egress_port=egress_port, queue_bytes=queue_bytes)
    samples = [sflow.encode_flow_sample(packet(sequence, ttl=ttl, port=port), hop)]
    return sflow.encode_datagram(agent, samples, sequence=sequence)


def test_exported_ifa_on_any_port_names_a_collision_and_lost_exports_are_no_loss(tmp_path):
    def record(n):
        qp = QP4._replace(dest_qp=n % 3)
        hops = via_spine(1, queues=(102_400, 0, 0)) if n % 3 else via_spine(2)
        return ipfix.encode_ifa_record(packet(512 * n, qp, port=50_000 + n % 3), hops, long_prefix=n % 2)

    path = capture(
        tmp_path, [ipfix.encode_ifa_message([record(n)], sequence=n) for n in range(60) if n != 30]
    )
    report = json.loads(output(path, "--json"))
    assert [(row["packets"], row["lost"]) for row in report["queue_pairs"]] == [
        (19, None),
        (20, None),
        (20, None),
    ]
    assert [(f["cause"], f["links"]) for f in report["findings"]] == [
        ("collision", [{"switch_id": 101, "egress_port": 11}])
    ]
    assert (report["exporters"][0]["lost"], report["skipped"]) == (1, {})
    assert "1 export went missing" in report["warnings"][0]


def test_sampled_hops_are_listed_in_order_for_the_latest_port_with_each_devices_settings(tmp_path):
    old = [sample("10.9.0.1", 64, 12, port=7), sample("10.9.0.3", 63, 2, port=7)]
    path = capture(
        tmp_path, [*old, sample("10.9.0.2", 63, 2), sample("10.9.0.1", 64, 511, 1, queue_bytes=900)]
    )
    settings = (
        '\ufeffverbose = true\r\n[[Collector.Devices]]\r\nswitch-id = 101\r\naddresses = "10.9.0.1"\r\n'
    )
    (tmp_path / "d.toml").write_text(settings + "interfaces = { 511 = 11, 1 = 1, 12 = 12 }\r\n")
    (row,) = json.loads(output(path, "--json", "--devices", tmp_path / "d.toml"))["queue_pairs"]
    assert (row["udp_sport"], row["packets"], row["lost"], row["path_complete"]) == (50_001, 4, None, False)
    assert [(h["agent"], h["switch_id"], h["egress_port"], h["max_queue_bytes"]) for h in row["hops"]] == [
        ("10.9.0.1", 101, 11, 900),
        ("10.9.0.2", None, 2, 0),
    ]
    assert "sampled at 10.9.0.1:511, 10.9.0.2:2" in output(path)


@pytest.mark.parametrize("roce_samples", [0, 1])
def test_samples_of_other_traffic_draw_no_advice_about_flags(tmp_path, roce_samples):
    other, roce = (sflow.encode_flow_sample(frame, HopStamp()) for frame in (framed(b"other"), packet()))
    path = capture(tmp_path, [sflow.encode_datagram(SWITCH, [other] * 5 + [roce] * roce_samples, sequence=0)])
    report = json.loads(output(path, "--json"))
    assert (report["skipped"], report["warnings"]) == ({"not_roce": 5}, [])
    assert ("no export shows a RoCEv2 QP" in output(path)) == (not roce_samples)


def test_drop_reports_alone_make_findings_with_the_switchs_reasons(tmp_path):
    others = [QP4._replace(src=f"10.0.{n}.1") for n in range(3)]
    tail_drops = [
        mirror_on_drop.encode_message(packet(0, qp), sequence=n, switch_id=102, egress_port=1, buffer_code=3)
        for n, qp in enumerate(others)
    ]
    denied = sflow.encode_discard(packet(), reason=258, ingress_port=4, acl="tenant-b")
    path = capture(tmp_path, [*tail_drops, sflow.encode_datagram(SWITCH, [denied] * 2, sequence=0)])
    report = json.loads(output(path, "--json"))
    assert [(d["reason"], d["packets"], d["src"]) for d in report["drop_reports"]] == [
        ("acl", 2, QP4.src),
        *(("buffer_0x03", 1, qp.src) for qp in others),
    ]
    assert [(f["cause"], f["drop_kind"], f["drop_reasons"]) for f in report["findings"]] == [
        ("incast", "buffer", ["buffer_0x03"]),
        ("silent_loss", "acl", ["acl: ACL tenant-b"]),
    ]
    assert "ACL drops on switch 192.0.2.1 toward 10.0.0.2" in output(path)


@needs.captures
def test_the_sample_captures_need_no_flags():
    report = json.loads(output(needs.CAPTURES / "mirror-on-drop-tomahawk5.pcap", "--json"))
    (drop,) = report["drop_reports"]
    assert (drop["reason"], drop["ingress_port"], drop["exporter"]) == (
        "ingress_0x1a",
        1,
        "2401:face:b00c::1",
    )
    assert report["findings"] == report["queue_pairs"] == []
    report = json.loads(output(needs.CAPTURES / "sflow-expanded-sample.pcap", "--json"))
    assert (report["exporters"][0]["reports"], report["skipped"]) == (1, {"not_roce": 1})


@needs.captures
def test_a_bare_sflow_datagram_is_read_as_a_capture_of_it_would_be():
    (drop,) = json.loads(output(needs.CAPTURES / "sflow-drop-notification.bin", "--json"))["drop_reports"]
    assert (drop["exporter"], drop["code"], drop["egress_port"], drop["queue"]) == (
        "192.168.119.184",
        1,
        2,
        42,
    )
    report = json.loads(output(needs.CAPTURES / "sflow-flow-samples.bin", "--json"))
    assert report["exporters"][0]["reports"] == 6


def test_bare_ipfix_messages_are_read_up_to_a_cut(tmp_path):
    (tmp_path / "saved").write_bytes(ifa_message(0, 2) + ifa_message(2) + ifa_message(3)[:-9])
    report = json.loads(output(tmp_path / "saved", "--json"))
    assert [(row["packets"], len(row["hops"])) for row in report["queue_pairs"]] == [(3, 3)]
    assert "cut short at byte" in report["warnings"][0]


@pytest.mark.parametrize(
    "data",
    [b"\0\n", "\nsome text".encode("utf-16-be"), b"\0\0\0\5" * 9, b"\0\0\0\5\0\0\0\1" + bytes(70_000)],
    ids=["two bytes", "text", "no address", "too long"],
)
def test_a_file_that_only_starts_as_an_export_does_is_refused(tmp_path, data):
    (tmp_path / "saved").write_bytes(data)
    with pytest.raises(BadInputError, match="not a usable capture"):
        output(tmp_path / "saved")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", r"no \[\[devices\]\] table"),
        ("[[devices]]\nswitch_id = 1\ncell_byte = 2", "devices.0.cell_byte: unknown key; did you mean"),
        ("[[devices]]\nswitch_id = 1\ncell_bytes = 0", "cell_bytes is 0"),
        ("[[devices]]\nswitch_id = true", "not true or false"),
        ("[[devices]]\naddresses = ['leaf1']", "not an IP address"),
        ("[[devices]]\nswitch_id = 1\nports = { eth0 = 1 }", "ports.eth0"),
        ("[[devices]]\nswitch_id = 1\n[[devices]]\nswitch_id = 1", "2 devices have the switch_id 1"),
    ],
)
def test_a_bad_devices_file_is_refused_with_its_place(tmp_path, text, problem):
    (tmp_path / "d.toml").write_text(text)
    with pytest.raises(BadInputError, match=f"d.toml: .*{problem}"):
        output(capture(tmp_path, []), "--devices", tmp_path / "d.toml")
