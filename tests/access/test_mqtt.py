"""The MQTT output, against mosquitto."""

import asyncio
import json
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from hopsteer_controller.access.authority import Authority
from hopsteer_controller.outputs.broker import Broker
from hopsteer_controller.outputs.mqtt_client import MqttClient
from hopsteer_controller.outputs.outbox import Outbox
from hopsteer_controller.outputs.settings import MqttSettings
from hopsteer_controller.outputs.topics import Notice
from hopsteer_proto.isolations import Isolation, IsolationChange
from hopsteer_proto.records import Health, LinkChange, NamedLink
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.settings import load_settings
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from tests.support import needs
from tests.support.agent_stream import agent
from tests.support.daemons import Controller, eventually, free_port
from tests.support.mosquitto import Mosquitto, needs_mosquitto


def link(port, health=Health.FAILED, name=None):
    change = LinkChange(
        time_ns=1, link=Link(1, port), name=name, before=Health.UNKNOWN, health=health, reason=""
    )
    return Notice(f"{port}-{health}", 1, "link", change)


def isolation(node, is_isolated=True):
    held = Isolation(subject=node, node=node, reason="", actor="a", since_ns=1)
    change = IsolationChange(time_ns=1, isolation=held, is_isolated=is_isolated, actor="a", reason="")
    return Notice(f"{node}-{is_isolated}", 1, "isolation", change)


def drain(outbox):
    sent = []
    while letters := outbox.take(7, now_ns=5):
        outbox.confirm(letters)
        sent += letters
    return sent


def test_a_full_outbox_sheds_and_counts_link_events_but_no_isolation_and_no_state():
    outbox = Outbox(events_per_kind=10)
    outbox.add(isolation("gpu1"))
    for port in range(1000):
        outbox.add(link(port))
        outbox.add(link(port, Health.FAILED if port < 30 else Health.HEALTHY))
    sent = drain(outbox)
    assert [letter.path for letter in sent[:2]] == ["isolation/node/gpu1"] * 2
    assert [letter.path for letter in sent[2:] if letter.is_retained] == [f"link/1/-/{n}" for n in range(30)]
    gap, *events = (json.loads(letter.notice.payload()) for letter in sent[2:] if not letter.is_retained)
    assert (gap["gap"], len(events), outbox.shed) == ({"kind": "link", "missed": 1990}, 10, {"link": 1990})


def test_what_was_in_flight_when_the_connection_broke_is_sent_again():
    outbox = Outbox(events_per_kind=10)
    outbox.add(isolation("gpu1"))
    drain(outbox)
    outbox.add(isolation("gpu1", is_isolated=False))
    lost = outbox.take(7, now_ns=5)
    outbox.start_afresh()
    assert set(drain(outbox)) == set(lost)
    assert [(letter.is_retained, bool(letter.notice)) for letter in lost] == [(True, False), (False, True)]
    outbox.start_afresh()
    assert drain(outbox) == []


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"broker": "mqtt://b:1883"}, "write it as HOST:PORT"),
        ({"broker": "a..b:1883"}, "is not HOST:PORT"),
        ({"prefix": "a/#"}, "prefix: it must be"),
        ({"prefix": "$SYS"}, "prefix: it must be"),
        ({"password_file": "p"}, "needs a username"),
        ({"broker": "b.example:1883", "username": "u", "password_file": "p"}, "in the clear"),
    ],
)
def test_bad_settings(settings, problem):
    with pytest.raises(BadInputError, match=problem):
        load_settings(MqttSettings, None, settings)


@contextmanager
def publishing(notices, **settings):
    outbox, loop = Outbox(10), asyncio.new_event_loop()
    for notice in notices:
        outbox.add(notice)

    async def run():
        with suppress(asyncio.CancelledError):
            await Broker(MqttSettings(**settings), outbox, time.time_ns).run()

    task = loop.create_task(run())
    thread = threading.Thread(target=loop.run_until_complete, args=(task,))
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


def state_when(mosquitto, status, is_ready=lambda state: True):
    def probe():
        state = mosquitto.retained()
        return state.pop("status", {}).get("status") == status and is_ready(state) and [state]

    return eventually(probe)[0]


def test_a_cancellation_that_comes_with_the_brokers_answer_is_not_lost():
    async def race():
        answer = asyncio.get_running_loop().create_future()
        waiting = asyncio.create_task(MqttClient("127.0.0.1")._wait_for(answer, 60))
        await asyncio.sleep(0)
        answer.set_result(None)
        waiting.cancel()
        await asyncio.wait([waiting])
        return waiting.cancelled()

    assert asyncio.run(race())


@needs_mosquitto
def test_a_long_list_of_stale_topics_is_cleared_and_any_name_stays_one_level(folder):
    odd = link(0, name=NamedLink("leaf/1 +", "#é\n", ""))
    with Mosquitto(folder) as mosquitto:
        # More than the 1,000 messages that mosquitto queues for a client.
        with publishing(map(link, range(1200)), broker=mosquitto.address):
            assert len(state_when(mosquitto, "online")) == 1200
        state_when(mosquitto, "offline")
        mosquitto.publish("hopsteer/notes", '"not ours"')
        with publishing([odd], broker=mosquitto.address):
            state = state_when(mosquitto, "online")
    assert state.keys() == {"notes", "state/link/leaf%2F1%20%2B/%23%C3%A9%0A/-"}
    assert state["state/link/leaf%2F1%20%2B/%23%C3%A9%0A/-"]["link"]["to"] == "#é\n"


@needs_mosquitto
def test_a_password_and_tls_with_a_client_certificate(folder, caplog):
    authority, port = Authority.create(), free_port()
    pairs = {"ca": authority.pair, "broker": authority.for_server(["b"], 1)}
    for stem, pair in (pairs | {"client": authority.for_client("c", 1, is_host=False)}).items():
        (folder / f"{stem}.pem").write_text(pair.certificate)
        (folder / f"{stem}.key").write_text(pair.key)
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", "hop", "open sesame"], check=True)
    files = {"cafile": "ca.pem", "certfile": "broker.pem", "keyfile": "broker.key", "password_file": "users"}
    listener = [f"listener {port} 127.0.0.1", "require_certificate true"]
    listener += [f"{key} {folder / name}" for key, name in files.items()]
    (folder / "password").write_text("wrong")
    ours = {
        "ca_file": "ca.pem",
        "cert_file": "client.pem",
        "key_file": "client.key",
        "password_file": "password",
    }
    settings = {key: folder / name for key, name in ours.items()} | {
        "broker": f"127.0.0.1:{port}",
        "username": "hop",
    }
    with Mosquitto(folder, "\n".join(listener)) as mosquitto:
        with publishing([], **settings | {"ca_file": None}):
            eventually(lambda: "certificate verify failed" in caplog.text)
        with publishing([isolation("gpu1")], **settings):
            eventually(lambda: "Not authorized" in caplog.text)
            (folder / "password").write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
            assert state_when(mosquitto, "online").keys() == {"state/isolation/node/gpu1"}


def report(stream, *, lost):
    hops = tuple(HopSummary(switch, 1, port, 0, 0) for switch, port in ((101, 49), (201, 2), (102, 1)))
    counts = dict.fromkeys(("packets", "requests", "samples"), 900) | {"psn_advance": 900 + lost}
    rows = [QpSummary(QpKey("10.0.1.1", "10.0.2.1", 7), 50_000, hops=hops, lost=lost, gaps=lost, **counts)]
    stream.report(next(stream.sequences), rows)
    stream.ask()


@needs_mosquitto
def test_a_controller_keeps_the_broker_in_step_through_the_death_of_either(folder):
    flags = ("--topology", needs.PROJECT / "examples/topology.json", "--no-plan")
    gpu1, gpu2 = (f"state/isolation/node/{name}" for name in ("gpu1", "gpu2"))
    bad_link = "state/link/leaf1/spine1/Ethernet49"
    with (
        Mosquitto(folder) as mosquitto,
        Controller(folder / "c", *flags, "--mqtt", mosquitto.address) as controller,
    ):
        assert state_when(mosquitto, "online") == {}
        events = mosquitto.follow()
        with agent(controller, "gpu2") as stream, controller.client() as client:
            report(stream, lost=0)
            eventually(
                lambda: {"events/node/gpu2", "events/link/leaf1/spine1/Ethernet49"} <= dict(events()).keys()
            )
            assert (dict(events())["events/node/gpu2"]["node"]["health"], mosquitto.retained().keys()) == (
                "healthy",
                {"status"},
            )
            report(stream, lost=100)
            client.isolate("gpu1", reason='"bad" optic')
            (finding,) = eventually(client.findings)
            awaited = {gpu1, bad_link, f"state/incident/{finding.id}"}
            state = state_when(mosquitto, "online", lambda state: awaited <= state.keys())
            assert state[gpu1]["isolation"]["isolation"]["reason"] == '"bad" optic'
            assert (state[bad_link]["version"], state[bad_link]["link"]["health"]) == (1, "degraded")
            assert state[f"state/incident/{finding.id}"]["incident"]["cause"] == "silent_loss"
            eventually(lambda: f"events/incident/{finding.id}" in dict(events()))
            ids = [payload["id"] for _, payload in events()]
            assert len(set(ids)) == len(ids)

            mosquitto.process.send_signal(signal.SIGSTOP)
            client.release("gpu1")
            report(stream, lost=100)
            mosquitto.kill()
            client.isolate("gpu2", reason="while the broker is away")
            mosquitto.start()
            state = state_when(mosquitto, "online")
            assert state.keys() & {gpu1, gpu2, bad_link} == {gpu2, bad_link}

        controller.kill()
        state_when(mosquitto, "offline")
        for stale in (gpu1, "state/link/leaf2/spine1/49"):
            mosquitto.publish(f"hopsteer/{stale}", "{}")
        controller.start()
        state = state_when(mosquitto, "online")
        assert state.keys() & {gpu1, gpu2, "state/link/leaf2/spine1/49"} == {gpu2}
        with controller.client() as client:
            # The kill may have come before the fault reached the disk. Either way, the two must agree.
            def is_degraded():
                return Link(101, 49) in [status.link for status in client.links(health=[Health.DEGRADED])]

            state_when(mosquitto, "online", lambda state: (bad_link in state) == is_degraded())
            client.release("gpu2")
        controller.process.terminate()
        assert controller.process.wait(10) == 0
        assert gpu2 not in state_when(mosquitto, "offline")
