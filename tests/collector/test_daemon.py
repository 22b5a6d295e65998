"""Real collectors, alone and in agents, fed over UDP."""

import json
import re
import signal
import socket
from contextlib import ExitStack, closing

import httpx
import pytest

from hopsteer_agent.collector.health import HealthWatch
from hopsteer_agent.status import read_status
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import PROBE_QP, ExporterStatus
from tests.support import needs
from tests.support.collecting import TABLE, Collector, Switch, port_of
from tests.support.daemons import eventually, operate, settles
from tests.support.prometheus import promtool, samples, undocumented
from tests.support.rig import QP, Rig

pytestmark = needs.linux

DEVICE = '[[collector.devices]]\nswitch_id = 101\naddresses = "192.0.2.11"\ncell_bytes = 128\n'


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def scrape(daemon):
    return httpx.get(re.search(r"metrics are at (\S+)", daemon.log)[1], trust_env=False, timeout=30).text


def relay_to(rig, folder, stack):
    listen = re.search(r"feedback on (\S+);", rig.agent.log)[1]
    feedback = f'key_file = "../key"\npeers = [{{ addresses = "127.0.0.0/8", agent = "{listen}" }}]'
    return stack.enter_context(Collector(folder / "c", feedback=feedback, collector=DEVICE))


@pytest.mark.parametrize("where", ["alone", "in the agent"])
def test_a_drop_report_moves_the_qp_where_lost_exports_did_not(where, folder, stack):
    rig = Rig(folder, stack, "--mode", "active", policy=TABLE + DEVICE if where != "alone" else "")
    collector = relay_to(rig, folder, stack) if where == "alone" else rig.agent
    switch = stack.enter_context(closing(Switch(port_of(collector))))
    rig.register()

    def export(*, drops=0):
        for is_lost in (False, True, False):
            switch.export(QP, rig.bad_port, count=8, queue_bytes=2560, is_lost=is_lost)
            switch.export(QP._replace(dest_qp=PROBE_QP), rig.good_port, uplink=12, is_lost=is_lost)
        if drops:
            switch.discard(QP, rig.bad_port, count=drops)
        rig.client.poll()
        return read_status(rig.agent.folder)["queue_pairs"][0]

    row = eventually(lambda: (row := export())["packets"] > 100 and row["known_paths"] == 2 and row)
    assert (row["lost"], row["trouble"], rig.sender.port) == (None, None, rig.bad_port)
    assert row["hops"][0] == {
        "switch_id": 101,
        "egress_port": 11,
        "backlog_bytes": 1280,
    }  # by its own cell size

    eventually(lambda: export(drops=4) and rig.sender.port == rig.good_port)
    moves = map(json.loads, (rig.agent.folder / "moves.jsonl").read_text().split("\n")[:-1])
    evidence = next(move["evidence"] for move in moves if move["stage"] == "requested")
    assert (evidence["signal"], evidence["links"]) == ("loss", [{"switch_id": 101, "egress_port": 11}])
    flags = ("--state-dir", folder / "c") if where == "alone" else ("--run-dir", rig.agent.folder)
    shown = lambda: json.loads(operate("collector", "status", *flags, "--json").stdout)  # noqa: E731
    settles(lambda: shown()["counters"]["exports"]["lost"], switch.records // 3)


@needs.promtool
def test_strangers_junk_gaps_and_overflow_are_counted_and_shown(folder, stack):
    collector = stack.enter_context(
        Collector(folder / "c", "--metrics", "127.0.0.1:0", collector="buffer_mb = 1")
    )
    switch = stack.enter_context(closing(Switch(port_of(collector))))
    stack.enter_context(closing(Switch(switch.to, "127.0.0.9"))).export(QP._replace(dest_qp=8), 1)
    switch.socket.sendto(b"\x00\x0a junk", switch.to)
    switch.export(QP, 50_000)
    settles(lambda: collector.counts()["reports"], 1)
    assert (collector.counts()["not_allowed"], collector.status()["queue_pairs"]) == (1, 1)
    assert sum(collector.status()["counters"]["skipped"].values()) == 1

    collector.process.send_signal(signal.SIGSTOP)
    for _ in range(200):
        switch.socket.sendto(bytes(60_000), switch.to)
    for _ in range(200):
        switch.export(QP, 50_000)
    collector.process.send_signal(signal.SIGCONT)
    eventually(lambda: switch.export(QP, 50_000) or collector.counts()["lost"])
    settles(lambda: (counts := collector.counts())["reports"] + counts["lost"], switch.records)
    counts = collector.counts()
    assert counts["overflowed"] >= counts["lost"] > 0

    text = operate("collector", "status", "--config", folder / "c/c.toml").stdout
    assert re.search(rf"127.0.0.1 +ipfix +\d+ +{counts['reports']} +{counts['lost']} +0", text)
    assert ("None counts as fabric loss" in text, "does not list them: 127.0.0.9" in text) == (True, True)
    text = scrape(collector)
    assert samples(text)["hopsteer_collector_datagrams_overflowed_total"] == counts["overflowed"]
    assert samples(text)["hopsteer_collector_export_gaps_total", "missed"] == counts["lost"]
    assert (promtool("check", "metrics", stdin=text), undocumented(text, "hopsteer_collector_")) == ("", [])


def test_it_stops_cleanly_and_says_why_a_second_cannot_start(folder):
    with socket.socket(socket.AF_UNIX) as idle, Collector(folder / "c") as collector:
        idle.connect(str(folder / "c/status.sock"))
        again = ("collector", "--config", folder / "c/c.toml")
        assert "another process is using" in operate(*again).stderr
        result = operate(*again, "--state-dir", folder / "d", "--listen", port_of(collector))
        assert (result.returncode, "cannot listen for exports" in result.stderr) == (1, True)
    assert (collector.process.poll(), (folder / "c/status.sock").exists()) == (0, False)
    assert "no collector is running" in operate("collector", "status", "--state-dir", folder / "c").stderr


def test_status_finds_the_service_for_any_user_and_an_agent_by_its_settings(folder, monkeypatch):
    monkeypatch.setattr("hopsteer_runtime.folders.default_state_dir", lambda _: folder / "own")
    monkeypatch.setattr("hopsteer.commands.collector._SYSTEM_STATE_DIR", folder / "c")
    monkeypatch.setattr("hopsteer.commands.collector.RUN_DIR", folder / "run")
    assert f"no collector is running in {folder / 'own'}" in operate("collector", "status").stderr
    with Collector(folder / "c"):
        assert json.loads(operate("collector", "status", "--json").stdout)["name"] == "c"
    (folder / "agent.toml").write_text(f'mode = "shadow"\nrun_dir = "agent"\n{TABLE}')
    result = operate("collector", "status", "--config", folder / "agent.toml")
    assert f"no agent is running in {folder / 'agent'}" in result.stderr


def test_a_switch_that_sends_another_format_is_not_said_to_send_nothing(folder, stack):
    collector = stack.enter_context(Collector(folder / "c"))
    switch = stack.enter_context(closing(Switch(port_of(collector))))
    switch.socket.sendto(b"\x00\x09" + bytes(18), switch.to)  # NetFlow 9
    settles(lambda: collector.counts()["datagrams"], 1)
    assert "only what it cannot read" in operate("collector", "status", "--state-dir", folder / "c").stdout


def test_summaries_that_cannot_be_sent_are_explained(folder, stack):
    (folder / "key").write_text("k" * 32)
    # A socket of IPv4 cannot send to this agent.
    feedback = 'key_file = "../key"\npeers = [{ addresses = "127.0.0.0/8", agent = "[::1]:7472" }]'
    collector = stack.enter_context(Collector(folder / "c", feedback=feedback))
    stack.enter_context(closing(Switch(port_of(collector)))).export(QP, 50_000)
    eventually(lambda: collector.status()["counters"]["feedback"].get("send_errors"))
    assert "could not be sent to agents" in operate("collector", "status", "--state-dir", folder / "c").stdout


def test_the_example_reads_alike_as_windows_saves_it_and_every_key_is_explained(folder):
    example = needs.PROJECT / "examples/collector.toml"
    settings = json.loads(operate("collector", "--config", example, "--check").stdout)
    assert settings["collector"]["devices"][0]["ports"] == {"33": 1, "37": 2}
    text = example.read_text().replace("\n", "\r\n").replace("cell_bytes", "Cell-Bytes")
    (folder / "c.toml").write_bytes(text.encode("utf-8-sig"))
    assert json.loads(operate("collector", "--config", folder / "c.toml", "--check").stdout) == settings
    manual = (needs.PROJECT / "docs/collector.md").read_text()
    keys = [*settings, *(f"{table}.{key}" for table in ("collector", "feedback") for key in settings[table])]
    assert [key for key in keys if not re.search(rf"`\[?{key}\]?`", manual)] == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "collector: this key is required"),
        ("[collector]\nexporters = []", "collector.exporters: "),
        ('[collector]\nexporters = "leaf1"', "'leaf1' is not an IP address or network"),
        ('[collector]\nexporters = "fd00::/64"', "needs an IPv6 address in listen"),
        (TABLE + "bufer_mb = 3", "did you mean collector.buffer_mb?"),
        (TABLE + DEVICE + DEVICE, "2 devices have"),
        (TABLE + DEVICE + "ports = { 3 = true }", "devices.0.ports.3: it must be a number"),
    ],
)
def test_bad_settings_are_refused_by_place_and_cause(text, complaint, folder):
    (folder / "c.toml").write_text(text)
    result = operate("collector", "--config", folder / "c.toml", "--check")
    assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr


def test_silence_and_lost_exports_are_news_for_a_minute():
    watch = HealthWatch(["10.0.0.1/32", "10.0.0.2/32", "10.0.1.0/24"], 0)
    heard = [
        ExporterStatus("10.0.0.1", "mirror_on_drop", 0, 1, 1, 0, 0),
        ExporterStatus("10.0.1.1", "ipfix", 0, 1, 1, 0, 0),
    ]
    counts = dict.fromkeys(("datagrams", "reports", "not_allowed", "dropped_packets"), 0) | {
        "lost": 30,
        "overflowed": 3,
    }
    early, late = (watch.assess(counts, heard, {"10.9.9.9": 0}, s * SECOND_NS) for s in (1, 62))
    assert (early.exporters, early.silent, early.unlisted, early.lately_lost) == (3, (), ("10.9.9.9",), 30)
    assert (late.silent, late.unlisted, late.lately_lost) == (("10.0.0.2", "10.0.1.1"), (), 0)
