"""The controller's part that holds the topology: the file's, or else the one that telemetry shows."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hopsteer_controller.cabling import stored
from hopsteer_controller.cabling.cables import Cable
from hopsteer_controller.cabling.contradictions import Clash
from hopsteer_controller.cabling.picture import Painter, Picture, Roster
from hopsteer_controller.cabling.survey import Survey
from hopsteer_controller.store.interface import StoreError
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
        self._stored_keys: list[str] = []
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
            self._file = self.picture, asyncio.create_task(asyncio.to_thread(self.picture.as_file))
        return await asyncio.shield(self._file[1])

    async def start(self) -> None:
        try:
            sheets = await self._state.store.scan(stored.TABLE)
            self._stored_keys = [key for key, _ in sheets]
            cables, owners, domain_names = stored.read(sheets)
        except StoreError as error:
            log.warning("the cabling will be learned afresh: %s", error)
            return
        if cables:
            self.picture = replace(self.picture, owners=owners, domain_names=domain_names)
            self.survey.restore(self.survey.inventory()._replace(loose=cables))
            self._painted = self.survey.revision, self._roster()
            self._save_due_ns = self._state.clock_ns() + _SAVE_EVERY_NS
            self._adopt(self._painter.paint(cables, self._painted[1], self.picture))

    async def on_period(self, now_ns: int) -> None:
        self.survey.add(self._state.diagnoser.loads, now_ns)
        if now_ns < self._due_ns or (self._painting and not self._painting.done()):
            return
        last, self._painting, self._due_ns = self._painting, None, now_ns + _REST_NS
        if self.survey.shed.bit_length() > self._shed.bit_length():
            self._shed = self.survey.shed
            log.warning("the learned cabling is full; %d sightings have found no room", self._shed)
        wanted = self.survey.revision, self._roster()
        if wanted != self._painted or (self.survey.cables and now_ns >= self._save_due_ns):
            self._painted, self._save_due_ns = wanted, now_ns + _SAVE_EVERY_NS
            is_tying = self._names and not self._names.is_whole
            rest_ns = len(self.survey.cables) * (_REST_NS_PER_TIED_CABLE if is_tying else _REST_NS_PER_CABLE)
            self._due_ns = now_ns + max(_REST_NS, rest_ns)
            self._painting = asyncio.create_task(self._repaint(list(self.survey.cables.values()), wanted[1]))
        if last:
            last.result()  # so that a bug is logged as this part's

    async def settle(self) -> None:
        if self._painting:
            await asyncio.wait([self._painting])

    async def stop(self) -> None:
        await self.settle()
        if self._saving:
            await self._saving
        if self.survey.cables:
            await self._save(list(self.survey.cables.values()), self.picture)

    def _roster(self) -> Roster:
        """The rulebook remembers agents across a restart, until an operator forgets them."""
        remembered: dict[str, tuple[str, ...]] = dict.fromkeys(self._state.rulebook.agent_names(), ())
        return remembered | {member.name: member.nic_addresses for member in self._state.fleet.members()}

    async def _repaint(self, cables: Sequence[Cable], roster: Roster) -> None:
        self._adopt(await asyncio.to_thread(self._painter.paint, cables, roster, self.picture))
        if self._saving and not self._saving.done():
            self._save_due_ns = 0  # a slow disk must not hold up the learning
        elif cables or self._stored_keys:
            self._saving = asyncio.create_task(self._save(cables, self.picture))

    def _adopt(self, picture: Picture) -> None:
        known = {clash[:4] for clash in self.picture.clashes}
        self.picture = picture
        if self._names:
            self._names.ties = picture.ties
        for clash in [clash for clash in self.contradictions() if clash[:4] not in known][:_MAX_LOGGED]:
            log.warning("%s: the topology has %s, but telemetry shows %s", *clash[1:4])

    async def _save(self, cables: Sequence[Cable], picture: Picture) -> None:
        changes = await asyncio.to_thread(stored.changes_for, cables, picture, self._stored_keys)
        try:
            await self._state.store.commit(changes)
        except StoreError as error:
            log.warning("the learned cabling is not stored: %s", error)
            self._save_due_ns = self._state.clock_ns() + _SAVE_EVERY_NS // 60
        else:
            self._stored_keys = [change.key for change in changes if change.document]
