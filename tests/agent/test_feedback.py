import hashlib
import hmac
import struct

import pytest

from hopsteer_agent.feedback.datagrams import FeedbackCodec
from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.settings import PeerSettings
from hopsteer_runtime.addresses import Endpoint
from hopsteer_telemetry import HopSummary, QpKey, QpSummary

KEY, HERE, THERE = "0123456789abcdef", Endpoint("10.0.0.1", 1), Endpoint("10.0.0.2", 2)
SUMMARY = QpSummary(
    QpKey("fd00::1", "fd00::2", 7), 50_000, 400, 1000, packets=9, lost=-2, hop_format="ioam",
    hops=(HopSummary(101, None, 11, 5000, 40),),
)  # fmt: skip


def seal(codec, summaries=(SUMMARY,)):
    (datagram,) = codec.seal(summaries, THERE)
    return datagram.payload


def shake_hands(sender, listener):
    summaries, challenge = listener.open(seal(sender), HERE, 1000)
    assert (summaries, challenge.to) == ([], HERE)
    return sender.open(challenge.payload, THERE, 0)[1].payload


@pytest.fixture
def pair():
    sender, listener = FeedbackCodec([KEY]), FeedbackCodec([KEY])
    assert listener.open(shake_hands(sender, listener), HERE, 1000) == ([SUMMARY], None)
    return sender, listener


def test_a_datagram_written_from_the_documented_layout_is_accepted():
    def signed(nonce):
        row = [7, 50_000, 0b101011, 600, 9, 0, 0, 0, -2, *[0] * 9, -1, -1, 101, -1, 11, 5000, 40, *[-1] * 5]
        addresses = bytes.fromhex("fd00" + "00" * 13 + "01" + "fd00" + "00" * 13 + "02")
        data = (
            b"HS\x01\x01"
            + struct.pack("!QQ", 5, 1)
            + nonce
            + bytes((16, 1))
            + addresses
            + struct.pack("!30q", *row)
        )
        return data + hmac.new(KEY.encode(), data, hashlib.sha256).digest()[:16]

    listener = FeedbackCodec([KEY])
    challenge = listener.open(signed(bytes(8)), HERE, 1000)[1].payload
    assert listener.open(signed(challenge[20:28]), HERE, 1000) == ([SUMMARY], None)


def test_a_replay_is_refused_but_reordering_is_not(pair):
    sender, listener = pair
    first, second = seal(sender), seal(sender)
    assert [len(listener.open(data, HERE, 1000)[0]) for data in (second, first, second, first)] == [
        1,
        1,
        0,
        0,
    ]
    assert listener.refused == {"replayed": 2}


def test_a_datagram_held_back_past_the_window_is_refused(pair):
    sender, listener = pair
    held = seal(sender)
    for _ in range(64):
        listener.open(seal(sender), HERE, 0)
    assert listener.open(held, HERE, 0)[0] == []


def test_a_replay_after_a_restart_is_refused_and_the_sender_recovers(pair):
    sender, restarted = pair[0], FeedbackCodec([KEY])
    recorded = seal(sender)
    assert restarted.open(recorded, HERE, 0)[0] == []
    assert restarted.open(shake_hands(sender, restarted), HERE, 1000)[0] == [SUMMARY]
    assert restarted.open(recorded, HERE, 0)[0] == []


def test_an_old_challenge_cannot_derail_a_stream():
    sender, old, new = (FeedbackCodec([KEY]) for _ in range(3))
    old_challenge = old.open(seal(sender), HERE, 0)[1].payload
    shake_hands(sender, new)
    assert sender.open(old_challenge, THERE, 0) == ([], None)
    assert new.open(seal(sender), HERE, 1000)[0] == [SUMMARY]


def test_any_change_or_cut_is_refused_without_an_answer(pair):
    sender, listener = pair
    data = seal(sender)
    for at in range(len(data)):
        assert listener.open(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], HERE, 0) == ([], None)
        assert listener.open(data[:at], HERE, 0) == ([], None)
    assert listener.refused.total() == 2 * len(data)


def test_keys_can_be_rotated(pair):
    sender, listener = pair
    sender.set_keys(["the next key, long enough", KEY])
    assert listener.open(seal(sender), HERE, 1000)[0] == []
    listener.set_keys([KEY, "the next key, long enough"])
    assert listener.open(seal(sender), HERE, 1000)[0] == [SUMMARY]


def test_many_summaries_fit_datagrams_that_no_link_fragments(pair):
    sender, listener = pair
    payloads = [datagram.payload for datagram in sender.seal([SUMMARY] * 50, THERE)]
    assert max(map(len, payloads)) <= 1280 - 48
    assert [s for payload in payloads for s in listener.open(payload, HERE, 1000)[0]] == [SUMMARY] * 50


def test_the_directory_prefers_settings_then_the_controller_then_networks():
    peers = [PeerSettings(addresses="FD00:0::1", agent="[fd00::9]:1"), PeerSettings(addresses=["fd00::/64"])]
    directory = Directory(peers, own_port=7472)
    directory.learn(endpoints={"fd00::1": "10.0.0.1:2", "fd00::2": "10.0.0.2:2"})
    found = [directory.find(address) for address in ("fd00::1", "fd00::2", "fd00::3", "10.9.9.9")]
    assert found == [("fd00::9", 1), ("10.0.0.2", 2), ("fd00::3", 7472), None]
    assert directory.unknown == {"fd00::3", "10.9.9.9"}


def test_a_bad_entry_from_the_controller_costs_no_other(caplog):
    directory = Directory([], own_port=1)
    assert directory.learn(endpoints={"gpu1": "10.0.0.1:2", "10.0.0.2": "*", "10.0.0.3": "10.0.0.3:2"})
    assert (directory.find("10.0.0.2"), directory.find("10.0.0.3")) == (None, ("10.0.0.3", 2))
    assert "'gpu1' is not an IP address" in caplog.text


@pytest.mark.parametrize("keys", ['["\\ud800"]', '"secret"', "[null]"])
def test_cached_keys_that_are_not_texts_are_not_used(tmp_path, keys):
    (tmp_path / "cache").write_text(f'{{"version": 1, "keys": {keys}, "endpoints": {{}}}}')
    directory = Directory([], own_port=1)
    directory.load_cache(tmp_path / "cache")
    assert directory.keys == []


def test_a_version_1_cache_opens(tmp_path):
    text = '{"version": 1, "keys": ["k"], "endpoints": {"10.0.0.2": "[fd00::2]:7472"}}'
    (tmp_path / "cache").write_text(text)
    directory = Directory([], own_port=1)
    directory.load_cache(tmp_path / "cache")
    assert (directory.keys, directory.find("10.0.0.2"), directory.cache_text()) == (
        ["k"],
        ("fd00::2", 7472),
        text,
    )


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 2}', '{"version": 1, "keys": [], "endpoints": {"x": 1}}']
)
def test_a_damaged_cache_is_only_a_warning(tmp_path, caplog, text):
    (tmp_path / "cache").write_text(text)
    Directory([], own_port=1).load_cache(tmp_path / "cache")
    assert "ignoring the cached directory" in caplog.text
