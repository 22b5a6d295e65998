"""The verbs back end against a fake NIC. tests/rxe runs it against the kernel."""

import ctypes
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from pydantic import ValidationError

from hopsteer_agent.host.devices import read_ports
from hopsteer_agent.probes import datagram_qps, verbs_thread
from hopsteer_agent.probes.check import probes_verdict
from hopsteer_agent.probes.sender import ProbeSender
from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.steering.actions import Probe
from hopsteer_agent.steering.foresight import Blindness
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import PROBE_QP, QpKey, QpSummary
from tests.support import needs
from tests.support.daemons import eventually, settles

pytestmark = needs.rdma_headers

SRC, DST, LATER_NS = "127.0.0.1", "127.0.0.2", 10 * SECOND_NS


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    library = tmp_path_factory.mktemp("nic") / "nic.so"
    source = Path(__file__).with_name("fake_datagram_nic.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", source, "-o", library], check=True)
    return library


class Nic:
    def __init__(self, folder, built, stack):
        self._folder, self._stack = folder, stack
        self._library = ctypes.CDLL(shutil.copy(built, folder / "nic.so"))
        files = {"link_layer": "Ethernet", "gids/2": f"::ffff:{SRC}", "gid_attrs/types/2": "IB/RoCE v1"}
        for index, gid in ((3, f"::ffff:{SRC}"), (5, "::1")):
            files |= {f"gids/{index}": gid, f"gid_attrs/types/{index}": "RoCE v2"}
        for name, text in files.items():
            path = folder / "sysfs/mlx5_0/ports/2" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def settings(self, **probes):
        probes = {"backend": "verbs", "verbs_library": str(self._folder / "nic.so")} | probes
        return AgentSettings.model_validate({"probes": probes, "host": {"sysfs": self._folder / "sysfs"}})

    def sender(self, **probes):
        return self._stack.enter_context(closing(ProbeSender(self.settings(**probes), 0)))

    def open(self, sender, src=SRC, dst=DST):
        eventually(lambda: sender.send([Probe(src, dst, 65_535, 0, None)]) or self.wire())
        self.flush(sender, src, dst)
        return sender

    def flush(self, sender, src=SRC, dst=DST):
        """Returns what has been sent since the last flush."""
        sender.send([Probe(src, dst, 65_534, 0, None)])
        packets = eventually(lambda: (sent := self.wire()) and sent[-1][1] == 65_534 and sent)
        self.text("wire").value = b""
        return packets[:-1]

    def wire(self):
        lines = (line.split(" ", 3) for line in self.text("wire").value.decode().split("\n")[:-1])
        return [(dst, int(port), int(psn), rest) for dst, port, psn, rest in lines]

    def number(self, name):
        return ctypes.c_int.in_dll(self._library, name)

    def text(self, name):
        return (ctypes.c_char * (1 << 20 if name == "wire" else 32)).in_dll(self._library, name)


@pytest.fixture
def nic(tmp_path, built):
    with ExitStack() as stack:
        yield (nic := Nic(tmp_path, built, stack))
    assert nic.number("open_objects").value == 0


def probe(port, psn=0, dst=DST, hop_format=None):
    return Probe(SRC, dst, port, psn, hop_format)


def answer(port):
    return QpSummary(QpKey(SRC, DST, PROBE_QP), port, packets=1)


@pytest.mark.parametrize(
    ("src", "dst", "gid", "gid_index"), [(SRC, DST, f"::ffff:{DST}", 3), ("::1",) * 3 + (5,)]
)
def test_a_probe_leaves_from_its_port_as_the_protocol_says(nic, src, dst, gid, gid_index):
    sender = nic.open(nic.sender(dscp=26), src, dst)
    sender.send(Probe(src, dst, port, 77, None) for port in (49_152, 49_153, 60_000))
    rest = f"gid={gid_index} class=104 qp=fffffe key=484f5053"
    assert nic.flush(sender, src, dst) == [(gid, port, 77, rest) for port in (49_152, 49_153, 60_000)]
    assert (sender.describe(), sender.obstacles) == ({src: {"backend": "verbs", "note": None}}, {})


def test_each_port_keeps_its_run_of_psns_when_qps_are_too_few(nic, monkeypatch):
    monkeypatch.setattr(datagram_qps, "MAX_QUEUE_PAIRS", 3)
    sender, starts = nic.open(nic.sender()), {50_000 + n: 2**24 - 2 - 1000 * n for n in range(5)}
    asked = [(port, (start + turn) % 2**24) for turn in range(4) for port, start in starts.items()]
    sender.send(probe(*item) for item in asked)
    assert [packet[1:3] for packet in nic.flush(sender)] == asked
    assert nic.number("queue_pairs").value == 3


def test_a_probe_that_never_left_makes_no_gap_and_a_new_run_starts_afresh(nic):
    sender = nic.open(nic.sender())
    sender.send(probe(50_000, psn) for psn in (10, 11, 15, 16, 9000))
    assert [packet[2] for packet in nic.flush(sender)] == [10, 11, 12, 13, 9000]


def test_a_port_that_has_not_been_probed_for_a_minute_is_forgotten(nic, monkeypatch):
    sender, monotonic = nic.open(nic.sender()), time.monotonic
    sender.send([probe(50_000, 10), probe(50_001, 10)])
    nic.flush(sender)
    for later_s, psn in ((40, 20), (80, 30)):
        monkeypatch.setattr(time, "monotonic", lambda later_s=later_s: monotonic() + later_s)
        sender.send([probe(50_001, psn)])
        nic.flush(sender)
    assert [sender.as_asked(answer(port), LATER_NS) for port in (50_000, 50_001)] == [None, answer(50_001)]
    sender.send([probe(50_000, 40), probe(50_001, 40)])
    assert [packet[2] for packet in nic.flush(sender)] == [40, 13]


def test_an_errand_is_sent_from_a_port_that_a_label_can_give_and_gets_its_answer(nic):
    sender = nic.open(nic.sender())
    sender.send([probe(20_000)])
    assert nic.flush(sender)[0][1] == 52_768
    assert sender.as_asked(answer(52_768), LATER_NS) == answer(20_000)


def test_an_unreachable_peer_costs_the_others_nothing(nic):
    sender = nic.open(nic.sender())
    nic.text("unreachable").value = b"::ffff:127.0.0.9"
    sender.send([probe(50_000, dst="127.0.0.9"), probe(50_001, dst="127.0.0.9"), probe(50_002)])
    assert [packet[1] for packet in nic.flush(sender)] == [50_002]
    assert (sender.counters["unreachable"], sender.obstacles) == (2, {})


def test_a_nic_that_ignores_labels_teaches_nothing_and_is_given_up(nic):
    sender = nic.open(nic.sender())
    nic.number("ignores_labels").value = 1
    sender.send(probe(60_000 + n) for n in range(8))
    settles(lambda: len(nic.wire()), 8)
    assert [sender.as_asked(answer(packet[1]), LATER_NS) for packet in nic.wire()] == [None] * 8
    sender.send([probe(60_000)])
    assert sender.obstacles == {SRC: Blindness.LABEL_IGNORED}
    settles(lambda: nic.number("open_objects").value, 0)


def test_answers_to_an_earlier_agent_and_odd_strays_do_not_condemn_the_nic(nic):
    sender = nic.open(nic.sender())
    for now_ns, count in ((SECOND_NS, 100), (LATER_NS, 7), (LATER_NS, 7)):
        assert not any(sender.as_asked(answer(50_000 + n), now_ns) for n in range(count))
        assert sender.as_asked(answer(65_534), now_ns)
    sender.send([probe(60_000)])
    assert len(nic.flush(sender)) == 1


@pytest.mark.parametrize(
    "call", ["ibv_open_device", "ibv_alloc_pd", "ibv_create_cq", "ibv_create_qp", "send"]
)
def test_a_failure_is_named_and_the_device_is_tried_again(nic, monkeypatch, call):
    nic.text("refused_call").value, nic.number("fails_sends").value = call.encode(), call == "send"
    sender = nic.sender()
    eventually(lambda: sender.send([probe(50_000)]) or sender.obstacles)
    assert sender.obstacles == {SRC: Blindness.NOT_SENT}
    why = "a probe's send failed with status 2" if call == "send" else f"{call}: Cannot allocate memory"
    assert sender.describe()[SRC] == {"backend": None, "note": f"no verbs: {why}"}
    nic.text("refused_call").value, nic.number("fails_sends").value = b"", 0
    monkeypatch.setattr(verbs_thread, "_RETRY_AFTER_S", 0)
    settles(lambda: sender.obstacles, {})
    nic.open(sender)


def test_auto_turns_to_the_raw_socket_for_a_header_or_without_the_library(nic):
    def raw_attempts(sender):
        counters = sender.counters
        return (
            counters["sent"] - counters["sent_by_verbs"] + counters["not_permitted"] + counters["send_errors"]
        )

    sender = nic.open(nic.sender(backend="auto"), "::1", "::1")
    before = raw_attempts(sender)
    sender.send([Probe("::1", "::1", 50_000, 0, "ioam"), Probe("::1", "::1", 50_001, 0, "ifa")])
    assert [packet[1] for packet in nic.flush(sender, "::1", "::1")] == [50_001]
    assert raw_attempts(sender) == before + 1

    sender = nic.sender(backend="auto", verbs_library="/no/such.so")
    note = eventually(lambda: sender.send([probe(50_000)]) or sender.describe().get(SRC, {}).get("note"))
    assert note.startswith("no verbs: cannot load the verbs library: /no/such.so")
    assert raw_attempts(sender) > 0


def test_verbs_with_a_header_is_refused(nic):
    with pytest.raises(ValidationError, match="cannot write the ioam header"):
        nic.settings(format="IOAM")


def test_doctor_says_yes_only_on_evidence(nic):
    (port,) = read_ports(nic.settings().host.sysfs)

    def verdict(**evidence):
        sender = {
            "backend": "verbs",
            "note": None,
            "peers": 3,
            "predicted": 0,
            "unpredictable": {},
        } | evidence
        return probes_verdict(port, nic.settings(), {"probes": {SRC: sender}})

    assert verdict().answer == probes_verdict(port, nic.settings(), {}).answer == "untested"
    assert verdict(predicted=2).answer == "yes"
    misled = verdict(predicted=1, unpredictable={str(Blindness.MISLED): 2})
    assert (misled.answer, "QP number" in misled.configure) == ("no", True)
    assert misled.reason.endswith("different paths, so the agent learns from its own moves")
    assert probes_verdict(port, nic.settings(verbs_library="/no/such.so")).answer == "no"
