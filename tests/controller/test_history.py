"""Hours of history in a real store, on a clock that the test sets."""

import asyncio
from dataclasses import replace

from hopsteer.views.why import screen
from hopsteer_controller.history import documents
from hopsteer_controller.history.chronicle import Life
from hopsteer_controller.history.writer import Write, Writer
from hopsteer_controller.service import facts
from hopsteer_controller.store.interface import Change, StoreError, time_key
from hopsteer_proto.census import Census, CountedNic, CountedQp
from hopsteer_proto.records import Cause, Drops, Evidence, Move, Stage
from hopsteer_telemetry import Link, QpKey
from tests.support.loops import in_a_loop
from tests.support.past import START_S, past
from tests.support.scripted_job import Flow

FLOW = Flow("4711", 0, 10, spine=1)


def at(seconds):
    return str(START_S + seconds)


def move(state, number, stage=Stage.JUDGED, reason="cured"):
    evidence = Evidence(signal="queue", links=FLOW.path[:1], contention=5, qp_bps=1e10, backlog_bytes=90_000)
    known = {"qp": FLOW.qp._replace(dest_qp=number), "job": FLOW.job, "from_port": 1, "from_path": FLOW.path}
    return Move(
        time_ns=state.now_ns,
        host="gpu0",
        move_id=number,
        stage=stage,
        reason=reason,
        evidence=evidence,
        **known,
    )


@in_a_loop
async def test_each_past_time_has_its_own_verdict_after_a_restart(tmp_path):
    async with past(tmp_path) as state:
        await state.run(1800, [FLOW])
        state.findings = [loss := state.finding(1, FLOW)]
        await state.run(60, [FLOW])
        state.findings = [replace(loss, active=False)]
        await state.run(1740, [FLOW])
        await state.run(1200, [replace(FLOW, is_stamped=False)])
    async with past(tmp_path, 7200) as state:
        await state.run(900, [FLOW])
        await state.run(10)
    async with past(tmp_path, 20_000) as state:
        for subject in ("4711", "gpu0", "leaf0 -> spine1"):
            verdicts = [
                (await state.why(subject, at(s))).verdict for s in (900, 1830, 3000, 4500, 6000, 7700)
            ]
            clear, blind = "no_network_evidence", "could_not_see"
            assert verdicts == [clear, "fault", clear, blind, blind, clear], subject
        assert (await state.why("leaf0 -> spine1", at(900))).jobs == ("4711",)
        assert (await state.why("4711", at(3000))).earlier_incidents == 1
        whole = await state.why("4711")
        assert (whole.state, whole.incidents[0].ending) == ("ended", "cleared")
        assert "no record of 40" in whole.coverage.text
        assert "not known to be running" in (await state.why("4711", at(15_000))).summary


@in_a_loop
async def test_incidents_end_as_cleared_over_or_superseded(tmp_path):
    async with past(tmp_path) as state:
        await state.run(5, [FLOW])
        vague = state.finding(1, FLOW, links=FLOW.path[:2])
        state.findings = [vague, jam := state.finding(2, FLOW, Cause.COLLISION)]
        await state.run(5, [FLOW])
        state.findings = [state.finding(3, FLOW, Cause.LINK_DOWN), replace(jam, active=False)]
        await state.run(5, [FLOW])
        ends = {i.finding.id: (i.ending, i.superseded_by) for i in state.history.incidents}
        assert ends == {1: ("superseded", 3), 2: ("over", None), 3: (None, None)}
        assert [i.finding.id for i in (await state.why("4711")).incidents] == [3, 2]
        state.findings[1] = jam
        await state.run(5, [FLOW])
        assert sorted(i.finding.id for i in state.history.incidents.open()) == [2, 3]
    async with past(tmp_path, 60) as state:
        state.findings = type(state.diagnoser).findings(state.diagnoser)
        await state.run(5)
        ends = [(i.finding.id, i.ending) for i in state.history.incidents]
        assert ends == [(3, None), (1, "superseded"), (2, "over")]
        assert (await state.history.incidents.in_full(1)).finding.queue_pairs == (FLOW.qp,)


@in_a_loop
async def test_a_dead_cable_that_proves_dead_one_way_is_superseded_and_loss_once_counted_stays(tmp_path):
    async with past(tmp_path) as state:
        state.findings = [cable := state.finding(1, FLOW, Cause.LINK_DOWN)]
        await state.run(5, [FLOW])
        state.findings = [replace(cable, active=False), hole := state.finding(2, FLOW, loss_ratio=1.0)]
        await state.run(5, [FLOW])
        state.findings[1] = replace(hole, lost=3)
        await state.run(5, [FLOW])
        ends = [(i.finding.id, i.ending, i.superseded_by, i.finding.lost) for i in state.history.incidents]
        assert ends == [(2, None, None, 500), (1, "superseded", 2, 500)]


@in_a_loop
async def test_a_silent_agents_census_is_forgotten_and_its_job_is_lost_not_ended(tmp_path):
    async with past(tmp_path) as state:
        await state.run(600, [FLOW])
        assert (
            state.history.jobs_on(links=FLOW.path[1:2]) == state.history.jobs_on(hosts=["gpu10"]) == ["4711"]
        )
        await state.run(80, hosts=())
        assert state.history.jobs_on(links=FLOW.path, hosts=["gpu0"]) == []
        found = await state.why("4711")
        assert (found.state, found.verdict) == ("lost", "could_not_see")


@in_a_loop
async def test_loss_or_a_move_with_no_incident_still_keeps_the_network_from_being_cleared(tmp_path):
    other = Flow("4712", 1, 11, spine=0)
    async with past(tmp_path) as state:
        await state.run(60, [FLOW, other])
        state.moves.add(move(state, 1), boot_id=1)
        lost = {"qp": other.qp, "links": other.path, "lost": 40, "loss_ratio": None, "cause": Cause.UNKNOWN}
        began_ns = state.now_ns
        state.diagnoser.drops = lambda: [Drops(first_ns=began_ns, last_ns=state.now_ns, **lost)]
        await state.run(20, [FLOW, other])
        assert [(await state.why(job)).verdict for job in ("4711", "4712")] == [
            "congestion",
            "unlocated_loss",
        ]


@in_a_loop
async def test_a_stalled_store_holds_up_neither_periods_nor_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(facts, "READ_WITHIN_S", 0.1)
    async with past(tmp_path) as state:
        freed, commit = asyncio.Event(), state.store.commit

        async def stalled(*arguments, **_):
            await freed.wait()
            await commit(*arguments)

        state.store.commit = state.store.scan = state.store.get = stalled
        await state.run(5, [FLOW])
        await asyncio.sleep(0)
        state.findings = [state.finding(1, FLOW)]
        await state.run(120, [FLOW])
        assert (await state.why("4711")).verdict == "fault"
        assert "waiting for 120 s" in state.history.archive.writer.trouble(state.now_ns)
        old = await state.why("leaf2 -> spine2", until="1m ago")
        assert (old.verdict, "too slow" in old.summary) == ("could_not_see", True)
        freed.set()
    async with past(tmp_path, 200) as state:
        assert (await state.why("4711")).verdict == "fault"


@in_a_loop
async def test_a_full_store_sheds_the_least_valued_and_catches_up_later(tmp_path):
    async with past(tmp_path) as state:

        async def full(changes):
            raise StoreError("the disk is full")

        writer, state.store.commit = Writer(state.store, ["dear", "cheap"], capacity=3), full
        for table, key in (("cheap", "a"), ("dear", "b"), ("cheap", "c"), ("dear", "d"), ("dear", "d")):
            writer.put(table, key, Write(key, dict))
        assert (await writer.flush(0), writer.trouble(0), writer.shed) == (
            False,
            "the disk is full",
            {"cheap": 1},
        )
        del state.store.commit
        assert (await writer.flush(0), writer.trouble(0), len(writer)) == (True, None, 0)
        assert [key for table in ("dear", "cheap") for key, _ in await state.store.scan(table)] == [
            "b",
            "d",
            "c",
        ]


@in_a_loop
async def test_retention_is_by_count_and_age_and_never_reads_as_health(tmp_path):
    async with past(tmp_path, keep_records=10) as state:
        await state.run(900, [FLOW])
        for number in range(30):
            for stage in (Stage.REQUESTED, Stage.JUDGED):
                state.moves.add(move(state, number, stage), boot_id=1)
                await state.history.archive.writer.flush(0)
            state.findings = [state.finding(number, FLOW, Cause.INCAST, active=False)]
            state.findings += [state.finding(100 + number, FLOW, Cause.INCAST)]
            await state.run(5, [FLOW])
        assert "no longer holds" in (await state.why("4711", at(300))).summary
    async with past(tmp_path, 2000, keep_records=10) as state:
        assert [m.move_id for m in state.moves.all()] == list(range(29, 19, -1))
        await state.run(5)
    async with past(tmp_path, 2100) as state:
        for table in ("moves", "congestion", "congestion_details"):
            assert len(await state.store.scan(table)) == 10
    async with past(tmp_path, 8 * 86_400) as state:
        await state.run(5, hosts=())
    async with past(tmp_path, 8 * 86_400) as state:
        for table in ("moves", "congestion", "congestion_details", "jobs", "chapters", "footprints"):
            assert await state.store.scan(table) == []


@in_a_loop
async def test_records_that_cannot_be_read_are_counted_and_passed_over(tmp_path):
    good = documents.plain(Life(job="good", first_ns=1, last_ns=2))
    bad = [good | {"version": 2}, {"version": 1, "record": {"job": 1}}, {"version": 1, "packed": "!"}]
    async with past(tmp_path) as state:
        await state.store.commit([Change("jobs", time_key(2, str(n)), d) for n, d in enumerate([good, *bad])])
    async with past(tmp_path) as state:
        assert (state.history.job_names(), state.history.shed["unreadable_jobs"]) == ({"good"}, 3)


@in_a_loop
async def test_a_job_of_a_thousand_hosts_in_every_kind_of_trouble_fits_one_screen(tmp_path):
    def nic(host):
        return f"10.9.{host // 250}.{host % 250 + 1}"

    def counted(host):
        path = (Link(host // 32, 40 + host % 8), Link(900 + host % 8, (host + 32) % 1000 // 32))
        seen = {"path": path, "rate_bps": 1e11 / (1 + step), "seen_ago_ns": 0} if host % 50 else {}
        stuck = None if host % 7 else f"reason [red] number {host % 5}"
        jobs = ("4711", f"[bold]neighbour-{host % 40}")
        qps = [
            CountedQp(
                qp=QpKey(nic(host), nic((host + 32) % 1000), n),
                job=job,
                udp_sport=1,
                unsteerable=stuck,
                **seen,
            )
            for n, job in enumerate(jobs)
        ]
        return Census(queue_pairs=tuple(qps), nics=(CountedNic(address=nic(host), packets_per_s=1e6),))

    async with past(tmp_path) as state:
        for step in range(3):
            for host in range(990):
                state.hear(f"rack{host // 32}-gpu{host}", [nic(host)], counted(host))
            suspects = [tuple(Link(n, 40 + k) for k in range(8)) for n in range(30)]
            hit = {
                "queue_pairs": tuple(qp.qp for n in range(20) for qp in counted(n).queue_pairs),
                "confidence": 0.2,
            }
            state.findings = [state.finding(n, FLOW, links=links, **hit) for n, links in enumerate(suspects)]
            for number in range(200):
                stage = (Stage.JUDGED, Stage.DECLINED, Stage.FAILED, Stage.SHADOW)[number % 4]
                state.moves.add(move(state, number, stage, f"reason \x1b[2J {number % 9}"), boot_id=step)
            await state.run(5, hosts=())
        found = await state.why("4711")
    assert (found.coverage.hosts, found.incident_count) == (1000, 30)
    for width in (80, 120):
        rows = [row.plain for row in screen(found, width)]
        print("\n".join(rows))
        assert len(rows) <= 22
        assert max(map(len, rows)) <= width
        assert all(row.isprintable() for row in rows)
        assert "cannot tell them apart" in " ".join(" ".join(rows).split())
