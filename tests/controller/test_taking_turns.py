"""What keeps a large fleet's controller answering: short turns, and little work for each message."""

import asyncio
import gc
import weakref
from functools import partial

import pytest
from google.protobuf.message import DecodeError

from hopsteer_controller import slices
from hopsteer_controller.fleet import Member
from hopsteer_controller.pace import Pace
from hopsteer_controller.server.garbage import Garbage
from hopsteer_controller.server.parts import parts_of, whole_part
from hopsteer_controller.server.rationing import is_shed
from hopsteer_controller.server.turnstile import Turnstile
from hopsteer_proto.v1 import controller_pb2 as pb


def test_a_backlog_passes_in_order_and_a_few_at_a_turn():
    async def run():
        turnstile, passed, counts = Turnstile(4), [], [0]
        waiting = [turnstile.run(partial(passed.append, number)) for number in range(20)]
        waiting[7].cancel()
        assert turnstile.longest_wait_ns(1 << 62) > 0
        while len(passed) < 19:
            await asyncio.sleep(0)
            assert len(passed) - counts[-1] <= 4
            counts.append(len(passed))
        assert turnstile.longest_wait_ns(1 << 62) == 0
        return passed

    assert asyncio.run(run()) == [number for number in range(20) if number != 7]


def test_work_that_fails_fails_only_its_own_stream():
    async def run():
        turnstile = Turnstile()
        waiting = [turnstile.run(partial(int, text)) for text in ("1", "two", "3")]
        return await asyncio.gather(*waiting, return_exceptions=True)

    one, failure, three = asyncio.run(run())
    assert (one, type(failure), three) == (1, ValueError, 3)


def test_long_jobs_share_one_slice_a_turn(monkeypatch):
    monkeypatch.setattr(slices, "_SLICE_S", -1)
    done = []

    async def run():
        jobs = asyncio.gather(*(slices.run_in_turns(map(done.append, job * 5)) for job in "abc"))
        await asyncio.sleep(0)
        while not jobs.done():
            before = len(done)
            await asyncio.sleep(0)
            assert len(done) - before <= 1

    asyncio.run(run())
    assert "".join(done) == "abc" * 5


def test_a_message_is_opened_as_protobuf_would_but_for_its_columns():
    first = pb.AgentMessage(report={"sequence": 7, "summaries": {"src": [1]}}, written_ms=5)
    rider = pb.AgentMessage(report={"summaries": {"dst": [3]}})
    second = pb.AgentMessage(report={"is_urgent": True, "summaries": {"src": [2]}}, riders=[rider])
    # Protobuf reads two messages in a row as one.
    data = first.SerializeToString() + second.SerializeToString()
    (message, columns), (_, riders_columns) = parts_of(data)
    assert not message.report.HasField("summaries")
    message.report.summaries.ParseFromString(columns)
    assert message == pb.AgentMessage.FromString(data)
    assert pb.SummaryColumns.FromString(riders_columns).dst == [3]
    assert parts_of(pb.AgentMessage(census={}).SerializeToString()) == [(pb.AgentMessage(census={}), b"")]
    with pytest.raises(DecodeError):
        parts_of(data[:-1])


def test_an_old_cycle_waits_only_while_agents_do():
    class Stream:
        pass

    def outlives(*, is_busy):
        stream, garbage = Stream(), Garbage()
        stream.call, alive = stream, weakref.ref(stream)
        gc.collect(1)
        del stream
        garbage.tend(is_busy=is_busy)
        garbage.close()
        return alive() is not None

    thresholds = gc.get_threshold()
    assert not outlives(is_busy=False)
    assert outlives(is_busy=True)
    assert gc.get_threshold() == thresholds


@pytest.mark.parametrize(("agents", "looks"), [(4, True), (8192, False)])
def test_only_an_agent_that_was_slowed_before_an_overload_is_trusted_to_mark_its_loss(agents, looks):
    pace, member = Pace(1000), Member("gpu1", 1, 0)
    lossy = whole_part(pb.AgentMessage(report={"summaries": {"lost": [3]}}, riders=[{"news": {}}]))
    pace.adjust(agents, 0)
    assert not is_shed(pace, member, lossy, 16_000)
    pace.is_overloaded = pace.is_shedding = True
    pace.adjust(agents, 0)
    assert is_shed(pace, member, lossy, 16_000) != looks
