"""Finds the paths that lose less than a QP's own, for when suspicion cannot tell them apart.

A lossy link that every path crosses makes them all suspect. A second one shows only as a higher rate. So the
gaps on all of a pair's paths are counted over one stretch of time, from data and probes alike.
"""

from collections.abc import Set
from math import log

from hopsteer_agent.steering.link_view import LinkRecord
from hopsteer_agent.steering.path_map import PathMap, Route, Tally
from hopsteer_runtime.units import SECOND_NS

# The logarithm of the odds against chance.
_CERTAINTY = 10
# A QP that is losing packets asks every 2 s or sooner, so after this long it is another fault.
_NEW_TROUBLE_AFTER_NS = 5 * SECOND_NS
# Old counts would hide a change, but a low rate needs long to show. So a stretch that has lasted this long
# ends once the other paths, if they were as bad, would have had this many gaps.
_SHORTEST_NS, _ENOUGH_GAPS = 10 * SECOND_NS, 200


def cleaner_routes(
    paths: PathMap, route: Route, unavoidable: Set[LinkRecord], *, margin: float, now_ns: int
) -> list[Route]:
    """Those whose rate of loss is clearly less than that of `route`, by the share `margin` or more."""
    asked_ns, paths.compared_ns = paths.compared_ns, now_ns
    if (own := route.tally) is None or now_ns - asked_ns > _NEW_TROUBLE_AFTER_NS:
        _start_counting(paths, route, now_ns)
        return []
    others = {other: other.tally for other in paths.by_port.values() if other.tally and other is not route}
    # One path gets few probes. Those that avoid all that can be avoided of this one speak together.
    avoidable = set(route.links) - unavoidable
    apart = {other: tally for other, tally in others.items() if avoidable.isdisjoint(other.links)}
    pool = Tally(sum(t.packets for t in apart.values()), sum(t.gaps for t in apart.values()))
    if _loses_less(pool, own, margin):
        return [other for other, t in apart.items() if t.gaps * pool.packets <= pool.gaps * t.packets]
    cleaner = [other for other, tally in others.items() if _loses_less(tally, own, margin)]
    has_enough = own.gaps * sum(tally.packets for tally in others.values()) >= _ENOUGH_GAPS * own.packets
    if not cleaner and has_enough and now_ns - paths.counted_since_ns >= _SHORTEST_NS:
        _start_counting(paths, route, now_ns)
    return cleaner


def _start_counting(paths: PathMap, route: Route, now_ns: int) -> None:
    paths.counted_since_ns = now_ns
    for each in (route, *paths.routes.values()):
        each.tally = Tally()


def _loses_less(other: Tally, own: Tally, margin: float) -> bool:
    """A likelihood ratio test of how the gaps are split, against the split that the margin would give."""
    weight = (1 - margin) * other.packets
    if not own.packets or other.gaps * own.packets >= own.gaps * weight:
        return False
    rate = (own.gaps + other.gaps) / (own.packets + weight)
    splits = (own.gaps, rate * own.packets), (other.gaps, rate * weight)
    return sum(gaps * log(gaps / expected) for gaps, expected in splits if gaps) >= _CERTAINTY
