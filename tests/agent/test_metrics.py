"""A real agent's /metrics."""

import asyncio
import re
import socket
import ssl
from contextlib import ExitStack, closing

import httpx
import pytest

from hopsteer_agent.metrics_server import MAX_CONNECTIONS, MetricsServer
from hopsteer_agent.settings import MetricsSettings
from hopsteer_agent.status import read_status
from tests.support import needs
from tests.support.daemons import Agent, eventually, free_port, operate
from tests.support.prometheus import promtool, samples, undocumented, withdrawn
from tests.support.rig import QP, Rig

pytestmark = needs.linux

TOKEN, OLDER_TOKEN = "a" * 20, "b" * 20


def url_of(agent):
    return httpx.URL(re.search(r"metrics are at (\S+)", agent.log)[1])


def get(url, method="GET", **options):
    return httpx.request(method, url, trust_env=False, timeout=30, **options)


@pytest.fixture
def rig(folder):
    with ExitStack() as stack:
        yield Rig(folder, stack, "--mode", "active", "--metrics", "127.0.0.1:0")


@needs.promtool
def test_metrics_follow_a_move_and_pass_promtool(rig):
    before = samples(get(url_of(rig.agent)).text)
    assert before["hopsteer_agent_moves_total", "judged"] == 0
    assert not {"hopsteer_agent_worst_queue_bytes", "hopsteer_agent_controller_connected"} & before.keys()
    rig.register(job="secret-project")
    rig.meet_loss("judged")
    eventually(lambda: samples(get(url_of(rig.agent)).text)["hopsteer_agent_moves_total", "judged"])
    text = get(url_of(rig.agent)).text
    after, status = samples(text), read_status(rig.agent.folder)
    assert after["hopsteer_agent_moves_total", "applied"] == status["counters"]["moves"]["applied"] == 1
    assert after["hopsteer_agent_queue_pairs", "true"] == after["hopsteer_agent_mode", "active"] == 1
    assert after["hopsteer_agent_tick_seconds_count"] > before["hopsteer_agent_tick_seconds_count"]
    assert after["process_resident_memory_bytes"] > 10e6
    assert "secret-project" not in text
    assert QP.dst not in text
    assert withdrawn(text, is_agent=True) == []
    assert (promtool("check", "metrics", stdin=text), undocumented(text, "hopsteer_agent_")) == ("", [])
    assert "_total" in promtool("check", "metrics", stdin=text.replace("moves_total", "moves"))


def test_a_queue_that_the_agent_cannot_leave_shows_as_trouble(rig):
    def figures():
        rig.feed(queue_bytes=90_000)
        found = samples(get(url_of(rig.agent)).text)
        return found["hopsteer_agent_queue_pairs_troubled", "queue"] and found

    found = eventually(figures)
    assert found["hopsteer_agent_worst_queue_bytes"] == 90_000
    assert found["hopsteer_agent_queue_pairs", "false"] == found["hopsteer_agent_queue_pairs_seen"] == 1


def test_odd_callers_are_answered_or_dropped_and_shut_nobody_out(rig):
    url = url_of(rig.agent)
    for sent in [b"\x16\x03\x01 junk\r\n\r\n", b"GET /" + b"x" * 40_000, b"\r\n\r\n", b"GET /metrics"]:
        rig.stack.enter_context(socket.create_connection((url.host, url.port))).sendall(sent)
    idle = [socket.create_connection((url.host, url.port), 30) for _ in range(MAX_CONNECTIONS + 1)]
    for sock in idle:
        rig.stack.enter_context(sock)
    assert get(url).headers["content-type"].startswith("text/plain; version=0.0.4")
    assert idle[0].recv(1) == b""
    assert (get(url, "HEAD").status_code, get(url, "POST").status_code) == (200, 405)
    assert get(url.join("/")).status_code == 404


def test_with_tls_and_a_token_file_only_its_tokens_are_let_in(folder):
    assert operate("credentials", "tls", "127.0.0.1", "--state-dir", folder).returncode == 0
    (folder / "scrape.token").write_bytes(f"\ufeff{TOKEN}\r\n\r\n{OLDER_TOKEN}\r\n".encode())
    (folder / "agent.toml").write_text(
        '[metrics]\nlisten = "127.0.0.1:0"\ntoken_file = "scrape.token"\n'
        'tls_cert = "controller.pem"\ntls_key = "controller.key"\n[feedback]\nlisten = "127.0.0.1:0"'
    )
    with Agent(folder / "a", "--config", folder / "agent.toml", "--no-capture", "--address", QP.src) as agent:
        trust = ssl.create_default_context(cafile=folder / "ca.pem")
        given = [f"Bearer {TOKEN}", f"bearer {OLDER_TOKEN}", f"Basic {TOKEN}", "Bearer", f"Bearer {TOKEN}x"]
        answers = [get(url_of(agent), verify=trust, headers={"Authorization": value}) for value in given]
        assert [answer.status_code for answer in answers] == [200, 200, 401, 401, 401]
        with pytest.raises(httpx.TransportError):
            get(url_of(agent).copy_with(scheme="http"))


def test_listening_beyond_loopback_must_be_protected_or_chosen(folder):
    refusal = operate("agent", "--metrics", "0.0.0.0:7473", "--check")
    assert (refusal.returncode, "metrics.public = true" in refusal.stderr) == (2, True)
    (folder / "agent.toml").write_text("metrics.public = true")
    chosen = operate("agent", "--config", folder / "agent.toml", "--metrics", "0.0.0.0:7473", "--check")
    assert chosen.returncode == 0


def test_a_scrape_that_fails_is_answered_and_logged_once(caplog, monkeypatch):
    monkeypatch.setattr("hopsteer_agent.metrics_server._REUSE_FOR_S", -1)
    address, counts = f"127.0.0.1:{free_port()}", ["lost", "lost", "7"]

    async def scrape():
        return b"count %d\n" % int(counts.pop(0))

    async def scrape_thrice():
        with closing(MetricsServer(MetricsSettings(listen=address), scrape)) as server:
            serving = asyncio.create_task(server.run())
            answers = [await asyncio.to_thread(get, f"http://{address}/metrics") for _ in range(3)]
            serving.cancel()
            await asyncio.wait([serving])
        return [answer.status_code for answer in answers]

    assert asyncio.run(scrape_thrice()) == [500, 500, 200]
    assert caplog.text.count("ValueError: invalid literal") == 1
