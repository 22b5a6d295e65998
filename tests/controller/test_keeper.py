"""The controller's isolations, audit log and rules over a real store, across restarts, on a clock of ours."""

import asyncio
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

import pytest

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.isolation.settings import IsolationSettings
from hopsteer_controller.server.access import Caller, Role
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.service import isolation as operations
from hopsteer_controller.store.audit import Action, Actor
from hopsteer_controller.store.interface import StoreError
from hopsteer_controller.store.rule_keeper import UnsavedError
from hopsteer_proto.isolations import IsolateRequest, ReleaseRequest
from hopsteer_proto.plans import Orders
from hopsteer_proto.records import Rule, RuleKind
from hopsteer_telemetry import Link
from tests.support.cabled_fleet import cut_off, link_names, seen
from tests.support.loops import in_a_loop

SECOND_NS = 10**9
NAMES = link_names()
ONCALL = Actor("oncall", "operator")
HERE = Path(__file__).parent


class Site:
    """The diagnosis is scripted: it has the findings given to `run`, and sees every link sound."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.findings, self.now_ns = folder, [], 1_798_200_100 * SECOND_NS
        monkeypatch.setattr(State, "clock_ns", lambda _: self.now_ns)
        monkeypatch.setattr("hopsteer_controller.server.state.Diagnoser", self._diagnoser)

    def _diagnoser(self, **options):
        diagnoser = Diagnoser(**options)
        diagnoser.findings = lambda: self.findings
        diagnoser.link_statuses = lambda links, now_ns: list(map(seen, links))
        return diagnoser

    @asynccontextmanager
    async def controller(self, names=NAMES, *, is_full=False, **settings):
        isolation = IsolationSettings(**{"automatic": "active", "max_percent": 50, "clean_s": 2} | settings)
        state = self.state = State(
            ControllerSettings(state_dir=self.folder, plan=False, isolation=isolation), names
        )
        self._parts = state.audit, state.rules, state.isolation
        if is_full:
            self.fill_disk()
        for part in self._parts:
            await part.start()
        try:
            yield state
        finally:
            await state.store.close()

    def fill_disk(self):
        async def refuse(changes):
            if changes:
                raise StoreError("the disk is full")

        self.state.store.commit = refuse

    def free_disk(self):
        del self.state.store.commit

    async def run(self, seconds, *findings):
        self.findings = findings
        for _ in range(seconds):
            self.now_ns += SECOND_NS
            for part in self._parts:
                await part.on_period(self.now_ns)
                await part.stop()
        return sorted(isolation.subject for isolation in self.state.isolation.current())

    async def isolate(self, subject, **fields):
        return await self.state.isolation.requests.isolate(
            ONCALL, IsolateRequest(subject=subject, reason="why", **fields)
        )

    async def release(self, subject):
        return await self.state.isolation.requests.release(ONCALL, ReleaseRequest(subject=subject))

    async def audited(self):
        records, _ = await self.state.audit.page(size=1000)
        return [f"{record.actor} {record.action} {record.subject}" for record in reversed(records)]


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


@in_a_loop
async def test_the_default_dry_run_isolates_nothing_and_remembers_what_it_would_have(site):
    async with site.controller(automatic=IsolationSettings().automatic):
        assert await site.run(3, cut_off(7)) == []
    async with site.controller(automatic="dry-run") as state:
        assert [(c.node, c.standing) for c in state.isolation.automation().candidates] == [
            ("gpu7", "would_isolate")
        ]
        await site.run(3, cut_off(7))
        assert await site.audited() == ["controller would_isolate gpu7"]
    async with site.controller():
        assert await site.run(2, cut_off(7)) == ["gpu7"]


@in_a_loop
async def test_a_restart_releases_nothing_and_clean_evidence_only_what_was_automatic(site):
    async with site.controller():
        assert await site.run(2, cut_off(7), cut_off(17)) == ["gpu17", "gpu7"]
        await site.isolate("gpu17")
    async with site.controller() as state:
        assert (await site.run(10), state.isolation.links_on_trial()) == (["gpu17", "gpu7"], [])
        await site.run(1, cut_off(7, active=False), cut_off(17, active=False))
        assert state.isolation.links_on_trial() == list(cut_off(7).links)
        assert await site.run(10) == ["gpu17"]
        assert (await site.audited())[2:] == ["oncall amend gpu17", "controller release gpu7"]


@in_a_loop
async def test_the_breaker_counts_and_holds_across_restarts_until_a_person_resets_it(site):
    faults = [cut_off(host) for host in (1, 11, 21)]
    async with site.controller(breaker_hosts=2):
        assert await site.run(2, *faults[:2]) == ["gpu1", "gpu11"]
    async with site.controller(breaker_hosts=2):
        assert await site.run(3, *faults) == ["gpu1", "gpu11"]
    site.now_ns += 86_400 * SECOND_NS
    async with site.controller(breaker_hosts=2) as state:
        await site.release("gpu1")
        await site.isolate("gpu39")
        assert await site.run(3, *faults) == ["gpu11", "gpu39"]
        await state.isolation.requests.reset_breaker(ONCALL, "checked")
        assert await site.run(3, *faults) == ["gpu11", "gpu21", "gpu39"]
        assert [line for line in await site.audited() if "breaker" in line] == [
            "controller trip_breaker breaker",
            "oncall reset_breaker breaker",
        ]


@in_a_loop
async def test_an_operators_release_stands_for_the_respite(site):
    async with site.controller(respite_s=20):
        await site.run(2, cut_off(7))
        await site.release("gpu7")
    async with site.controller(respite_s=20) as state:
        assert await site.run(19, cut_off(7)) == []
        assert "an operator released it" in state.isolation.automation().candidates[0].detail
        assert await site.run(1, cut_off(7)) == ["gpu7"]


@in_a_loop
async def test_what_the_controller_cannot_store_it_does_when_it_can(site):
    async with site.controller():
        await site.isolate("gpu1", expires_in_s=1)
        site.fill_disk()
        assert await site.run(3, cut_off(7)) == ["gpu1"]
        site.free_disk()
        assert await site.run(1, cut_off(7)) == ["gpu7"]


@in_a_loop
async def test_a_caller_that_gives_up_mid_write_leaves_memory_and_disk_alike(site):
    async with site.controller() as state:
        commit, began, resumed = state.store.commit, asyncio.Event(), asyncio.Event()

        async def stall(changes):
            await commit(changes)
            began.set()
            await resumed.wait()

        state.store.commit = stall
        request = IsolateRequest(node="gpu7", reason="why")
        call = asyncio.create_task(operations.isolate.answer(state, Caller("oncall", Role.OPERATOR), request))
        await began.wait()
        await state.isolation.on_period(site.now_ns)
        call.cancel()
        await asyncio.wait([call])
        assert state.isolation.current() == []
        resumed.set()
        in_memory = await site.run(1)
    async with site.controller():
        assert in_memory == await site.run(1) == ["gpu7"]


@in_a_loop
async def test_agents_and_watchers_hear_of_a_link_at_once(site):
    async with site.controller() as state:
        advice, events = [], state.events.subscribe()
        state.inquiry.advise = lambda links, now_ns: advice.append(links)
        await site.isolate("leaf3 -> spine2")
        await site.isolate("leaf3 -> spine2")
        await site.release("leaf3 -> spine2")
        assert advice == [[Link(103, 51)], []]
        assert [event.isolation.is_isolated for event in iter(events.take, None)] == [True, False]


@in_a_loop
async def test_an_isolation_can_be_released_whatever_became_of_the_topology(site):
    async with site.controller(None):
        await site.isolate("103:51")
    async with site.controller():
        await site.isolate("gpu7/mlx5_0")
        await site.isolate("gpu8")
        assert await site.run(1) == ["gpu7 -> leaf0", "gpu8", "leaf0 -> gpu7", "leaf3 -> spine2"]
    async with site.controller(None):
        for name in await site.run(1):
            await site.release(name)
        assert await site.run(1) == []


@in_a_loop
async def test_the_audit_log_keeps_its_order_if_the_clock_goes_back_and_is_trimmed(site):
    for names in (range(80), range(80, 120)):
        async with site.controller() as state:
            await state.store.commit([state.audit.entry(ONCALL, Action.ISOLATE, f"n{n}") for n in names])
        site.now_ns -= 3600 * SECOND_NS
    async with site.controller(audit_records=100, audit_days=1):
        await site.run(1)
        assert await site.audited() == [f"oncall isolate n{n}" for n in range(20, 120)]
        site.now_ns += 2 * 86_400 * SECOND_NS
        await site.run(1)
        assert await site.audited() == []


@in_a_loop
async def test_the_first_releases_rules_move_into_the_store_even_if_the_disk_is_full_at_first(site):
    shutil.copy(HERE / "first-release/rules.json", site.folder)
    async with site.controller(is_full=True) as state:
        assert state.rulebook.orders_for("gpu9") == Orders(("vision",), ("4711",))
        with pytest.raises(UnsavedError):
            await state.rules.change(ONCALL, [], [Rule(RuleKind.CANARY, job="4711")])
        assert (site.folder / "rules.json").exists()
        site.free_disk()
        await site.run(1)
    async with site.controller() as state:
        freeze = Rule(RuleKind.FREEZE, "gpu*", "vision", 'recâbling "row 3"', 1_798_200_000 * SECOND_NS + 5)
        assert (state.rulebook.rules(), state.rulebook.state().agents) == ((freeze,), ("gpu1", "gpu2"))
        assert await site.audited() == ["controller import_rules rules.json", "oncall remove_rule *"]
    # The earlier release has run again, and written its file again.
    (site.folder / "rules.json.imported").rename(site.folder / "rules.json")
    for _ in range(2):
        async with site.controller() as state:
            assert (len(state.rulebook.rules()), state.rulebook.state().unacknowledged) == (2, ("gpu2",))


@in_a_loop
async def test_a_version_1_database_is_read(site):
    with closing(sqlite3.connect(site.folder / "controller.db")) as database:
        database.executescript((HERE / "store-version-1.sql").read_text())
    async with site.controller() as state:
        isolations = {isolation.subject: isolation for isolation in state.isolation.current()}
        assert (isolations["gpu7"].is_automatic, isolations["gpu30"].actor) == (True, "oncall")
        assert state.isolation.isolated_links() == [Link(103, 51)]
        assert state.isolation.breaker.is_tripped
        assert state.rulebook.orders_for("gpu1") == Orders(("vision",), ("4711",))
        assert state.rulebook.state().unacknowledged == ("gpu2",)
        assert "oncall isolate leaf3 -> spine2" in await site.audited()
        site.now_ns += 3600 * SECOND_NS
        assert await site.run(4, replace(cut_off(7), active=False)) == ["leaf3 -> spine2"]
