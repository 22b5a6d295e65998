"""Who is sending what, now: the agents' latest censuses, by host and by job."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import accumulate

from hopsteer_controller.diagnosis.diagnoser import UNKNOWN_AFTER_NS
from hopsteer_controller.diagnosis.link_table import MAX_LINKS
from hopsteer_controller.history._census import Entry, LinkNumbers
from hopsteer_controller.history.link_sets import LinkSet, numbers_of
from hopsteer_controller.history.listing import Listing
from hopsteer_controller.history.sampler import Sampler
from hopsteer_controller.history.samples import Group, Sample, joined
from hopsteer_controller.history.shares import NO_JOB, Host, Job, Share
from hopsteer_proto.census import FoundQps
from hopsteer_proto.nic_links import nic_end
from hopsteer_proto.records import AgentStatus
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, QpKey

MAX_QUEUE_PAIRS = 1 << 20
MAX_JOBS = 16_384
MAX_JOBS_PER_HOST = 64
FORGET_AFTER_NS = 60 * SECOND_NS
_CENSUSES_TO_MISS = 3

# At one sample in 512, so many packets all go unsampled once in 300 million times.
_PACKETS_TO_MISS = 10_000
# Keep-alives and the like.
_IDLE_PACKETS_PER_S = 10


class Roster:
    """`silence_of` says why a host's agent cannot be heard, or gives `None` if it can.

    A job with no shares has ended. It stays until the chronicle has seen that. `census_interval_ns` is 0
    until the fleet's pace is slowed.
    """

    def __init__(
        self,
        *,
        host_at: Callable[[str], str | None],
        silence_of: Callable[[str, int], str | None],
        patience_ns: int,
    ) -> None:
        self.hosts: OrderedDict[str, Host] = OrderedDict()
        self.jobs: dict[str, Job] = {}
        self.numbers = LinkNumbers(MAX_LINKS)
        self.shed = self.census_interval_ns = 0
        self._host_at, self._silence_of, self._patience_ns = host_at, silence_of, patience_ns
        self._queue_pairs = 0
        self._senders: dict[str, str] = {}
        # When telemetry last showed traffic into each address and host.
        self._reached_ns: dict[str, int] = {}
        self._sampler = Sampler(self.hosts, self.jobs, silence_of, self._is_reached)

    def take(self, name: str, census: Listing, now_ns: int) -> None:
        before = self.hosts.pop(name, None) or Host(now_ns)
        host = self.hosts[name] = Host(now_ns)
        by_job: dict[str, list[Entry]] = defaultdict(list)
        room = max(0, MAX_QUEUE_PAIRS - self._queue_pairs + len(before.keys))
        for counted in census.queue_pairs[:room]:
            job = counted.job or NO_JOB
            if job in by_job or self._has_room(job, by_job):
                by_job[job].append(counted)
        dropped = len(census.queue_pairs) - sum(map(len, by_job.values()))
        host.keys.extend([counted.key for queue_pairs in by_job.values() for counted in queue_pairs])
        host.ends = tuple(accumulate(map(len, by_job.values())))
        found: dict[str, list[FoundQps]] = {}
        for group in census.found:
            if (job := group.job or NO_JOB) in by_job or self._has_room(job, by_job):
                by_job.setdefault(job, [])
                found.setdefault(job, []).append(group)
            else:
                dropped += group.count
        host.symptoms = tuple((nic.address, symptom) for nic in census.nics for symptom in nic.symptoms)
        host.omitted, self.shed = census.omitted + dropped, self.shed + dropped
        shown = {counted.src for counted in census.queue_pairs if counted.is_seen}
        idle = self._judge_nics(census, shown, before, host)
        for job, queue_pairs in by_job.items():
            share = host.shares[job] = self._share(job, queue_pairs, shown, idle, now_ns)
            # An agent lists the QPs of a job that has ended for another minute, as registered by none.
            labelled = () if job else before.labelled_keys()
            share.unsteerable = _unsteerable(
                [c for c in queue_pairs if c.unsteerable and (job or (c.rate_bps and c.key not in labelled))]
            )
            for group in found.get(job, ()):
                self._add_found(share, group, idle, now_ns)
        senders = {counted.src for queue_pairs in by_job.values() for counted in queue_pairs}
        uncounted = senders.union(nic.address for nic in census.nics)
        uncounted.difference_update(nic.address for nic in census.nics if nic.packets_per_s is not None)
        host.uncounted_nics = tuple(sorted(uncounted))
        self._replace(name, before, host, is_lost=False)

    def _has_room(self, job: str, jobs_of_host: Collection[str]) -> bool:
        return len(jobs_of_host) < MAX_JOBS_PER_HOST and (job in self.jobs or len(self.jobs) < MAX_JOBS)

    def _add_found(self, share: Share, group: FoundQps, idle: set[str], now_ns: int) -> None:
        """Where telemetry works, a QP that it has never shown is idle, or only receives."""
        is_quiet = share.seen > 0 or group.address in idle or self._is_reached(group.address, now_ns)
        share.queue_pairs += group.count
        share.quiet += group.count * is_quiet
        share.nics += (group.address,) * (group.address not in share.nics)
        share.unsteerable += (Group(group.unsteerable, group.count, (f"{group.count} on {group.address}",)),)

    def forget_silent(self, now_ns: int) -> None:
        after_ns = max(FORGET_AFTER_NS, _CENSUSES_TO_MISS * self.census_interval_ns)
        while self.hosts and now_ns - next(iter(self.hosts.values())).heard_ns > after_ns:
            self._replace(*self.hosts.popitem(last=False), Host(now_ns), is_lost=True)
        if len(self._reached_ns) > 4 * len(self._senders) + 65_536:
            self._reached_ns = {
                key: ns for key, ns in self._reached_ns.items() if self._is_reached(key, now_ns)
            }

    def job_of(self, qp: QpKey) -> str | None:
        host = self.hosts.get(self._senders.get(qp.src, ""))
        return (host.job_of(qp) if host else None) or None

    def uplinks_of(self, address: str) -> set[Link]:
        host = self.hosts.get(self._senders.get(address, ""))
        links = LinkSet(self.numbers, (share.links for share in (host.shares.values() if host else ())))
        return {link for link in links if (end := nic_end(link)) and end.address == address}

    def jobs_using(self, address: str) -> list[str]:
        host = self.hosts.get(self._senders.get(address, ""))
        return [job for job, share in (host.shares.items() if host else ()) if job and address in share.nics]

    def jobs_on(self, links: Collection[Link], hosts: Collection[str] = ()) -> list[str]:
        numbers = numbers_of(self.numbers, links)
        return sorted(
            name
            for name, job in self.jobs.items()
            if name
            and (
                (len(numbers) and job.links.has_any(numbers)) or (hosts and not job.hosts().isdisjoint(hosts))
            )
        )

    def count_symptoms(self, now_ns: int) -> Counter[str]:
        """NICs by kind, on the hosts whose agents are heard."""
        return Counter(
            kind
            for name, host in self.hosts.items()
            if (host.symptoms or host.dark_nics) and not self._silence_of(name, now_ns)
            for kind in [s.kind for _, s in host.symptoms] + ["no_telemetry"] * len(host.dark_nics)
        )

    def sample_job(self, name: str, first_ns: int, now_ns: int) -> Sample:
        self.jobs[name].name_peers(self._host_at)
        return self._sampler.of_job(name, first_ns, now_ns)

    def sample_host(self, name: str, first_ns: int, now_ns: int) -> Sample:
        return self._sampler.of_host(name, first_ns, now_ns)

    def sample_fleet(self, hosts: Iterable[str], now_ns: int) -> Sample:
        return self._sampler.of_fleet(hosts, now_ns)

    def _is_reached(self, address_or_host: str, now_ns: int) -> bool:
        reached_ns = self._reached_ns.get(address_or_host)
        return reached_ns is not None and now_ns - reached_ns <= UNKNOWN_AFTER_NS + self.census_interval_ns

    def _judge_nics(self, census: Listing, shown: set[str], before: Host, host: Host) -> set[str]:
        """Returns the idle ones. A NIC that only receives still sends ACKs, so telemetry into it counts."""
        now_ns = host.heard_ns
        counted = {nic.address: nic.packets_per_s for nic in census.nics if nic.packets_per_s is not None}
        idle = {address for address, rate in counted.items() if rate < _IDLE_PACKETS_PER_S}
        senders = {item.src for item in census.queue_pairs if not item.is_only_probed}
        for address in counted.keys() - idle - shown:
            if address in senders or not self._is_reached(address, now_ns):
                since_ns, packets = before.unshown.get(address, (now_ns, 0.0))
                sent = counted[address] * (now_ns - max(since_ns, before.heard_ns)) / SECOND_NS
                host.unshown[address] = since_ns, packets + sent
        host.dark_nics = tuple(
            address
            for address, (since_ns, packets) in sorted(host.unshown.items())
            if packets >= _PACKETS_TO_MISS and now_ns - since_ns >= self._patience_ns
        )
        return idle

    def _share(
        self, name: str, queue_pairs: list[Entry], shown: set[str], idle: set[str], now_ns: int
    ) -> Share:
        job = self.jobs.get(name) or self.jobs.setdefault(name, Job(now_ns, self.numbers))
        peers = {dst: self._host_at(dst) or dst for dst in dict.fromkeys([c.dst for c in queue_pairs])}
        shown_to: dict[str, None] = {}
        only_probed: dict[str, int] = {}
        rates, used, quiet = [], [], 0
        for counted in queue_pairs:
            src, peer, rate_bps = counted.src, peers[counted.dst], counted.rate_bps
            if counted.is_seen:
                used.append(counted.links)
                self._reached_ns[counted.dst] = self._reached_ns[peer] = now_ns - (counted.seen_ago_ns or 0)
                shown_to[peer] = None
                # Only the receiver's agent sees the traffic, so without it a rate falls to a false zero.
                if rate_bps is not None and (rate_bps or not self._silence_of(peer, now_ns)):
                    rates.append(rate_bps)
            elif src in idle or (counted.links and src in shown and not self._silence_of(peer, now_ns)):
                quiet += 1  # both ends can be seen, and it has been, so it is resting
                rates += [0.0] if counted.links else []
            elif counted.is_only_probed:
                only_probed[peer] = only_probed.get(peer, 0) + 1
        job.used.add(b"".join(used))
        return Share(
            job=name,
            queue_pairs=len(queue_pairs),
            seen=len(used),
            quiet=quiet,
            rate_bps=sum(rates) if rates else None,
            links=b"".join(sorted([counted.links for counted in queue_pairs])),
            nics=tuple({counted.src for counted in queue_pairs}),
            peers=tuple(sorted(set(peers.values()))),
            shown_to=tuple(shown_to),
            only_probed=only_probed,
        )

    def _replace(self, name: str, before: Host, host: Host, *, is_lost: bool) -> None:
        self._queue_pairs += len(host.keys) - len(before.keys)
        for label, share in before.shares.items():
            for nic in share.nics:
                self._senders.pop(nic, None)
            if label not in host.shares:
                self.jobs[label].remove(name)
                self.jobs[label].is_lost = is_lost
        for label, share in host.shares.items():
            self.jobs[label].put(name, share)
            self._senders.update(dict.fromkeys(share.nics, name))


def silence_of(agent: AgentStatus | None) -> str | None:
    return "no_agent" if agent is None else silence_after(agent.age_ns, is_connected=agent.connected)


def silence_after(age_ns: int, *, is_connected: bool) -> str | None:
    return "agent_gone" if not is_connected else "agent_stale" if age_ns > UNKNOWN_AFTER_NS else None


def _unsteerable(queue_pairs: Collection[Entry]) -> tuple[Group, ...]:
    """QPs between two NICs with one source port hash alike, so that is worth saying."""
    if not queue_pairs:
        return ()
    alike = Counter((c.unsteerable, c.src, c.dst, c.udp_sport) for c in queue_pairs if c.unsteerable)
    return joined(
        Group(
            reason,
            size,
            (f"{size} from {src} to {dst}" + f" share source port {port}, and so one path" * (size > 1),),
        )
        for (reason, src, dst, port), size in alike.most_common()
    )
