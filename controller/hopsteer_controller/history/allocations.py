"""Which nodes each scheduler's jobs hold, and held. It is how a job whose QPs carry no label is known."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice

from hopsteer_controller.history.listing import Listing
from hopsteer_controller.history.shelf import Archive, Shelf
from hopsteer_proto.census import FoundQps
from hopsteer_proto.insight import Allocation
from hopsteer_proto.schedulers import SchedulerJob
from hopsteer_runtime.units import SECOND_NS

TABLES = ("allocations", "one_node_allocations")
MAX_SHARERS = 8

_WRITE_EVERY_NS = 600 * SECOND_NS


@dataclass(slots=True, eq=False)
class Tenant:
    """A running job. `record` was last brought up to date at its own `last_ns`, and not at `heard_ns`."""

    record: Allocation
    nodes: frozenset[str]
    heard_ns: int

    def now(self) -> Allocation:
        return replace(self.record, last_ns=self.heard_ns)


class Allocations:
    """Jobs of one node are kept apart, so that a flood of them cannot wash the others out."""

    def __init__(self, archive: Archive, *, capacity: int) -> None:
        self.shelves = [Shelf(archive, table, Allocation, capacity) for table in TABLES]
        self.running: dict[str, Tenant] = {}
        self._by_scheduler: dict[str, dict[str, Tenant]] = {}
        self._by_node: dict[str, dict[Tenant, None]] = {}

    def __iter__(self) -> Iterator[Allocation]:
        """The running come first."""
        stored = (record for shelf in self.shelves for record in shelf if record.job not in self.running)
        return chain((tenant.record for tenant in self.running.values()), stored)

    def get(self, job: str) -> Allocation | None:
        if tenant := self.running.get(job):
            return tenant.now()
        return next(filter(None, (shelf.get(job) for shelf in self.shelves)), None)

    def find(self, name: str) -> Allocation | None:
        """By its ID or an alias. Of several with an alias, it is a running one, or else the latest."""
        holders = (record for record in self if name in record.aliases)
        latest = self.get(name) or max(
            holders, key=lambda r: (r.job in self.running, r.last_ns), default=None
        )
        return latest and self.get(latest.job)

    def jobs_on(self, nodes: Iterable[str]) -> list[Allocation]:
        tenants = {tenant: None for node in nodes for tenant in self._by_node.get(node, ())}
        return [tenant.record for tenant in tenants]

    def label(self, host: str, census: Listing, host_at: Callable[[str], str | None], now_ns: int) -> None:
        """Gives a QP with no label to the job that holds both its ends, if just one does."""
        if census.found or any(counted.pod for counted in census.queue_pairs):
            self._label_by_process(host, census)
        if not (tenants := self._by_node.get(host)) or all(counted.job for counted in census.queue_pairs):
            return

        @cache
        def owner(address: str) -> Tenant | None:
            peer = host_at(address)
            holders = [tenant for tenant in tenants if peer is None or peer in tenant.nodes]
            return holders[0] if len(holders) == 1 else None

        for counted in census.queue_pairs:
            tenant = None if counted.job else owner(counted.dst)
            # An agent lists a QP for a minute after its job has gone.
            if tenant and now_ns - (counted.seen_ago_ns or 0) >= tenant.record.first_ns:
                counted.job = tenant.record.job
                counted.unsteerable = counted.unsteerable if counted.rate_bps else None

    def _label_by_process(self, host: str, census: Listing) -> None:
        """A pod is the job's that it is named after, or the only one's of its namespace, or else its own."""
        jobs = [tenant.record.job for tenant in self._by_node.get(host, ())]

        @cache
        def job_of(pod: str) -> str:
            beside = [job for job in jobs if job.partition("/")[0] == pod.partition("/")[0] or "/" not in pod]
            named = [job for job in beside if f"{pod}-".startswith(f"{job}-")]
            return max(named, key=len, default=beside[0] if len(beside) == 1 else pod)

        def claim(group: FoundQps) -> FoundQps:
            only = jobs[0] if len(jobs) == 1 else None
            return group if group.job else replace(group, job=job_of(group.pod) if group.pod else only)

        for counted in census.queue_pairs:
            if counted.pod and not counted.job:
                counted.job = job_of(counted.pod)
        census.found = list(map(claim, census.found))

    def take(self, scheduler: str, jobs: Sequence[SchedulerJob], now_ns: int) -> None:
        """`jobs` are all that it runs, so any other has ended."""
        before, listed = self._by_scheduler.get(scheduler, {}), {job.id: job for job in jobs if job.nodes}
        for job_id in before.keys() - listed.keys():
            self._leave(before.pop(job_id), has_ended=True)
        tenants = self._by_scheduler[scheduler] = before
        changed = [job for job in listed.values() if not _is_unchanged(tenants.get(job.id), job)]
        # All leave before any arrives, or a job would seem to share its nodes with the one before it.
        for job in changed:
            if job.id in tenants:
                self._leave(tenants.pop(job.id), has_ended=False)
        for job in changed:
            tenants[job.id] = self._arrive(scheduler, job, now_ns)
        for tenant in tenants.values():
            tenant.heard_ns, record = now_ns, tenant.record
            # Doubling intervals, so that a crash loses at most half of a young job.
            if now_ns - record.last_ns > min(_WRITE_EVERY_NS, record.last_ns - record.first_ns):
                self._write(tenant)

    def lose(self, scheduler: str) -> None:
        """Its jobs may well run on, but nothing says so any more."""
        for tenant in self._by_scheduler.pop(scheduler, {}).values():
            self._leave(tenant, has_ended=False)

    def write_all(self) -> None:
        for tenant in self.running.values():
            self._write(tenant)

    def _arrive(self, scheduler: str, job: SchedulerJob, now_ns: int) -> Tenant:
        # Two clusters count their jobs alike.
        name = f"{scheduler}:{job.id}" if job.id in self.running else job.id
        record = Allocation(
            job=name,
            scheduler=scheduler,
            nodes=tuple(map(sys.intern, job.nodes)),
            first_ns=min(job.started_ns or now_ns, now_ns),
            last_ns=now_ns,
            name=job.name,
            aliases=job.aliases,
        )
        earlier = self.get(name)
        if earlier and earlier.scheduler == scheduler and _is_same_run(earlier, job):
            record = replace(record, first_ns=earlier.first_ns, shared_with=earlier.shared_with)
        tenant = self.running[name] = Tenant(record, frozenset(record.nodes), now_ns)
        others: dict[Tenant, None] = {}
        for node in tenant.nodes:
            here = self._by_node.setdefault(node, {})
            others.update(dict.fromkeys(islice(here, MAX_SHARERS)))
            here[tenant] = None
        for other in others:
            _note_sharer(tenant, other)
            if _note_sharer(other, tenant):
                self._write(other)
        self._write(tenant)
        return tenant

    def _leave(self, tenant: Tenant, *, has_ended: bool) -> None:
        tenant.record = replace(tenant.record, has_ended=has_ended)
        self._write(tenant)
        self.running.pop(tenant.record.job, None)
        for node in tenant.nodes:
            del self._by_node[node][tenant]
            if not self._by_node[node]:
                del self._by_node[node]

    def _write(self, tenant: Tenant) -> None:
        record = tenant.record = tenant.now()
        is_small = len(record.nodes) == 1
        self.shelves[not is_small].remove(record.job)
        self.shelves[is_small].put(record.job, record.last_ns, record)


def _is_unchanged(tenant: Tenant | None, job: SchedulerJob) -> bool:
    return (
        tenant is not None
        and (tenant.record.nodes, tenant.record.aliases) == (job.nodes, job.aliases)
        and (job.started_ns or 0) <= tenant.heard_ns
    )


def _is_same_run(earlier: Allocation, job: SchedulerJob) -> bool:
    """A requeued job keeps its ID, but starts again."""
    return job.started_ns <= earlier.last_ns if job.started_ns else not earlier.has_ended


def _note_sharer(tenant: Tenant, other: Tenant) -> bool:
    known = tenant.record.shared_with
    if len(known) >= MAX_SHARERS or other.record.job in known:
        return False
    tenant.record = replace(tenant.record, shared_with=(*known, other.record.job))
    return True
