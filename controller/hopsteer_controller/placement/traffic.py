"""Who has lately sent how much to whom, by host."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import chain, repeat

import numpy as np

from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.history.shares import Host
from hopsteer_controller.placement.fleet_traffic import LEAST_BPS, Flows, read_traffic
from hopsteer_controller.placement.layout import Layout
from hopsteer_controller.slices import Steps
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_proto.nic_links import nic_end
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link
from hopsteer_topology.domains import NO_DOMAIN
from hopsteer_topology.fabric import Floats, Ints

MAX_PAIRS = 1_000_000

# Long enough to span a training step's silence, and short enough to forget a job that has ended.
_MEMORY_NS = 10 * SECOND_NS
_FORGOTTEN_BPS = 1e8
# A switch's count and the QPs' own rates cover different moments, and can differ this much by chance.
_COUNTING_ERROR = 1.25
# Where the topology gives no speeds, the fastest QP yet seen stands for a NIC's.
_SLOWEST_NIC_BPS = 1e10


class Traffic:
    """Rates are by pair of hosts, so they need no switch IDs, and go when the hosts are freed."""

    def __init__(self) -> None:
        self.sent_ns: dict[str, int] = {}
        self._strangers_bps: dict[Link, float] = {}
        self._fastest_bps = 0.0
        self._pairs_bps: dict[tuple[str, str], float] = {}
        self._observed_ns = 0
        self._flows: tuple[Layout, Flows] | None = None
        # In a large fleet they stand in for the pairs: hosts by their numbers, and the flows between those.
        self._read: tuple[dict[str, int], Flows] | None = None

    def observe(
        self, loads: Mapping[Link, LinkLoad], host_at: Callable[[str], str | None], now_ns: int
    ) -> None:
        """Takes one period's loads."""
        fresh: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._strangers_bps, self._read = {}, None
        for link, load in loads.items():
            if link.switch_id is None and (end := nic_end(link)) and (source := host_at(end.address)):
                self._fastest_bps = max(self._fastest_bps, *load.rates_bps.values(), 0)
                for qp, bps in load.rates_bps.items():
                    if bps >= LEAST_BPS and (target := host_at(qp.dst)):
                        fresh[source, target] += bps
                        self.sent_ns[source] = now_ns
            elif counted_bps := load.throughput_bps.value:
                known_bps = sum(load.sending_bps.values())
                if counted_bps > _COUNTING_ERROR * known_bps + _FORGOTTEN_BPS:
                    self._strangers_bps[link] = counted_bps - known_bps
        self._blend(fresh, kept=math.exp((self._observed_ns - now_ns) / _MEMORY_NS))
        self._observed_ns = now_ns

    def read(
        self, columns: LinkColumns, censuses: Mapping[str, Host], host_at: Callable[[str], str | None]
    ) -> Steps[None]:
        """Takes the latest rates of a large fleet, in place of what periods have shown."""
        fleet = yield from read_traffic(columns, censuses, host_at)
        self._fastest_bps = max(self._fastest_bps, fleet.fastest_bps)
        self._pairs_bps, self._flows, self._read = {}, None, (fleet.hosts, fleet.flows)
        self.sent_ns.update(fleet.sent_ns)
        yield
        table = columns.table()
        rows = np.flatnonzero(table["throughput_bps"] > _COUNTING_ERROR * table["rate_bps"] + _FORGOTTEN_BPS)
        rows = rows[table["seen_ns"][rows] >= table["seen_ns"].max(initial=0) - _MEMORY_NS]
        strangers_bps = (table["throughput_bps"][rows] - table["rate_bps"][rows]).tolist()
        self._strangers_bps = dict(
            zip(map(columns.links.__getitem__, rows.tolist()), strangers_bps, strict=True)
        )

    def _blend(self, fresh: dict[tuple[str, str], float], *, kept: float) -> None:
        pairs = {}
        for pair, old_bps in self._pairs_bps.items():
            if (bps := kept * old_bps + (1 - kept) * fresh.pop(pair, 0)) >= _FORGOTTEN_BPS:
                pairs[pair] = bps
        room = MAX_PAIRS - len(pairs)
        self._pairs_bps, self._flows = pairs | dict(list(fresh.items())[:room]), None

    def forget(self, hosts: Collection[str]) -> None:
        """They have been given to a new job, so whatever they ran has ended."""
        for host in hosts:
            self.sent_ns.pop(host, None)
        self._pairs_bps = {
            pair: bps
            for pair, bps in self._pairs_bps.items()
            if pair[0] not in hosts and pair[1] not in hosts
        }
        if self._read:
            numbers, flows = self._read
            is_kept = np.ones(len(numbers), np.bool_)
            is_kept[[numbers[host] for host in hosts if host in numbers]] = False
            at = np.flatnonzero(is_kept[flows.sources] & is_kept[flows.targets])
            self._flows, self._read = None, (numbers, flows.only(at))

    def loads(self, layout: Layout, *, ended: Ints) -> Floats:
        """Flows out of each domain and into it, but for those of the hosts whose jobs have `ended`."""
        sources, targets, bps = self._by_index(layout)
        is_ended = np.zeros(len(layout.hosts), dtype=bool)
        is_ended[ended] = True
        flows = bps / self._flow_bps(layout) * ~(is_ended[sources] | is_ended[targets])
        ends = layout.of_hosts[:, sources], layout.of_hosts[:, targets]
        return np.array([layout.add_up(np.where(ends[0] != ends[1], end, NO_DOMAIN), flows) for end in ends])

    def strangers(self, layout: Layout, index_of: Callable[[Link], int | None]) -> Floats:
        """The same, for what switches count on a link beyond the QPs that are known to cross it."""
        found = [(index_of(link), bps) for link, bps in self._strangers_bps.items()] if layout.fabric else []
        links = np.array([link for link, _ in found if link is not None], dtype=np.int64)
        flows = np.array([bps for link, bps in found if link is not None]) / self._flow_bps(layout)
        return np.array([layout.add_up(layout.exits[:, links ^ way], flows) for way in (0, 1)])

    def _flow_bps(self, layout: Layout) -> float:
        return 1e9 * layout.flow_gbps if layout.flow_gbps else max(self._fastest_bps, _SLOWEST_NIC_BPS)

    def _by_index(self, layout: Layout) -> Flows:
        if self._flows is None or self._flows[0] is not layout:
            index, pairs = layout.host_indexes.get, self._pairs_bps
            if self._read:
                hosts, (sources, targets, bps) = self._read
                ends = np.fromiter(map(index, hosts, repeat(-1)), np.int64)[
                    np.column_stack([sources, targets])
                ]
            else:
                ends = np.fromiter(map(index, chain.from_iterable(pairs), repeat(-1)), np.int64).reshape(
                    -1, 2
                )
                bps = np.fromiter(pairs.values(), np.float64, len(pairs))
            is_known = (ends[:, 0] >= 0) & (ends[:, 1] >= 0)
            self._flows = layout, Flows(ends[is_known, 0], ends[is_known, 1], bps[is_known])
        return self._flows[1]
