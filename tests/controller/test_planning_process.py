"""Offers in and plans out, through a real controller process."""

import asyncio
import os
import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.pace import Pace
from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.server import planning_process
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_controller.server.planning_process import PlanningProcess
from hopsteer_proto.plan_messages import offer_to_message, plan_from_message
from hopsteer_runtime.units import SECOND_NS
from tests.controller.test_server import agent
from tests.support import needs
from tests.support.daemons import Controller, eventually, settles
from tests.support.offered_fabric import colliding, follow, offer, summaries


def children(controller):
    pid = controller.process.pid
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def send_collision(stream, sequence=4):
    stream.send(offer=offer_to_message(offer(colliding(), sequence=sequence)))
    stream.report(sequence, summaries(colliding()))


def next_plan(stream):
    return next(plan_from_message(reply.plan) for reply in stream.replies if reply.HasField("plan"))


def test_an_offer_gets_a_plan_while_other_agents_send_bad_ones(folder):
    good = offer(colliding())
    ragged = offer_to_message(good)
    ragged.paths.hops.append(3)
    bad = {
        "ragged": ragged,
        "wordy": offer_to_message(replace(good, queue_pairs=[good.queue_pairs[0]._replace(job="x" * 9999)])),
        "large": offer_to_message(replace(good, queue_pairs=good.queue_pairs * 513)),
    }
    # The planner's process gets the topology too.
    with Controller(folder, "--topology", needs.PROJECT / "examples/topology.json") as controller:
        for name, message in bad.items():
            with agent(controller, name) as stream:
                stream.send(offer=message)
                eventually(lambda name=name: f"agent {name} sent a malformed offer" in controller.log)
        with agent(controller) as stream:
            assert next(stream.replies).welcome.makes_plans
            send_collision(stream)
            plan = next_plan(stream)
        assert (plan.offer_sequence, plan.lifetime_ns) == (4, 10 * SECOND_NS)
        assert len(follow(plan, colliding())) == 1
        assert f"plan {plan.epoch} moves 1 QP" in controller.log


def test_with_no_plan_there_is_no_planner_and_no_plan(folder):
    with Controller(folder, "--no-plan") as controller, agent(controller) as stream:
        assert not next(stream.replies).welcome.makes_plans
        send_collision(stream)
        with controller.client() as client:
            eventually(client.links)  # a period has closed
        assert children(controller) == []
        stream.close()
        assert {reply.WhichOneof("kind") for reply in stream.replies} - {"orders"} == {"receipt"}


def test_a_stuck_planner_holds_up_nothing_and_a_dead_one_is_replaced(folder):
    with Controller(folder) as controller, controller.client() as client:
        with agent(controller, boot_id=1) as stream:
            send_collision(stream)
            first = next_plan(stream)
            (planner,) = children(controller)
            os.kill(planner, signal.SIGSTOP)
            try:
                for sequence in range(5, 45):  # several times what the pipe holds
                    stream.report(sequence, summaries(colliding()) * 100)
                assert any(reply.receipt.sequence == 44 for reply in stream.replies)
                assert client.links()
            finally:
                os.kill(planner, signal.SIGKILL)
            eventually(lambda: "the planner ended" in controller.log)
            send_collision(stream, 45)
            with pytest.raises(grpc.RpcError, match="needs the path maps again"):
                next_plan(stream)
        with agent(controller, boot_id=2) as stream:
            send_collision(stream)
            assert next_plan(stream).epoch > first.epoch


def test_status_says_that_the_planner_is_down_until_it_is_back(folder):
    def planner_concerns():
        return [concern for concern in client.status().concerns if concern.kind == "planner_down"]

    def kill_each_planner():
        for planner in children(controller):
            with suppress(ProcessLookupError):
                os.kill(planner, signal.SIGKILL)
        return planner_concerns()

    with Controller(folder) as controller, controller.client() as client:
        assert planner_concerns() == []
        (concern,) = eventually(kill_each_planner)
        assert concern.text == "1 planner down, so agents steer alone"
        assert concern.examples == ("ended with status -9",)
        settles(planner_concerns, [])


def test_a_planner_that_cannot_start_is_tried_ever_more_rarely(monkeypatch):
    monkeypatch.setattr(planning_process, "_COMMAND", ("/no/such/python",))
    planning = PlanningProcess(Planner(queue_bytes=16_000), Downlinks(), Diagnoser(), Pace(1000))
    delays_s = []

    async def skip(delay_s):
        delays_s.append(delay_s)
        if len(delays_s) == 8:
            raise asyncio.CancelledError

    monkeypatch.setattr(asyncio, "sleep", skip)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(planning.run())
    assert delays_s[0] <= 1 < 7.5 <= delays_s[-1] <= 30
    assert planning.failure == "cannot start /no/such/python (No such file or directory)"


def has_ended(pid):
    """An orphan may stay a zombie where the first process reaps none."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_an_agent_that_floods_offers_is_cut_off_and_the_planner_ends_with_its_controller(folder):
    with Controller(folder) as controller:
        (planner,) = eventually(lambda: children(controller))
        # The controller waits for its child to exec, and would wait for ever if it were stopped before.
        eventually(lambda: b"planning_worker" in Path(f"/proc/{planner}/cmdline").read_bytes())
        os.kill(planner, signal.SIGSTOP)
        try:
            with agent(controller) as stream:
                for _ in range(600):
                    stream.send(offer=offer_to_message(offer(colliding())))
                with pytest.raises(grpc.RpcError, match="too many offers"):
                    next_plan(stream)
        finally:
            os.kill(planner, signal.SIGCONT)
        controller.kill()
        eventually(lambda: has_ended(planner))


def test_a_planner_whose_round_lasts_over_a_minute_is_ended(caplog):
    async def hang():
        planning = PlanningProcess(Planner(queue_bytes=16_000), Downlinks(), Diagnoser(), Pace(1000))
        running = asyncio.create_task(planning.run())
        while planning._process is None:
            await asyncio.sleep(0.01)
        planning._process.send_signal(signal.SIGSTOP)
        for now_s in (0, 59):
            planning.start_round((), now_s * SECOND_NS)
            await asyncio.sleep(0.1)
        assert planning._process.returncode is None
        planning.start_round((), 61 * SECOND_NS)
        while "the planner ended with status -9, and will restart" not in caplog.text:
            await asyncio.sleep(0.01)
        running.cancel()

    asyncio.run(asyncio.wait_for(hang(), 30))
