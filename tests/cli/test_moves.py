"""`hopsteer moves`, from a real controller and from agents' logs."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from hopsteer_proto.v1 import controller_pb2 as pb
from tests.support import needs
from tests.support.agent_stream import agent
from tests.support.daemons import Controller, eventually, hopsteer, operate
from tests.support.rig import Rig

# As the first release wrote it: a shadow move, a decline, and two moves with one ID, across a restart.
LINES = (Path(__file__).parents[1] / "release/0.1.0/agent/moves.jsonl").read_text().splitlines()
HOSTILE = "a\x1b[2J\n\x9b[bold]b"
ESCAPED = r"a\x1b[2J\n\x9b[bold]b"


def listed(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["moves"]


def outcomes(result):
    return [(move["job"], move["stage"]) for move in listed(result)]


def changed(line, **fields):
    return json.dumps(json.loads(line) | fields)


@pytest.fixture
def read(folder):
    def read_log(lines, *flags):
        (folder / "moves.jsonl").write_text("\n".join(lines))
        return operate("moves", "--run-dir", folder, "--state-dir", folder, *flags)

    return read_log


@needs.linux
def test_the_controller_and_the_log_tell_the_same_story_of_a_move(folder):
    with ExitStack() as stack:
        controller = stack.enter_context(Controller(folder / "c"))
        assert "No moves. --all adds" in controller.operate("moves").stdout
        rig = Rig(folder, stack, "--mode", "active", *controller.agent_flags)
        rig.meet_loss("declined")
        rig.register("[red]4711")
        rig.meet_loss("judged")
        eventually(lambda: outcomes(controller.operate("moves", "--json")) == [("[red]4711", "judged")])
        eventually(lambda: (None, "declined") in outcomes(controller.operate("moves", "--json", "--all")))

        (central,), (local,) = (listed(end.operate("moves", "--json")) for end in (controller, rig.agent))
        assert (central["host"], local["host"]) == ("a", None)
        assert central["elapsed_ms"] == pytest.approx(local["elapsed_ms"], abs=2)
        assert local | {key: central[key] for key in ("host", "time", "elapsed_ms")} == central
        assert (local["from_port"], local["to_port"], local["reason"]) == (
            rig.bad_port,
            rig.sender.port,
            "cured",
        )
        text = controller.operate("moves").stdout
        assert "  a  job [red]4711  127.0.0.1 -> 127.0.0.2 QP 7\n  Evidence  " in text
        assert "% loss at switch 101 port 11" in text
        assert f"To        port {rig.sender.port}, 101:12 > 102:1\n  Outcome   judged after " in text
    stopped = hopsteer("moves", "--local", "--run-dir", rig.agent.folder)
    assert (stopped.returncode, "add its --state-dir" in stopped.stderr) == (1, True)
    assert listed(rig.agent.operate("moves", "--json", "--state-dir", rig.agent.folder)) == [local]


def test_the_controller_filters_moves_names_their_links_and_prints_their_words_as_text(folder):
    link = {"switch_id": 101, "egress_port": 49}
    plan = pb.Evidence(signal="plan", links=[link], contention=2, planned_load=1)
    news = {
        "gpu1": [
            pb.Move(move_id=1, job="vision", stage="STAGE_REQUESTED", time_ns=9 * 10**12),
            pb.Move(move_id=1, job="vision", stage="STAGE_SEEN", time_ns=8 * 10**12),
            pb.Move(move_id=2, job=HOSTILE, reason=HOSTILE, stage="STAGE_FAILED", time_ns=2**64 - 1),
        ],
        "gpu2": [pb.Move(move_id=1, stage="STAGE_APPLIED", evidence=plan, plan_epoch=4, from_path=[link])],
    }
    with Controller(folder, "--topology", needs.PROJECT / "examples/topology.json") as controller:

        def found(*flags):
            return outcomes(controller.operate("moves", "--json", *flags))

        for name, moves in news.items():
            with agent(controller, name) as stream:
                stream.send(move_news=pb.MoveNews(moves=moves))
                eventually(lambda name=name: found("--host", name))
        assert found("--host", "gpu*") == [(None, "applied"), ("vision", "seen"), (HOSTILE, "failed")]
        assert found("--job", "vis*") == [("vision", "seen")]
        assert found("--host", "gpu2") == found("--limit", 1) == [(None, "applied")]
        text = controller.operate("moves").stdout
    assert text.count(ESCAPED) == 2
    assert "planned, to take the load from 200% to 100% by leaving leaf1 -> spine1 (plan 4)" in text


def test_a_log_from_the_first_release_is_read(read):
    moves = listed(read(LINES, "--json", "--all"))
    assert [(move["job"], move["stage"], move["to_port"], move["elapsed_ms"]) for move in moves] == [
        ("language", "judged", 44937, 87),
        ("vision", "judged", 48179, 90),
        (None, "declined", None, None),
        ("vision", "shadow", 50104, None),
    ]
    assert [move["evidence"]["loss_ratio"] for move in moves] == [0.1] * 4
    assert outcomes(read(LINES, "--json", "--job", "v*")) == [("vision", "judged"), ("vision", "shadow")]
    text = read(LINES, "--limit", 1).stdout
    assert ("--limit shows more" in text, text.endswith("judged after 87 ms: cured\n")) == (True, True)


def test_a_move_is_joined_across_rotation_and_untimed_once_its_request_is_gone(read, folder):
    assert [move["elapsed_ms"] for move in listed(read(LINES[7:], "--json"))] == [None]
    assert "Outcome   judged: cured" in read(LINES[7:]).stdout
    (folder / "moves.jsonl.1").write_text(LINES[6])
    assert [move["elapsed_ms"] for move in listed(read(LINES[7:], "--json"))] == [87]


def test_control_characters_in_a_log_stay_text(read):
    assert (
        read([changed(LINES[1], job=HOSTILE, reason=HOSTILE, src=HOSTILE)], "--all").stdout.count(ESCAPED)
        == 3
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[0][:99], "not a whole JSON object"),
        (changed(LINES[0], version=2), "version 2 is not one that this release reads"),
        (changed(LINES[0], time="0001-01-01T00:00:00+00:00"), "time: "),
        (LINES[0].replace('"contention": 0.0', '"contention": NaN'), "evidence: "),
    ],
    ids=range(4),
)
def test_a_bad_line_is_named_and_spoils_no_other(read, line, cause):
    result = read([*LINES[:2], line, *LINES[2:]], "--json")
    assert len(listed(result)) == 3
    assert "skipped 1 line of the log" in result.stderr
    assert f"moves.jsonl: line 3: {cause}" in result.stderr
