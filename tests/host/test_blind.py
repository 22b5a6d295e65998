"""Rehashing on counters alone, against a model in which a port's remainder by four is its path."""

from random import Random

import pytest

from hopsteer_agent.steering.blind import Count
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_proto.move_text import describe_evidence
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import HopSummary, QpKey, QpSummary

SRC, STEP_NS = "10.0.0.1", SECOND_NS // 2


class Host:
    def __init__(self, paths, *, bad=(0,), seed=1, mode="active", error=None, blind_rehash=True):
        settings = PolicySettings(blind_rehash=blind_rehash, probes_per_s=0)
        self.steering, self.bad, self.error = Steering(settings, mode, Random(seed)), bad, error
        self.ports = {QpKey(SRC, "10.0.0.2", number): 50_000 + path for number, path in enumerate(paths)}
        self.now_ns, self.events, self.asked, self.reordered = SECOND_NS, [], 0, 0
        for qp, port in self.ports.items():
            self.steering.register(qp, port, self.now_ns)

    @property
    def losing(self):
        return sum(port % 4 in self.bad for port in self.ports.values())

    def reasons(self, stage):
        return [event.reason for event in self.events if event.stage == stage]

    def run(self, seconds, *, packets=100_000):
        for _ in range(2 * seconds):
            self.now_ns += STEP_NS
            losses, self.reordered = self.losing * packets // 100 + self.reordered, 0
            count = Count(self.now_ns - STEP_NS, packets * len(self.ports), losses)
            self.steering.blind.observe("mlx5_0/1", [SRC], count, self.now_ns)
            actions = self.steering.tick(self.now_ns)
            self.events += actions.events
            for move_id, qp, port in actions.set_ports:
                self.asked += 1
                if not self.error:
                    self.ports[qp], self.reordered = port, 5000
                self.steering.acknowledge(qp, move_id, self.error, self.now_ns)
        return self


@pytest.mark.parametrize("seed", range(10))
def test_the_losing_qp_of_four_is_found_and_then_all_are_left_alone(seed):
    host = Host([1, 2, 0, 3], seed=seed).run(300)
    asked = host.asked
    assert (host.losing, host.reasons("judged")[-1], host.run(100).asked) == (0, "cured", asked)
    assert "seen" not in [event.stage for event in host.events]
    assert describe_evidence(host.events[0].evidence) == "0.2% loss by the NIC's counters"


def test_a_trial_that_did_harm_is_undone():
    host = Host([3, 3, 0], bad=(0, 1, 2)).run(8)
    tried, undone = [event for event in host.events if event.stage == "requested"][:2]
    assert (host.reasons("judged")[0], undone.reason) == ("worse", "undoing a move that did harm")
    assert (undone.qp, undone.to_port) == (tried.qp, tried.from_port)


def test_loss_that_no_path_avoids_is_tried_ever_more_rarely():
    host = Host([0, 1, 2, 3], bad=range(4)).run(1200)
    asked = host.asked
    assert (6 < asked <= 17, host.run(1200).asked - asked) == (True, 2)
    assert set(host.reasons("judged")) == {"still in trouble"}


def test_a_job_that_rests_is_not_called_cured():
    host = Host([0], bad=range(4)).run(2).run(70, packets=0)
    assert (host.asked, host.reasons("judged")) == (1, [])
    assert host.reasons("failed")[0].startswith("unconfirmed")


def test_one_burst_of_loss_moves_nothing():
    host = Host([0]).run(1)
    host.bad = ()
    assert host.run(10).asked == 0


def test_it_is_off_by_default_and_obeys_the_mode_and_freezes():
    assert not PolicySettings().blind_rehash
    off, shadow, frozen = Host([0], blind_rehash=False), Host([0], mode="shadow"), Host([0])
    frozen.steering.scope.local_freezes = ("*",)
    assert [host.run(9).asked for host in (off, shadow, frozen)] == [0, 0, 0]
    assert (off.events, shadow.reasons("shadow")) == ([], ["blind rehash"])
    assert frozen.reasons("declined") == ["steering is frozen"]


def test_a_qp_that_cannot_be_moved_is_asked_once():
    host = Host([0], error="EOPNOTSUPP").run(30)
    assert (host.asked, host.reasons("failed")) == (1, ["the job answered EOPNOTSUPP"])


def test_it_stands_aside_while_telemetry_shows_paths():
    host = Host([0])
    ((qp, port),) = host.ports.items()
    host.steering.observe(
        QpSummary(qp, port, packets=1, requests=1, hops=(HopSummary(1, 1, 1),)), host.now_ns
    )
    assert (host.run(9).asked, host.run(3).asked) == (0, 1)
