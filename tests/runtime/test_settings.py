import re

import pytest

from hopsteer_agent.settings import AgentSettings
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.settings import load_settings
from tests.support.needs import PROJECT

CLEAN = 'mode = "active"\nstate_dir = "state"\n\n[policy]\nqueue_bytes = 5\n[telemetry]\nioam_clock = "ptp"\n'


@pytest.fixture
def load(tmp_path):
    def load(content, **flags):
        (tmp_path / "a.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(AgentSettings, tmp_path / "a.toml", flags)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("mode", "Mode")
        .replace("active", "ACTIVE")
        .replace("[policy]", "[Policy]")
        .replace("ptp", "PTP"),
        CLEAN.replace("queue_bytes = 5", 'queue-bytes = "5"'),
    ],
    ids=range(6),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


def test_flags_win_and_paths_start_beside_the_file(load, tmp_path):
    settings = load(CLEAN, **{"policy.queue_bytes": 9, "mode": None})
    assert (settings.policy.queue_bytes, settings.mode, settings.state_dir) == (
        9,
        "active",
        tmp_path / "state",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('mdoe = "active"', "mdoe: unknown key; did you mean mode?"),
        ("patience_ms = 5", "patience_ms: unknown key; did you mean policy.patience_ms?"),
        ("[telemetry]\nsample = true", "telemetry.sample: unknown key; did you mean telemetry.sampled?"),
        ('mode = "on"', "mode: input should be 'shadow', 'canary' or 'active', not 'on'"),
        ("[policy]\nmargin = nan", "policy.margin: input should be a finite number"),
        ("[policy]\nqueue_bytes = true", "policy.queue_bytes: it must be a number, not true or false"),
        ("[telemetry]\nifa_protocol = 999", "telemetry: ifa_protocol is 999; it must be from 1 to 255"),
        (
            '[[feedback.peers]]\naddresses = ["gpu1"]',
            "feedback.peers.0.addresses.0: 'gpu1' is not an IP address",
        ),
        ('[feedback]\nlisten = "fd00::1:7472"', "feedback.listen: 'fd00::1:7472' is not HOST:PORT"),
        ('[controller]\naddress = "c:1"', "controller: an address needs a token_file"),
        ("\n\nmode = active", "not valid TOML: Invalid value (at line 3, column 8): 'mode = active'"),
        ('mode =\xa0"active"', r"not valid TOML: Invalid value (at line 1, column 7): 'mode =\xa0"),
        ('state_dir = ""', "state_dir: '' is not a path"),
        ('name = "two words"', "name: 'two words' is not a name"),
        ('mode = "shadow"\nMODE = "active"', "mode is given twice"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a" + ".a" * 2000 + " = 1", "nested too deeply"),
        ("\n[policy]\nqueue_bytes = " + "9" * 5000, "line 3: the number has too many digits"),
        ("mode = 0x" + "f" * 5000, "line 1: the number has too many digits"),
        (b'\nname = "caf\xe9"', "line 2 is not UTF-8"),
    ],
    ids=range(20),
)
def test_a_bad_file_names_the_place_and_the_cause(load, content, message):
    with pytest.raises(BadInputError, match=re.escape(f"a.toml: {message}")):
        load(content)


@pytest.mark.parametrize(
    ("name", "model", "pages"),
    [
        ("agent", AgentSettings, ("telemetry", "access", "counters", "probes")),
        (
            "controller",
            ControllerSettings,
            ("access", "gauges", "why", "isolation", "placement", "mqtt", "influxdb", "high-availability"),
        ),
    ],
    ids=["agent", "controller"],
)
def test_the_examples_load_and_the_manual_lists_every_key(name, model, pages):
    settings = load_settings(model, PROJECT / f"examples/{name}.toml", {}).model_dump()
    manual = "".join((PROJECT / f"docs/{page}.md").read_text() for page in (name, *pages))
    keys = [
        key for outer, value in settings.items() for key in (value if isinstance(value, dict) else [outer])
    ]
    assert [key for key in keys if not re.search(rf"[`.]{key}`", manual)] == []


def test_secrets_survive_editors_and_short_ones_are_refused(tmp_path):
    path = tmp_path / "token"
    path.write_bytes("# new first\r\n 0123456789abcdef \r\n\r\nfedcba9876543210".encode("utf-8-sig"))
    assert read_secrets(path) == ["0123456789abcdef", "fedcba9876543210"]
    path.write_text("\nhunter2\n")
    with pytest.raises(BadInputError, match="line 2 must be 16 to 512"):
        read_secrets(path)
