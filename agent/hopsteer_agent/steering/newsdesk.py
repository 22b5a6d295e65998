"""Gathers what only this sender can know, for the controller's diagnosis."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hopsteer_agent.steering.counters import NicCounters
from hopsteer_agent.steering.port_ledger import Verdict
from hopsteer_agent.steering.qp_table import QpEntry, QpTable
from hopsteer_proto import inquiry
from hopsteer_proto.census import MAX_COUNTED_QUEUE_PAIRS, Census, CountedNic, CountedQp
from hopsteer_proto.inquiry import HostNews, NicState, PathUse, SharedLoss, Silence, Stall
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Path, QpKey

# Healthy PFC holds a NIC for microseconds at a time.
_PAUSED_AFTER_NS = 50 * MS_NS
_REPEAT_STATE_NS = 30 * SECOND_NS
_WORTH_TELLING_SHARE = 0.05
_SHORTEST_MEAN_NS = 100 * MS_NS
_ANSWERED_WITHIN_NS = 10 * SECOND_NS


@dataclass(slots=True)
class _Nic:
    counters: NicCounters
    read_ns: int
    # The readings when it last sent a packet, when news was last taken, and at the last census.
    moving: tuple[int, NicCounters]
    reported: tuple[int, NicCounters]
    counted: tuple[int, NicCounters]
    told: NicState | None = None
    told_ns: int = 0

    @property
    def has_changed(self) -> bool:
        """Whether it has a new speed, or has been pausing its switch, since news was last taken."""
        (since_ns, before), now = self.reported, self.counters
        paused_ns = (now.pausing_ns or 0) - (before.pausing_ns or 0)
        return now.speed_bps != before.speed_bps or paused_ns > _WORTH_TELLING_SHARE * (
            self.read_ns - since_ns
        )

    @property
    def is_paused(self) -> bool:
        since_ns, before = self.moving
        return self.read_ns - since_ns >= _PAUSED_AFTER_NS and (self.counters.pauses or 0) > (
            before.pauses or 0
        )


@dataclass(slots=True)
class _Shared:
    first_ns: int
    last_ns: int = 0
    packets: int = 0
    naks: int = 0


class Newsdesk:
    def __init__(self, table: QpTable) -> None:
        self._table = table
        self._nics: dict[str, _Nic] = {}
        self._shared: dict[tuple[PathUse, ...], _Shared] = {}
        self._stalls: dict[tuple[QpKey, Path], tuple[int, bool]] = {}
        self._counted_ns = 0
        # On a real host, the kernel has more to tell.
        self.amend_census: Callable[[Census, int], Census] = lambda census, _: census

    @property
    def is_urgent(self) -> bool:
        """Whether the news so far tells of trouble, and does not only repeat that all is well."""
        if self._stalls or any(shared.naks for shared in self._shared.values()):
            return True
        return any(nic.is_paused or nic.has_changed for nic in self._nics.values())

    def note_counters(self, counters: NicCounters, now_ns: int) -> None:
        if not isinstance(counters.sender, str):
            return
        if (nic := self._nics.get(counters.sender)) is None:
            first = (now_ns, counters)
            nic = self._nics[counters.sender] = _Nic(counters, now_ns, first, first, first)
        if counters.packets != nic.counters.packets:
            nic.moving = (now_ns, nic.counters)  # the pause that stops it may be in this very reading
        nic.counters, nic.read_ns = counters, now_ns

    def note_shared(self, verdict: Verdict) -> None:
        """Takes counts that lie on several paths."""
        uses, change = tuple(PathUse(use.qp, use.route.path) for use in verdict.uses), verdict.change
        if uses not in self._shared:
            if len(self._shared) >= inquiry.MAX_NEWS_ITEMS or len(uses) > inquiry.MAX_SHARING_PATHS:
                return
            self._shared[uses] = _Shared(change.since_ns)
        shared = self._shared[uses]
        shared.last_ns = verdict.end_ns
        shared.packets += change.packets
        shared.naks += change.naks

    def note_stalls(self, uses: Iterable[PathUse], now_ns: int) -> None:
        for use in uses:
            if use.path[0].switch_id is not None and len(self._stalls) < inquiry.MAX_NEWS_ITEMS:
                nic = self._nics.get(use.qp.src)
                first_ns, was_paused = self._stalls.get(use, (now_ns, False))
                self._stalls[use] = (first_ns, was_paused or bool(nic and nic.is_paused))

    def start_afresh(self) -> None:
        """The next news goes to a controller that has heard none."""
        self._shared, self._stalls = {}, {}
        for nic in self._nics.values():
            nic.told = None

    def take(self, silences: Sequence[Silence], now_ns: int) -> HostNews | None:
        for address, nic in self._nics.items():
            if nic.is_paused:
                self.note_stalls(uses_of(self._table.sending(address, since_ns=0)), now_ns)
        shared, self._shared, stalls, self._stalls = self._shared, {}, self._stalls, {}
        news = HostNews(
            shared_losses=tuple(
                SharedLoss(
                    uses=uses,
                    ago_ns=now_ns - s.last_ns,
                    span_ns=s.last_ns - s.first_ns,
                    packets=s.packets,
                    naks=s.naks,
                )
                for uses, s in shared.items()
            ),
            stalls=tuple(
                Stall(qp=qp, path=path, ago_ns=now_ns - first_ns, is_paused=is_paused)
                for (qp, path), (first_ns, is_paused) in stalls.items()
            ),
            nics=tuple(filter(None, (_news_of(address, nic) for address, nic in self._nics.items()))),
            silences=tuple(silences),
        )
        return news if any(vars(news).values()) else None

    def census(self, addresses: Iterable[str], now_ns: int) -> Census:
        entries = sorted(
            self._table.entries.values(), key=lambda entry: (-entry.rate_bps, not entry.registered)
        )
        since_ns, self._counted_ns = self._counted_ns, now_ns
        counted = tuple(_counted(entry, since_ns, now_ns) for entry in entries[:MAX_COUNTED_QUEUE_PAIRS])
        for entry in entries:
            entry.uncounted_bytes = 0.0
        census = Census(
            queue_pairs=counted,
            nics=tuple(
                CountedNic(address=address, packets_per_s=self._packets_per_s(address))
                for address in addresses
            ),
            omitted=max(0, len(entries) - MAX_COUNTED_QUEUE_PAIRS),
        )
        return self.amend_census(census, now_ns)

    def _packets_per_s(self, address: str) -> float | None:
        if (nic := self._nics.get(address)) is None:
            return None
        (since_ns, before), nic.counted = nic.counted, (nic.read_ns, nic.counters)
        packets = nic.counters.packets - before.packets
        return packets * 1e9 / (nic.read_ns - since_ns) if packets >= 0 and nic.read_ns > since_ns else None


def uses_of(entries: Iterable[QpEntry]) -> list[PathUse]:
    return [PathUse(entry.qp, entry.route.path) for entry in entries if entry.route]


def _news_of(address: str, nic: _Nic) -> NicState | None:
    (since_ns, before), now = nic.reported, nic.counters
    nic.reported, share = (nic.read_ns, now), None
    if now.pausing_ns is not None and before.pausing_ns is not None and nic.read_ns > since_ns:
        share = (now.pausing_ns - before.pausing_ns) / (nic.read_ns - since_ns)
        share = None if share < 0 else 0.0 if share < _WORTH_TELLING_SHARE else min(share, 1.0)
    state = NicState(address=address, speed_bps=now.speed_bps, pausing_share=share)
    if state == nic.told and not share and nic.read_ns - nic.told_ns < _REPEAT_STATE_NS:
        return None
    nic.told, nic.told_ns = state, nic.read_ns
    return state


def _counted(entry: QpEntry, since_ns: int, now_ns: int) -> CountedQp:
    # Steering's own rate stands still while a QP waits, so a stalled job would look fast.
    span_ns, answered_ns = now_ns - max(since_ns, entry.first_seen_ns), entry.paths.answered_ns
    rate_bps = entry.uncounted_bytes * 8e9 / span_ns if span_ns >= _SHORTEST_MEAN_NS else entry.rate_bps
    is_answered = answered_ns is not None and now_ns - answered_ns <= _ANSWERED_WITHIN_NS
    return CountedQp(
        qp=entry.qp,
        job=entry.job,
        pod=entry.pod,
        udp_sport=entry.udp_sport,
        path=entry.route.path if entry.route else (),
        rate_bps=None if entry.seen_ns is None else rate_bps,
        seen_ago_ns=None if entry.seen_ns is None else max(0, now_ns - entry.seen_ns),
        unsteerable=entry.unsteerable,
        is_only_probed=entry.seen_ns is None and is_answered,
    )
