"""The typed records that every wire format becomes.

`None` always means that the telemetry did not say; it is never a zero.
"""

from functools import lru_cache
from typing import NamedTuple

# Probes are datagram sends to this QP. It is the highest number that is not the multicast QP.
PROBE_QP = 0xFFFFFE

# An idle switch holds a packet for about a microsecond, which must not read as a queue.
_PIPELINE_DELAY_NS = 2_000


class QpKey(NamedTuple):
    """One direction of a connection. Packets do not carry the source QP, so the key omits it."""

    src: str
    dst: str
    dest_qp: int

    def __str__(self) -> str:
        target = "probes" if self.dest_qp == PROBE_QP else f"QP {self.dest_qp}"
        return f"{self.src} -> {self.dst} {target}"


class Link(NamedTuple):
    """A directed link, named by the switch port that feeds it.

    Where the telemetry lacks the switch or the port, `toward` tells such links apart.
    """

    switch_id: int | None
    egress_port: int | None
    toward: str | None = None

    def __str__(self) -> str:
        if self.switch_id is None:
            return str(self.toward)
        if self.egress_port is None:
            return f"switch {self.switch_id} toward {self.toward}"
        return f"switch {self.switch_id} port {self.egress_port}"

    def to_json(self) -> dict[str, object]:
        named: dict[str, object] = {"switch_id": self.switch_id, "egress_port": self.egress_port}
        return named if self.toward is None else named | {"toward": self.toward}


Path = tuple[Link, ...]


class HopSummary(NamedTuple):
    """What one switch stamped on the packets of one summary.

    `queued_samples` counts those that met a queue of the decoder's `urgent_queue_bytes`.
    """

    switch_id: int | None = None
    ingress_port: int | None = None
    egress_port: int | None = None
    max_queue_bytes: int | None = None
    mean_queue_bytes: int | None = None
    max_delay_ns: int | None = None
    mean_delay_ns: int | None = None
    speed_bps: int | None = None
    throughput_bps: int | None = None
    queued_samples: int | None = None

    def mean_backlog_bytes(self, traffic_bps: float) -> float | None:
        """The standing queue, from depth or from delay. `traffic_bps` is traffic known to use the link."""
        return self._backlog_bytes(self.mean_queue_bytes, self.mean_delay_ns, traffic_bps)

    def max_backlog_bytes(self, traffic_bps: float) -> float | None:
        """The deepest queue, judged as in `mean_backlog_bytes`."""
        return self._backlog_bytes(self.max_queue_bytes, self.max_delay_ns, traffic_bps)

    def _backlog_bytes(
        self, queue_bytes: int | None, delay_ns: int | None, traffic_bps: float
    ) -> float | None:
        # Without the link's speed, delay gives only a noisy lower bound (Little's law), so depth wins.
        if delay_ns is None or (self.speed_bps is None and queue_bytes is not None):
            return queue_bytes
        waiting_bytes = (delay_ns - _PIPELINE_DELAY_NS) * (self.speed_bps or traffic_bps) / 8e9
        return max(waiting_bytes, queue_bytes or 0)


class QpSummary(NamedTuple):
    """The packets of one QP on one source port and one path, since they were last summarised.

    `lost` is a net change. It is negative when packets counted lost earlier have turned up.
    `queued_gaps` counts the gaps that lie next to a sample that met a queue.
    `sending_bps` is `rate_bps` with the pauses between messages left out, as far as the samples show them.
    """

    qp: QpKey
    udp_sport: int
    first_ns: int = 0
    last_ns: int = 0
    packets: int = 0
    requests: int = 0
    request_bytes: int = 0
    psn_advance: int = 0
    lost: int | None = None
    gaps: int = 0
    queued_gaps: int = 0
    reordered: int = 0
    retransmitted: int = 0
    acks: int = 0
    naks: int = 0
    cnps: int = 0
    ecn_marked: int = 0
    samples: int = 0
    path_id: int | None = None
    peer_qp: int | None = None
    current: bool = True
    path_complete: bool = True
    echoed: bool = False
    hop_format: str | None = None
    hops: tuple[HopSummary, ...] = ()
    sending_bps: float | None = None

    @property
    def is_probe(self) -> bool:
        return self.qp.dest_qp == PROBE_QP

    @property
    def rate_bps(self) -> float | None:
        """The sender's rate. It comes from the PSN advance, so it holds under sampling and loss."""
        if self.last_ns <= self.first_ns or not self.requests:
            return None
        return self.psn_advance * self.request_bytes / self.requests * 8e9 / (self.last_ns - self.first_ns)

    @property
    def path(self) -> Path:
        """The link out of each hop, first hop first."""
        identities = tuple([(hop.switch_id, hop.egress_port) for hop in self.hops])
        if len(identities) > 1 and identities[-1][1] is None and self._ends_with_the_receiver():
            identities = identities[:-1]
        return _name_links(identities, self.qp.src if self.echoed else self.qp.dst, self.path_id)

    def _ends_with_the_receiver(self) -> bool:
        """A Linux host with IOAM enabled stamps packets that it receives, and has no way out to name."""
        return self.hops[-2].egress_port is not None and self.hops[-1].max_queue_bytes is None

    def overflowing_hop(self, queue_bytes: int) -> int | None:
        """The hop whose queue can account for this summary's loss, if one reached `queue_bytes`."""
        rate_bps = self.rate_bps or 0.0
        gap_share = min(1.0, self.gaps / max(self.packets, 1))
        deepest_bytes, found = 0.0, None
        for index, hop in enumerate(self.hops[: len(self.path)]):
            peak_bytes = hop.max_backlog_bytes(rate_bps) or 0.0
            mean_bytes = hop.mean_backlog_bytes(rate_bps) or 0.0
            if hop.queued_samples is None:
                # The packet after each tail drop meets a nearly full queue, which must show in the mean.
                often_full = mean_bytes >= 0.5 * gap_share * peak_bytes
            else:
                often_full = mean_bytes >= queue_bytes or 2 * self.queued_gaps >= self.gaps
            if often_full and peak_bytes >= max(queue_bytes, deepest_bytes):
                deepest_bytes, found = peak_bytes, index
        return found

    def as_forward(self, dest_qp: int, udp_sport: int) -> "QpSummary":
        """Restates hops echoed in ACKs as a summary of the QP whose requests collected them."""
        return QpSummary(
            QpKey(self.qp.dst, self.qp.src, dest_qp),
            udp_sport,
            self.first_ns,
            self.last_ns,
            samples=self.samples,
            path_id=self.path_id,
            current=self.current,
            path_complete=self.path_complete,
            hop_format=self.hop_format,
            hops=self.hops,
        )


@lru_cache(maxsize=8192)
def _name_links(identities: tuple[tuple[int | None, int | None], ...], dst: str, path_id: int | None) -> Path:
    links = []
    for index, (switch_id, egress_port) in enumerate(identities):
        is_last = index + 1 == len(identities)
        if switch_id is None and is_last:
            links.append(Link(None, egress_port, f"the last hop to {dst}"))
        elif switch_id is None:
            # Ports in path order still tell routes apart when no switch gives its name.
            route = "/".join(str(port) for _, port in identities if port is not None)
            route = route if path_id is None else f"{path_id:#05x}"
            on_route = f" of path {route}" if route else ""
            links.append(Link(None, egress_port, f"hop {index + 1}{on_route} to {dst}"))
        elif egress_port is None:
            links.append(Link(switch_id, None, dst if is_last else f"switch {identities[index + 1][0]}"))
        else:
            links.append(Link(switch_id, egress_port))
    return tuple(links)
