"""Elects the leader: whoever creates the key `leader` holds it for as long as its lease is renewed.

etcd counts a lease from when it hears a renewal. The holder counts from before it sent that, and stops a
tenth early, so it has stopped before etcd lets another begin.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from hopsteer_controller.leadership.tenure import Tenure, lease_clock_s
from hopsteer_controller.store import etcd_link as etcd
from hopsteer_controller.store.etcd import LAST_WRITE, EtcdStore
from hopsteer_controller.store.etcd_link import EtcdLink
from hopsteer_controller.store.interface import StoreError
from hopsteer_runtime.units import MS_NS

log = logging.getLogger(__name__)

LEADER, _TERM, _STANDBYS = "leader", "term", "standbys/"
_TRUSTED_SHARE = 0.9
_RENEWALS_PER_LEASE = 10
_RESIGN_WITHIN_S = 1
_MAX_LISTED_STANDBYS = 16


def member_timeout_s(lease_s: int) -> float:
    """A renewal must have time to pass over two members that have frozen."""
    return lease_s / 4


class Office(NamedTuple):
    tenure: Tenure
    store: EtcdStore
    lease: int
    revision: int


class Election:
    """`leader` is the name of whoever led when it last looked."""

    def __init__(self, link: EtcdLink, name: str) -> None:
        self.leader: str | None = None
        self._link, self._name, self._lease_s = link, name, link.settings.lease_s
        self._standby_lease, self._announced_s = 0, -float("inf")

    async def stand(self) -> Office | None:
        """Takes the lead if nobody has it. Raises StoreError."""
        link, key = self._link, self._link.key(LEADER)
        try:
            holder = await link.get(key)
        except StoreError:
            self.leader = None
            raise
        self.leader = holder and _name_in(holder)
        if holder:
            return None
        last = await link.get(link.key(_TERM))
        # As a time, it rises past the terms that a restored or rebuilt etcd has forgotten.
        term = max(int(last.value) + 1 if last and last.value.isdigit() else 0, time.time_ns() // MS_NS)
        asked_s = lease_clock_s()
        lease = await link.grant(self._lease_s)
        done = await link.transact(
            [
                etcd.last_written_at(key, 0),
                etcd.last_written_at(link.key(_TERM), last.mod_revision if last else 0),
            ],
            [
                etcd.put(key, json.dumps({"name": self._name, "term": term}).encode(), lease),
                etcd.put(link.key(_TERM), str(term).encode()),
                etcd.put(link.key(LAST_WRITE), b""),
                etcd.delete(link.key(_STANDBYS + self._name)),
            ],
        )
        if not done.succeeded:
            # If this was a repeat of an attempt that won, that frees the key.
            await link.revoke(lease)
            return None
        self._standby_lease, revision = 0, done.header.revision
        tenure = Tenure(term, self._name, asked_s + self._lease_s * _TRUSTED_SHARE)
        store = EtcdStore(link, tenure, etcd.last_written_at(key, revision), revision)
        return Office(tenure, store, lease, revision)

    async def announce(self) -> None:
        """Tells the leader that it has a standby, for `status`. Raises StoreError."""
        link, now_s = self._link, lease_clock_s()
        if self._standby_lease and now_s - self._announced_s < self._lease_s / 4:
            return
        if not (self._standby_lease and await link.renew(self._standby_lease)):
            lease = await link.grant(self._lease_s)
            await link.transact([], [etcd.put(link.key(_STANDBYS + self._name), b"", lease)])
            self._standby_lease = lease
        self._announced_s = now_s

    @asynccontextmanager
    async def holding(self, office: Office) -> AsyncIterator[None]:
        """Renews the lease meanwhile, and then gives it up, so that a standby need not wait for it."""
        renewing = asyncio.create_task(self._renew_for_ever(office))
        try:
            yield
        finally:
            office.tenure.end("it is stopping")
            renewing.cancel()
            await asyncio.wait([renewing])
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(_RESIGN_WITHIN_S):
                    await self._link.revoke(office.lease)

    async def _renew_for_ever(self, office: Office) -> None:
        has_failed = False
        while office.tenure.is_held():
            try:
                await self._renew(office)
                has_failed = False
            except StoreError as error:
                if not has_failed:
                    log.warning("cannot renew the lease: %s", error)
                has_failed = True
            await asyncio.sleep(self._lease_s / _RENEWALS_PER_LEASE / (4 if has_failed else 1))

    async def _renew(self, office: Office) -> None:
        link, tenure, asked_s = self._link, office.tenure, lease_clock_s()
        if not await link.renew(office.lease):
            tenure.end("etcd has ended its lease")
            return
        # A renewal does not pass through Raft, so a member that has just lost its quorum may grant it.
        holder = await link.get(link.key(LEADER))
        if not holder or holder.mod_revision != office.revision:
            tenure.end("its key in etcd has gone")
            return
        tenure.extend(asked_s + self._lease_s * _TRUSTED_SHARE)
        base = link.key(_STANDBYS)
        found = await link.range(base, etcd.end_of(base), limit=_MAX_LISTED_STANDBYS, serializable=True)
        tenure.standbys = tuple(row.key[len(base) :].decode(errors="replace") for row in found.kvs)


def _name_in(holder: Any) -> str:
    try:
        return str(json.loads(holder.value)["name"])
    except (ValueError, LookupError, TypeError):
        return "an unknown program"
