"""Sums the roster up for a job, a host or the fleet: how much of it is seen, and what hides the rest."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from hopsteer_controller.history.samples import MAX_EXAMPLES, Group, Sample, joined
from hopsteer_controller.history.shares import NO_JOB, Host, Job, Share


class Sampler:
    def __init__(
        self,
        hosts: Mapping[str, Host],
        jobs: Mapping[str, Job],
        silence_of: Callable[[str, int], str | None],
        is_reached: Callable[[str, int], bool],
    ) -> None:
        self._hosts, self._jobs = hosts, jobs
        self._silence_of, self._is_reached = silence_of, is_reached

    def of_job(self, name: str, first_ns: int, now_ns: int) -> Sample:
        job = self._jobs[name]
        return self._sample([*job.shares.items()], job.hosts(), first_ns, now_ns)

    def of_host(self, name: str, first_ns: int, now_ns: int) -> Sample:
        shares = self._hosts[name].shares if name in self._hosts else {}
        return self._sample([(name, share) for share in shares.values()], {name}, first_ns, now_ns, name)

    def of_fleet(self, hosts: Iterable[str], now_ns: int) -> Sample:
        shares = [(name, share) for name, host in self._hosts.items() for share in host.shares.values()]
        return self._sample(shares, {*hosts, *self._hosts}, now_ns, now_ns, NO_JOB)

    def _sample(
        self,
        shares: Sequence[tuple[str, Share]],
        hosts: Set[str],
        first_ns: int,
        now_ns: int,
        whole: str | None = None,
    ) -> Sample:
        """With `whole`, every NIC of the hosts counts, and not only those that the shares use."""
        blind, silent, symptoms = [], set(), []
        used: Set[str] = frozenset()
        for name in sorted(hosts):
            host = self._hosts.get(name)
            if reason := self._silence_of(name, now_ns) or (None if host else "no_census"):
                blind.append(Group(reason, 1, (name,)))
                silent.add(name)
            elif host and (host.dark_nics or host.uncounted_nics or host.omitted or host.symptoms):
                used = used or {nic for _, share in shares for nic in share.nics}
                for reason, found in (("no_telemetry", host.dark_nics), ("no_counters", host.uncounted_nics)):
                    if nics := found if whole is not None or not found else [n for n in found if n in used]:
                        blind.append(
                            Group(reason, len(nics), tuple(f"{name} {n}" for n in nics[:MAX_EXAMPLES]))
                        )
                blind += [Group("uncounted", host.omitted, (name,))] * bool(host.omitted)
                symptoms += [
                    Group(kind, 1, (f"{name} {address} ({text})",))
                    for address, (kind, text) in host.symptoms
                    if whole is not None or address in used
                ]
        heard = [share for name, share in shares if name not in silent]
        count, seen = sum(share.queue_pairs for _, share in shares), sum(share.seen for share in heard)
        quiet = sum(
            share.quiet + self._answering(name, share) for name, share in shares if name not in silent
        )
        share = min(seen / (count - quiet), 1 - len(silent) / len(hosts)) if count > quiet else None
        if share is None and (silent or any(group.reason == "no_telemetry" for group in blind)):
            share = 0.0
        elif share is None and whole and self._is_reached(whole, now_ns):
            share = 1.0
        rates = [share.rate_bps for share in heard if share.rate_bps is not None]
        return Sample(
            first_ns=first_ns,
            last_ns=now_ns,
            share=share,
            rate_bps=sum(rates) if rates else None,
            queue_pairs=count,
            seen=seen,
            quiet=quiet,
            hosts=len(hosts),
            jobs=tuple(sorted(filter(None, self._hosts[whole].shares)))
            if whole and whole in self._hosts
            else (),
            blind=joined(blind),
            symptoms=joined(symptoms),
            unsteerable=joined(group for _, share in shares for group in share.unsteerable),
        )

    def _answering(self, name: str, share: Share) -> int:
        """The receiving end of a connection sends only ACKs, which switches need not stamp."""
        if not share.only_probed:
            return 0
        others = self._jobs[share.job].shares
        return sum(
            count
            for peer, count in share.only_probed.items()
            if peer in others and name in others[peer].shown_to
        )
