"""Adds what single switches report, sFlow samples and buffer drops, to the load on their links.

None of it is a sighting or a delivery. It shows a queue before a link, and neither that a packet crossed the
link nor what path the packet took.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.period import Period
from hopsteer_runtime.bounded import LruTable
from hopsteer_telemetry import DropReport, Link, QpKey, SampledHop
from hopsteer_telemetry.export_records import exported_link

_MAX_REMEMBERED = 500_000

# A switch's ID, or failing that its address.
Switch = int | str


def switch_of(drop: DropReport) -> Switch:
    return drop.exporter if drop.switch_id is None else drop.switch_id


def way_out(drop: DropReport, period: Period) -> Link | None:
    """The link that the packet was to leave by, as nearly as the report and its QP's path can name it."""
    if drop.egress_port is not None:
        return exported_link(drop.exporter, drop.switch_id, drop.egress_port)
    if drop.qp is None:
        return None
    if drop.switch_id is None:
        return Link(None, None, f"switch {drop.exporter} toward {drop.qp.dst}")
    on_path = (link for link in period.path_of(drop.qp, drop.udp_sport) if link.switch_id == drop.switch_id)
    return next(on_path, Link(drop.switch_id, None, drop.qp.dst))


@dataclass(slots=True)
class _Use:
    """Only whether a link has had one address or several matters, so two of each are kept."""

    switch: Switch
    sources: set[str] = field(default_factory=set)
    targets: set[str] = field(default_factory=set)
    has_parallel: bool = False
    leads_on: bool = False


class SingleHops:
    def __init__(self, links: LinkTable) -> None:
        self.uses: LruTable[Link, _Use] = LruTable(_MAX_REMEMBERED)
        self._links = links
        self._ways: LruTable[tuple[Switch, str], Link] = LruTable(_MAX_REMEMBERED)

    def add(
        self, period: Period, samples: Sequence[SampledHop], drops: Sequence[DropReport]
    ) -> dict[Link, LinkLoad]:
        """Returns the loads of links whose samples had no queue figures, and so say nothing of health."""
        placed = [(sample, link) for sample in samples if (link := sample.link)]
        dropped = [(drop, link) for drop in drops if (link := way_out(drop, period))]
        lowest_ttls: dict[QpKey, int] = {}
        for _, ttl, summary in samples:
            lowest_ttls[summary.qp] = min(ttl, lowest_ttls.get(summary.qp, ttl))
        for (agent, ttl, summary), link in placed:
            use = self._note_use(link, agent if link.switch_id is None else link.switch_id, summary.qp)
            # One switch may sample a packet both before and after it lowers the TTL, so it takes two.
            use.leads_on |= ttl > lowest_ttls[summary.qp] + 1
        for drop, link in dropped:
            if drop.qp:
                self._note_use(link, switch_of(drop), drop.qp)
        unmeasured: dict[Link, LinkLoad] = {}
        for sample, link in placed:
            is_measured = sample.summary.hops[0].max_backlog_bytes(0) is not None
            loads = period.links if is_measured else unmeasured
            if link not in loads:
                loads[link] = self._new_load(link)
            if loads[link].is_one_hop:  # whole paths already count the same packets
                period.add_sample(loads[link], sample.summary)
        for drop, link in sorted(dropped, key=lambda pair: pair[0].qp is None):
            if link not in period.links and (drop.qp or link in unmeasured):
                period.links[link] = unmeasured.get(link) or self._new_load(link)
            if link in period.links:  # a packet that nobody can identify counts only where QPs are
                period.add_buffer_drop(period.links[link], drop)
        return {link: load for link, load in unmeasured.items() if link not in period.links}

    def _note_use(self, link: Link, switch: Switch, qp: QpKey) -> _Use:
        use = self.uses.touch(link, lambda _: _Use(switch))
        for addresses, address in ((use.sources, qp.src), (use.targets, qp.dst)):
            if len(addresses) < 2:
                addresses.add(address)
        if link.egress_port is not None:
            other = self._ways.touch((switch, qp.dst), lambda _: link)
            if other != link and other in self.uses:
                use.has_parallel = self.uses[other].has_parallel = True
        return use

    def _new_load(self, link: Link) -> LinkLoad:
        """Whole paths or the topology say what a link leads to. Failing those, its traffic suggests it."""
        if place := self._links.place_of(link):
            return LinkLoad(*place, is_one_hop=True)
        use = self.uses.get(link)
        load = LinkLoad(None, ("alone", link), is_one_hop=True, is_place_guessed=True)
        if use and use.has_parallel:
            load.group, load.is_place_guessed = ("out of", use.switch), False
        elif use and len(use.targets) == 1 and len(use.sources) > 1 and not use.leads_on:
            load.group = None
        return load
