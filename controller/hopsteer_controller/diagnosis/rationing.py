"""What senders' own lack of speed shows: links that HPCC keeps full with no queue, and too few uplinks."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cache

from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.period import Period
from hopsteer_telemetry import Link

_FULL_SHARE = 0.9
# With a host's link this full, paths with no queue on the way to it would gain little.
_NEARLY_FULL_SHARE = 0.8
_HINDERED_SHARE = 0.8
_OUTRUN_FACTOR = 1.1


def rationed_links(
    period: Period, links: LinkTable, *, queued: Mapping[Link, LinkLoad]
) -> dict[Link, LinkLoad]:
    """One link holds each QP back: a host's link, or else a queue, or else the first that is full."""

    @cache
    def is_hindered(src: str, like_bps: float) -> bool:
        ports = links.links_from_nic(src)
        own_bps = sum(links.speed_bps(port) or like_bps for port in ports)
        return sum(map(period.lasting_bps, ports)) < _HINDERED_SHARE * own_bps

    explained = {qp for load in queued.values() for qp in load.rates_bps}

    def full_share(load: LinkLoad) -> float:
        is_behind_queues = load.group is None and not explained.isdisjoint(load.rates_bps)
        return _NEARLY_FULL_SHARE if is_behind_queues else _FULL_SHARE

    full = [
        (link, load, speed_bps)
        for link, load in period.links.items()
        if len(load.rates_bps) > 1
        and not load.is_one_hop
        and (speed_bps := links.speed_bps(link))
        and period.lasting_bps(link) >= full_share(load) * speed_bps
    ]
    rationed = {}
    for link, load, speed_bps in sorted(full, key=lambda item: _turn(item[1])):
        # No path avoids a host's link, so it is the cause even of the queues before it.
        unexplained = load.rates_bps.keys() - (explained if load.group else ())
        if len({qp.src for qp in unexplained if is_hindered(qp.src, speed_bps)}) > 1:
            rationed[link] = load
            explained.update(load.rates_bps)
    return rationed


def is_outrun(
    period: Period,
    links: LinkTable,
    parallel: Collection[Link],
    *,
    full: Collection[Link],
    congested: Mapping[Link, LinkLoad],
) -> bool:
    """Whether half the parallel links or more are full, and no spread over all would content the senders.

    One that meets a queue is taken to want its NIC's speed, split as its traffic is now.
    """
    speeds_bps = [links.speed_bps(link) for link in parallel]
    if 2 * len(full) < len(parallel) or not all(speeds_bps):
        return False
    sent_bps: Counter[str] = Counter()
    for load in (period.links[link] for link in parallel if link in period.links):
        for qp, rate_bps in load.rates_bps.items():
            sent_bps[qp.src] += round(rate_bps)
    hindered, wanted_bps = {qp.src for load in congested.values() for qp in load.rates_bps}, 0.0
    for src, here_bps in sent_bps.items():
        ports = [port for port in links.links_from_nic(src) if port in period.links]
        all_bps = max(1, here_bps, sum(sum(period.links[port].rates_bps.values()) for port in ports))
        lasting_bps = sum(map(period.lasting_bps, ports))
        own_bps = sum(links.speed_bps(port) or 0 for port in ports) if src in hindered else 0
        wanted_bps += max(own_bps, lasting_bps) * here_bps / all_bps
    return wanted_bps > _OUTRUN_FACTOR * sum(filter(None, speeds_bps))


def _turn(load: LinkLoad) -> int:
    return 0 if load.group is None else 1 if load.group[0] == "out of" else 2
