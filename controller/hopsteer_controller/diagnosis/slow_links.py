"""Finds links that run below the speed they were built for, or have shown before."""

import math
from collections import OrderedDict
from collections.abc import Container

from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.cases import Case, Casebook
from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.period import Period
from hopsteer_proto.inquiry import NicState
from hopsteer_proto.records import Cause
from hopsteer_telemetry import Link

# A speed that a port states is exact. One that is timed from its queue is not.
_STATED_SHARE, _TIMED_SHARE = 0.95, 0.7
_TIMED_SAMPLES = 20
_SATURATED_SAMPLES = 100
# ACKs and stamps alone can keep several packets waiting.
_DEEP_BYTES = 36_000
# Traffic that is not stamped would look the same, so this is too little to isolate a host on.
_INFERRED_CONFIDENCE = 0.7
# About 10 ms of a period, in a large fleet.
_NICS_AT_ONCE = 512


class SlowLinkTracker:
    def __init__(self, links: LinkTable, casebook: Casebook, *, is_live: bool) -> None:
        self._is_live = is_live
        self._links = links
        self._casebook = casebook
        self._cases: dict[Link, Case] = {}
        self._saturated: set[Link] = set()
        self._nic_speeds: OrderedDict[str, float] = OrderedDict()
        self._judged_nic_bps: dict[str, float] = {}
        self._best_nic_bps: dict[Link, float] = {}

    def open_cases(self) -> list[Case]:
        return list(self._cases.values())

    def restore(self, case: Case) -> None:
        self._cases[case.suspects[0]] = case

    def note_nic(self, nic: NicState) -> None:
        judged_bps = self._judged_nic_bps.get(nic.address) if self._links.is_partial else None
        if nic.speed_bps and nic.speed_bps == judged_bps:
            self._nic_speeds.pop(nic.address, None)
        elif nic.speed_bps:
            self._nic_speeds[nic.address] = nic.speed_bps
            if judged_bps:  # a change goes before the NICs that have yet to be judged at all
                self._nic_speeds.move_to_end(nic.address, last=False)

    def judge(self, period: Period, held_back: Container[Link], now_ns: int) -> None:
        """`held_back` links drain slowly because PFC pauses them."""
        saturated_before, self._saturated = self._saturated, set()
        # One switch's samples cannot show whether PFC from the next one slows a link.
        for link, load in (item for item in period.links.items() if not item[1].is_one_hop):
            if load.speed_bps:
                self._note(link, load.speed_bps, _STATED_SHARE, load, now_ns)
            elif not self._is_own_queue(link, load, period, held_back):
                if link in self._cases:
                    self._close_if_faster(link, max(load.proven_bps, period.lasting_bps(link)), _TIMED_SHARE)
            elif (drain_bps := load.drain_bps.value) and load.drain_bps.weight >= _TIMED_SAMPLES:
                # What the link carried confirms the queue's word, which a wrong cell size would scale.
                self._note(link, max(drain_bps, *load.rates_bps.values(), 0), _TIMED_SHARE, load, now_ns)
            elif self._is_live and self._is_saturated(link, load):
                self._saturated.add(link)
                if link in saturated_before:  # by now any other sender's report has come
                    self._note(
                        link, sum(load.sending_bps.values()), _TIMED_SHARE, load, now_ns, is_inferred=True
                    )
        waiting = len(self._nic_speeds)
        for _ in range(min(waiting, _NICS_AT_ONCE) if self._links.is_partial else waiting):
            address, speed_bps = self._nic_speeds.popitem(last=False)
            links = self._links.links_from_nic(address)
            if not links:
                self._nic_speeds[address] = speed_bps  # until telemetry shows its link
            elif len(links) == 1:
                link, self._judged_nic_bps[address] = links[0], speed_bps
                self._best_nic_bps[link] = max(speed_bps, self._best_nic_bps.get(link, 0))
                self._note(link, speed_bps, _STATED_SHARE, period.links.get(link), now_ns)
        for link, case in self._cases.items():
            case.last_ns = now_ns
            case.note_hit(period.links[link].rates_bps if link in period.links else ())

    @staticmethod
    def _is_own_queue(link: Link, load: LinkLoad, period: Period, held_back: Container[Link]) -> bool:
        """PFC slows a link whose traffic queues at the next switch."""
        may_be_paused = link in held_back or any(period.links[fed].last_queued_ns for fed in load.feeds)
        return bool(load.queued_ns and load.traffic_bps) and not may_be_paused

    def _is_saturated(self, link: Link, load: LinkLoad) -> bool:
        """One NIC cannot keep a deep queue on a link that is as fast as its own."""
        senders, built_bps = {qp.src for qp in load.rates_bps}, self._links.built_bps(link) or 0
        own_bps = [self._links.speed_bps(port) for src in senders for port in self._links.links_from_nic(src)]
        return (
            len(senders) == 1
            and sum(bps or math.inf for bps in own_bps) <= built_bps
            and (load.queued_samples or 0) >= max(_SATURATED_SAMPLES, load.samples / 2)
            and load.backlog_bytes >= _DEEP_BYTES
        )

    def _close_if_faster(self, link: Link, bps: float, least_share: float) -> None:
        """Judged by its slow speed, since after a restart that may be the best that it has shown."""
        if (
            (case := self._cases.get(link))
            and math.isfinite(bps)
            and least_share * bps > (case.speed_bps or 0)
        ):
            self._casebook.close(self._cases.pop(link))

    def _note(
        self,
        link: Link,
        bps: float,
        least_share: float,
        load: LinkLoad | None,
        now_ns: int,
        *,
        is_inferred: bool = False,
    ) -> None:
        case = self._cases.get(link)
        built_bps = self._links.built_bps(link) or self._best_nic_bps.get(link) or 0
        if bps >= least_share * built_bps:
            self._close_if_faster(link, bps, least_share)
        else:
            if case is None:
                first_ns = min(load.first_queued_ns or load.last_ns, now_ns) if load else now_ns
                case = Case(cause=Cause.SLOW_LINK, suspects=(link,), first_ns=first_ns, last_ns=now_ns)
                self._cases[link] = self._casebook.open(case, now_ns)
            case.speed_bps, case.confidence = bps, _INFERRED_CONFIDENCE if is_inferred else 1.0
            proof = "its queue drains at about" if least_share == _TIMED_SHARE else "its port runs at"
            case.description = wording.slow_link(
                self._links.name(link), None if is_inferred else proof, bps=bps, built_bps=built_bps
            )
