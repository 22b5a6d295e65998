"""The controller's part that holds the topology: the file's, or else the one that telemetry shows."""

import asyncio
import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from hopsteer_controller.cabling import stored, workshop
from hopsteer_controller.cabling.cables import CONFIRMING_PERIODS
from hopsteer_controller.cabling.contradictions import Clash
from hopsteer_controller.cabling.crossings import crossings_in
from hopsteer_controller.cabling.ledger import Inventory
from hopsteer_controller.cabling.picture import Painter, Picture, Roster
from hopsteer_controller.cabling.survey import Survey
from hopsteer_controller.slices import Steps, run_in_turns
from hopsteer_controller.store.interface import Change, Document, StoreError
from hopsteer_proto.cabling import MAX_LISTED
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link
from hopsteer_topology import Fabric
from hopsteer_topology.domains import Domains

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

# About ten times the work, so that a graph that keeps changing costs a tenth of a core. Tying is most of it.
_REST_NS, _REST_NS_PER_CABLE, _REST_NS_PER_TIED_CABLE = SECOND_NS, 250_000, 1_000_000
# Even with no change, so that the times at which cables were last seen outlast a restart.
_SAVE_EVERY_NS = 3600 * SECOND_NS
# Telemetry cannot show that a cable was pulled out, so one that has been quiet this long is listed no more.
_LISTED_FOR_NS = 86_400 * SECOND_NS
_MAX_LOGGED = 10
# A fabric with more cables than this is painted in another process.
_LARGE = 4096
_LARGE_REST_NS = 20 * SECOND_NS
# That takes seconds, so it waits for passes that change nothing, but not for ever.
_SETTLES_WITHIN_NS = 60 * SECOND_NS
_ROWS_PER_STEP = 4096
# A pass over the columns that finds nothing new is followed by a rest of some fifty times its work.
_REST_NS_PER_ROW = 50_000


class CablingKeeper:
    """`picture`, `fabric` and `domains` are replaced, and never changed, when the graph changes."""

    def __init__(self, state: "State") -> None:
        self._state, self._names = state, state.names
        self.picture = Picture(domains=Domains(state.names.fabric) if state.names else None)
        if state.names:
            self.picture = replace(self.picture, ties=state.names.ties)
        self.survey = Survey(
            lambda address: state.fleet.owner_of(address) or self.picture.owners.get(address)
        )
        self._painter = Painter(state.names)
        self._painted: tuple[int, Roster] = (0, {})
        self._due_ns = self._save_due_ns = self._shed = 0
        self._passed_ns = self._pass_due_ns = self._settled_ns = self._quiet_passes = 0
        self._stored_keys: list[str] = []
        self._passing: asyncio.Task[None] | None = None
        self._restoring: asyncio.Task[None] | None = None
        self._painting: asyncio.Task[None] | None = None
        self._saving: asyncio.Task[None] | None = None
        self._file: tuple[Picture, asyncio.Task[str | None]] | None = None

    @property
    def domains(self) -> Domains | None:
        return self.picture.domains

    @property
    def fabric(self) -> Fabric | None:
        return self.picture.domains.fabric if self.picture.domains else None

    def index_of(self, link: Link) -> int | None:
        """The link of `fabric` that telemetry's link is.

        Where the cable is in doubt, it is one that joins the same domains in the same direction. In a
        hierarchy, many share one.
        """
        if self._names:
            return self._names.rough_index_of(link)
        return self.picture.indexes.get(link) if self.picture.indexes else None

    def contradictions(self) -> list[Clash]:
        """A slow link that is already a finding is not one."""
        since_ns, findings = self._state.clock_ns() - _LISTED_FOR_NS, self._state.diagnoser.findings()
        slow = {link for f in findings if f.active and f.cause is Cause.SLOW_LINK for link in f.links}
        return [
            clash
            for clash in self.picture.clashes
            if clash.last_ns >= since_ns
            and not (clash.kind == "speed" and slow and any(k in slow for k, _ in clash.wires[0].links()))
        ]

    async def as_file(self) -> str | None:
        """What telemetry has crossed, as a topology file. Callers share the work."""
        if self._file is None or self._file[0] is not self.picture:
            if self.picture.wire_count > len(self.picture.wires):
                text = workshop.run(workshop.as_file, self._commission(), self.survey.inventory())
            else:
                text = asyncio.to_thread(self.picture.as_file)
            self._file = self.picture, asyncio.create_task(text)
        try:
            return await asyncio.shield(self._file[1])
        except workshop.WorkshopError:
            self._file = None
            raise

    async def restored(self) -> None:
        """Agents are served while a large graph is restored. Whoever would miss its domains must wait."""
        if self._restoring and not (self._restoring.done() or (self._names and self._names.is_whole)):
            await asyncio.wait([self._restoring])

    async def start(self) -> None:
        self._settled_ns = self._state.clock_ns()
        try:
            sheets = await self._state.store.scan(stored.TABLE)
            self._stored_keys = [key for key, _ in sheets]
            if sheets and self._is_large(len(sheets) * stored.CABLES_PER_SHEET):
                self._restoring = asyncio.create_task(self._restore(sheets))
                return
            cables, owners, domain_names = stored.read(sheets)
        except StoreError as error:
            log.warning("the cabling will be learned afresh: %s", error)
            return
        if cables:
            self.picture = replace(self.picture, owners=owners, domain_names=domain_names)
            self._take_up(self.survey.inventory()._replace(loose=cables))
            self._adopt(self._painter.paint(cables, self._painted[1], self.picture))

    async def on_period(self, now_ns: int) -> None:
        if _is_running(self._restoring) or _is_running(self._passing):
            return
        self._look(now_ns)
        if now_ns < self._due_ns or _is_running(self._painting):
            return
        last, self._painting, self._due_ns = self._painting, None, now_ns + _REST_NS
        if self.survey.shed.bit_length() > self._shed.bit_length():
            self._shed = self.survey.shed
            log.warning("the learned cabling is full; %d sightings have found no room", self._shed)
        wanted, count = (self.survey.revision, self._roster()), self.survey.cable_count
        if wanted != self._painted or (count and now_ns >= self._save_due_ns):
            self._painted, self._save_due_ns, self._settled_ns = wanted, now_ns + _SAVE_EVERY_NS, now_ns
            is_tying = self._names and not self._names.is_whole
            rest_ns = count * (_REST_NS_PER_TIED_CABLE if is_tying else _REST_NS_PER_CABLE)
            least_ns = _LARGE_REST_NS if count and self._is_large(count) else _REST_NS
            self._due_ns = now_ns + max(least_ns, rest_ns)
            self._painting = asyncio.create_task(self._repaint(self.survey.inventory(), wanted[1]))
        if last:
            last.result()  # so that a bug is logged as this part's

    async def settle(self) -> None:
        if tasks := [task for task in (self._restoring, self._passing, self._painting) if task]:
            await asyncio.wait(tasks)

    async def stop(self) -> None:
        """A large graph is stored only as it is painted, since that would hold up the stop for seconds."""
        if is_large := self._is_large(self.survey.cable_count) or _is_running(self._restoring):
            for task in (self._restoring, self._passing, self._painting, self._file and self._file[1]):
                if task:
                    task.cancel()
        await self.settle()
        if self._saving:
            await self._saving
        if self.survey.cable_count and not is_large:
            await self._save(self.survey.inventory(), self.picture)

    def _is_large(self, cable_count: int) -> bool:
        return max(cable_count, self._names.fabric.link_count // 2 if self._names else 0) > _LARGE

    def _look(self, now_ns: int) -> None:
        diagnoser = self._state.diagnoser
        if not (diagnoser.last_period.is_partial or self.survey.has_filed):
            self.survey.add(diagnoser.loads, now_ns)
        elif now_ns >= self._pass_due_ns:
            last, self._passing = self._passing, asyncio.create_task(self._pass(now_ns))
            if last:
                last.result()

    async def _pass(self, now_ns: int) -> None:
        columns, revision = self._state.diagnoser.columns, self.survey.revision
        after_ns, self._passed_ns = self._passed_ns, now_ns

        def steps() -> Steps[None]:
            for start in range(0, len(columns), _ROWS_PER_STEP):
                crossings = crossings_in(columns, slice(start, start + _ROWS_PER_STEP), after_ns)
                yield from self.survey.add_columns(crossings, now_ns)
                yield

        await run_in_turns(steps())
        # The pass that confirms a cable comes after one that has no news of it.
        self._quiet_passes = (self._quiet_passes + 1) * (self.survey.revision == revision)
        is_settled = self._quiet_passes >= CONFIRMING_PERIODS - 1
        rest_ns = max(self._state.pace.interval_ns, len(columns) * _REST_NS_PER_ROW * is_settled)
        self._pass_due_ns = self._state.clock_ns() + max(_REST_NS, rest_ns)
        if is_settled:
            self._settled_ns = now_ns
        elif self._is_large(self.survey.cable_count):
            unsettled_until_ns = min(self._pass_due_ns + _REST_NS, self._settled_ns + _SETTLES_WITHIN_NS)
            self._due_ns = max(self._due_ns, unsettled_until_ns)

    def _roster(self) -> Roster:
        """The rulebook remembers agents across a restart, until an operator forgets them."""
        remembered: dict[str, tuple[str, ...]] = dict.fromkeys(self._state.rulebook.agent_names(), ())
        return remembered | {m.name: tuple(sorted(m.nic_addresses)) for m in self._state.fleet.members()}

    def _commission(self) -> workshop.Commission:
        last = replace(self.picture, wires=(), clashes=())
        return workshop.Commission(self._names.fabric if self._names else None, self._roster(), last)

    def _take_up(self, inventory: Inventory) -> None:
        self.survey.restore(inventory)
        self._painted = self.survey.revision, self._roster()
        self._save_due_ns = self._state.clock_ns() + _SAVE_EVERY_NS

    async def _restore(self, sheets: list[tuple[str, Document]]) -> None:
        try:
            repainted, inventory = await workshop.run(workshop.restore, self._commission(), sheets)
        except (StoreError, workshop.WorkshopError) as error:
            log.warning("the cabling will be learned afresh: %s", error)
            return
        self._take_up(inventory)
        self._adopt_repainted(repainted)
        # Agents that have come back to the addresses they had are no news.
        addresses: dict[str, set[str]] = {}
        for address, agent in self.picture.owners.items():
            addresses.setdefault(agent, set()).add(address)
        self._painted = (
            self._painted[0],
            {name: tuple(sorted(addresses.get(name, ()))) for name in self._roster()},
        )
        self._due_ns = self._state.clock_ns() + _SETTLES_WITHIN_NS

    async def _repaint(self, inventory: Inventory, roster: Roster) -> None:
        changes = None
        if not self._is_large(inventory.cable_count):
            self._adopt(
                await asyncio.to_thread(self._painter.paint, list(inventory.cables()), roster, self.picture)
            )
        elif inventory.cable_count or not self._names or not self._names.is_whole:
            job = self._commission()._replace(roster=roster)
            try:
                repainted, changes = await workshop.run(workshop.repaint, job, inventory, self._stored_keys)
            except workshop.WorkshopError as error:
                log.error("the graph of the cabling is not up to date: %s", error)
                self._painted = 0, {}
                return
            self._adopt_repainted(repainted)
        if _is_running(self._saving):
            self._save_due_ns = 0  # a slow disk must not hold up the learning
        elif inventory.cable_count or self._stored_keys:
            self._saving = asyncio.create_task(self._save(inventory, self.picture, changes))

    def _adopt_repainted(self, repainted: workshop.Repainted) -> None:
        picture = replace(replace(self.picture, **repainted), wires=())
        wires = [wire for clash in picture.clashes[:MAX_LISTED] for wire in clash.wires]
        live = self.survey.live(cable for wire in wires for cable in wire.cables)
        for wire in wires:
            wire.cables[:] = [live.get(cable.ends, cable) for cable in wire.cables]
        self._adopt(picture)

    def _adopt(self, picture: Picture) -> None:
        known = {clash[:4] for clash in self.picture.clashes}
        self.picture = picture
        if self._names:
            self._names.ties = picture.ties
        for clash in [clash for clash in self.contradictions() if clash[:4] not in known][:_MAX_LOGGED]:
            log.warning("%s: the topology has %s, but telemetry shows %s", *clash[1:4])

    async def _save(
        self, inventory: Inventory, picture: Picture, changes: list[Change] | None = None
    ) -> None:
        if changes is None:
            changes = await asyncio.to_thread(
                stored.changes_for, inventory.cables(), picture, self._stored_keys
            )
        try:
            await self._state.store.commit(changes)
        except StoreError as error:
            log.warning("the learned cabling is not stored: %s", error)
            self._save_due_ns = self._state.clock_ns() + _SAVE_EVERY_NS // 60
        else:
            self._stored_keys = [change.key for change in changes if change.document]


def _is_running(task: "asyncio.Task[None] | None") -> bool:
    return task is not None and not task.done()
