"""Flow labels, which choose a QP's source port as it connects, and the ones to advise."""

from hopsteer_agent.steering.path_map import PathMap, Route
from hopsteer_agent.steering.prober import FIRST_PORT
from hopsteer_runtime.units import SECOND_NS

_BUSY_MEMORY_NS = 2 * SECOND_NS
# A healthy path is probed about once a second while it has QPs.
_FRESH_NS = 30 * SECOND_NS


def port_of(label: int) -> int:
    """As the kernel's rdma_flow_label_to_udp_sport."""
    return FIRST_PORT | (label & 0x3FFF) ^ (label & 0xFFFFF) >> 14


def label_for(port: int) -> int:
    """Label 0 leaves the choice to the kernel, so the first port takes another label that folds to 0."""
    return port - FIRST_PORT or 0x4001


def unlabelled_port(local_qp: int, remote_qp: int) -> int:
    """The port of a QP that was connected with label 0, as the kernel's rdma_calc_flow_label gives it."""
    mixed = local_qp * remote_qp
    mixed ^= mixed >> 20
    return port_of(mixed ^ mixed >> 40)


def labels_to_advise(paths: PathMap, now_ns: int) -> tuple[frozenset[int], frozenset[int]]:
    """One label for each sound path: those that are idle, and then those that are busy.

    There are none until the search for paths has ended, since a few known paths would draw every new QP.
    """
    if paths.is_doubted or paths.foresight.is_misled or not paths.explored or len(paths.by_port) < 2:
        return frozenset(), frozenset()
    routes = {
        port: route
        for port, route in paths.by_port.items()
        if port >= FIRST_PORT and now_ns - route.seen_ns < _FRESH_NS
    }
    if 2 * len(routes) <= len(paths.by_port):
        return frozenset(), frozenset()
    shared = set.intersection(*(set(route.links) for route in routes.values()))
    shared_risks = frozenset.intersection(*(route.avoided for route in routes.values()))

    def is_sound(route: Route) -> bool:
        return not (route.black_holed or route.avoided - shared_risks or set(route.suspects) - shared)

    def is_busy(route: Route) -> bool:
        links = (record for record in route.links if record not in shared)
        return any(r.own_queue_pairs or r.congested_within(_BUSY_MEMORY_NS, now_ns) for r in links)

    sound = {label_for(port): route for port, route in routes.items() if is_sound(route)}
    busy = frozenset(label for label, route in sound.items() if is_busy(route))
    return frozenset(sound) - busy, busy
