"""What grew in the soak: tables that forgot only when full, closed channels that lived on, and the heap."""

import asyncio
import gc
import platform
import resource
import subprocess
import sys
import weakref

import grpc
import pytest

from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.report_stream import ReportStream
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_controller.diagnosis.path_memory import PathMemory
from hopsteer_controller.diagnosis.period import Sighting
from hopsteer_controller.events import KEPT, kept_at_most
from hopsteer_controller.history.settings import HistorySettings
from hopsteer_controller.rest.app import build_app
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_proto.v1.controller_pb2 import Hello
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.daemon import sweep_cycles
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import PROBE_QP, HopSummary, Link, QpKey, QpSummary
from tests.support.daemons import free_port

PAIR = "10.0.0.1", "10.0.0.2"
HOPS = (HopSummary(101, 1, 2),)


def sighting(dest_qp, port, spine, time_s):
    path = Link(None, None, "leaf"), Link(101, spine), Link(200 + spine, 2)
    return Sighting(QpKey(*PAIR, dest_qp), port, path, time_s * SECOND_NS, time_s * SECOND_NS)


def test_the_ports_of_ended_queue_pairs_are_forgotten_and_a_lasting_ones_is_not():
    memory, sizes = PathMemory(), []
    for time_s in range(0, 3 * 3600, 10):
        comers = [sighting(dest_qp, 50_000 + time_s, 1, time_s) for dest_qp in (256 + time_s, PROBE_QP)]
        assert memory.add([sighting(7, 49_999, 1, time_s), *comers]) == []
        known = memory.pairs[PAIR]
        sizes.append((len(known.ports), len(known.probed_ports), len(known.draws_ns)))
    assert max(sizes) == sizes[-1] == (32, 7, 361)
    (rehash,) = memory.add([sighting(7, 49_999, 2, 3 * 3600)])
    assert rehash.qp.dest_qp == 7


def test_a_pairs_ports_share_their_paths_and_its_draws_are_bounded():
    memory = PathMemory()
    memory.add(sighting(PROBE_QP, 20_000 + n, n % 4, 1) for n in range(5000))
    known = memory.pairs[PAIR]
    assert (len(known.probed_ports), len(known.draws_ns)) == (1024, 4096)
    assert len({id(path) for path, _ in known.probed_ports.values()}) == 4


def test_keep_events_bounds_every_kind_and_raises_none():
    assert kept_at_most(HistorySettings().keep_events) == KEPT
    assert list(kept_at_most(200).values()) == [200, 200, 200, 100]


@pytest.mark.parametrize("controllers", [1, 2])
def test_a_failed_stream_frees_its_channel_with_no_help_from_the_collector(
    controllers, tmp_path, monkeypatch
):
    """Until its last call is freed, a closed channel goes on dialling, and keeps what it connects."""
    delays = []
    monkeypatch.setattr(Backoff, "next_delay_s", lambda _: delays.append(0.01) or 0.01)
    (tmp_path / "token").write_text("a" * 32)
    address = ",".join(f"127.0.0.1:{free_port()}" for _ in range(controllers))
    settings = ControllerLinkSettings(address=address, token_file=tmp_path / "token")

    def calls():
        return sum(
            isinstance(item, grpc.aio.Call) for item in gc.get_objects() if "Call" in type(item).__name__
        )

    async def dial_in_vain():
        directory, before = Directory([], own_port=0, file_keys=[]), calls()
        dialling = asyncio.create_task(ReportStream(settings, Hello(name="a"), directory, lambda: None).run())
        while len(delays) < 40 and not dialling.done():
            await asyncio.sleep(0.01)
        assert dialling.cancel()
        return calls() - before

    gc.disable()
    try:
        assert asyncio.run(dial_in_vain()) <= 2 * controllers
    finally:
        gc.enable()


def test_the_routes_do_not_keep_the_state_of_a_term_that_has_ended():
    state = asyncio.Event()
    ended = weakref.ref(state)
    build_app(state)
    del state
    gc.collect()
    assert ended() is None


def test_a_quiet_daemon_frees_cycles():
    async def leave_a_cycle():
        cycle, freed = asyncio.Event(), asyncio.Event()
        cycle.itself = cycle
        weakref.finalize(cycle, freed.set)
        del cycle
        sweeping = asyncio.create_task(sweep_cycles(0))
        await asyncio.wait_for(freed.wait(), 30)
        return sweeping.cancel()

    assert asyncio.run(leave_a_cycle())


BURST = """
import asyncio, os
from benchmarks.soak.flatness import sample
from hopsteer_runtime.daemon import sweep_cycles

async def main():
    survivors = [b"x" * 50_000 for _ in range(800)][19::20]
    before_mb = sample(os.getpid(), 0).memory_mb
    sweeping = asyncio.create_task(sweep_cycles(0))
    for _ in range(5):
        await asyncio.sleep(0)
    print(before_mb - sample(os.getpid(), 0).memory_mb)

asyncio.run(main())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's heap")
def test_a_daemon_gives_back_what_a_burst_left_free_between_lasting_objects(pytestconfig):
    """Of 40 MB, 38 are free. A new process has no holes from other tests."""
    released_mb = subprocess.check_output([sys.executable, "-c", BURST], cwd=pytestconfig.rootpath)
    assert float(released_mb) > 20


THREADS = """
import asyncio, ctypes
from hopsteer_runtime.daemon import run_until_signalled

async def serve():
    await asyncio.to_thread(bytes, 50_000)
    ctypes.CDLL(None).malloc_stats()

run_until_signalled(serve)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's heap")
@pytest.mark.parametrize(("environment", "heaps"), [({}, 1), ({"MALLOC_ARENA_MAX": "8"}, 2)])
def test_a_daemons_threads_share_one_heap_unless_told_otherwise(environment, heaps):
    result = subprocess.run([sys.executable, "-c", THREADS], env=environment, capture_output=True, check=True)
    assert result.stderr.count(b"Arena ") == heaps


def one_hop(dest_qp, time_s):
    return QpSummary(QpKey(*PAIR, dest_qp), 50_000, last_ns=time_s * SECOND_NS, samples=1, hops=HOPS)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a thread's page faults")
def test_passing_queue_pairs_touch_no_fresh_pages():
    """Each would otherwise land on its own page of a table that is sized for the largest fleet."""
    columns = LinkColumns()

    def faults_in(times_s):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for time_s in times_s:
            columns.add(one_hop(256 + time_s, time_s))
            columns.close(time_s * SECOND_NS)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    faults_in(range(10))
    assert faults_in(range(10, 5000)) < 100


def test_ended_queue_pairs_lapse_though_a_new_one_comes_in_every_period():
    columns = LinkColumns()
    for time_s in range(1, 50):
        columns.add(one_hop(256 + time_s, time_s))
        columns.close(time_s * SECOND_NS)
    assert columns.figures(columns.row_of(Link(101, 2))).queue_pairs == 3
    assert len(columns.flows()) == 4


def test_every_queue_pair_is_still_found_as_the_table_grows_and_empties():
    columns, link = LinkColumns(), Link(101, 2)
    for time_s, count in (1, 700), (10, 40_000), (20, 3):
        for dest_qp in [*range(256, 256 + count)] * 2:
            columns.add(one_hop(dest_qp, time_s))
        columns.close(time_s * SECOND_NS)
        assert columns.figures(columns.row_of(link)).queue_pairs == count
    assert len(columns.flows()) == 40_000
