"""QPs on a small leaf-spine, as agents would offer and report them to the planner."""

from collections import Counter
from dataclasses import dataclass

from hopsteer_proto.plans import Offer, OfferedQp
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary

LINE_BPS = 100 * 10**9
SPAN_NS = 500 * MS_NS
FIRST_SPINE = 100


def uplink(leaf, spine):
    return Link(leaf, FIRST_SPINE + spine)


@dataclass
class Qp:
    """It has a NIC to itself at each end."""

    number: int
    src_leaf: int
    dst_leaf: int
    spine: int
    spines: tuple[int, ...] = (0, 1)

    @property
    def key(self):
        return QpKey(f"10.0.0.{self.number}", f"10.0.1.{self.number}", 1)

    @property
    def path(self):
        return self.through(self.spine)

    def through(self, spine):
        down = Link(FIRST_SPINE + spine, self.dst_leaf)
        return (uplink(self.src_leaf, spine), down, Link(self.dst_leaf, self.number))

    def summary(self, rate_bps, *, queued=None, speeds_bps=None):
        """With no `speeds_bps`, the hops give no speed."""
        hops = tuple(
            HopSummary(
                link.switch_id,
                egress_port=link.egress_port,
                mean_queue_bytes=400_000 * (link == queued),
                speed_bps=None if speeds_bps is None else speeds_bps.get(link, LINE_BPS),
            )
            for link in self.path
        )
        packets = round(rate_bps * SPAN_NS / 8e9 / 1000)
        counts = {"requests": packets, "psn_advance": packets, "request_bytes": 1000 * packets}
        return QpSummary(self.key, 50_000, last_ns=SPAN_NS, samples=100, hops=hops, **counts)


def colliding():
    """Two QPs on one uplink, with the other spine free."""
    return [Qp(1, 0, 1, spine=0), Qp(2, 0, 2, spine=0)]


def sharers(qps):
    return Counter(link for qp in qps for link in qp.path)


def summaries(qps, speeds_bps=None, *, stamps_speeds=True):
    """Each QP gets an equal share of its tightest link, and queues there."""
    speeds_bps, counts, made = speeds_bps or {}, sharers(qps), []
    for qp in qps:
        rate_bps, tightest = min((speeds_bps.get(link, LINE_BPS) / counts[link], link) for link in qp.path)
        queued = tightest if rate_bps < LINE_BPS else None
        made.append(qp.summary(rate_bps, queued=queued, speeds_bps=speeds_bps if stamps_speeds else None))
    return made


def offer(qps, *, troubled=True, sequence=1, plan_epoch=0):
    return Offer(
        sequence=sequence,
        plan_epoch=plan_epoch,
        queue_pairs=[OfferedQp(qp.key, "job", qp.path, troubled) for qp in qps],
        path_maps={qp.key[:2]: [qp.through(spine) for spine in qp.spines] for qp in qps},
    )


def follow(plan, qps):
    """Returns the QPs that moved."""
    spines = {item.qp: item.path[1].switch_id - FIRST_SPINE for item in plan.assignments}
    moved = [qp for qp in qps if spines.get(qp.key, qp.spine) != qp.spine]
    for qp in moved:
        qp.spine = spines[qp.key]
    return moved
