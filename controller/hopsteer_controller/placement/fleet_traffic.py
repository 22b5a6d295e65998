"""A large fleet's traffic between hosts, read in steps from what the controller already keeps."""

from array import array
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from hopsteer_controller.history.shares import Host
from hopsteer_controller.slices import Steps, batches
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_topology.fabric import Floats, Ints

LEAST_BPS = 1e6

_ROWS_PER_STEP = 8192


class Flows(NamedTuple):
    sources: Ints
    targets: Ints
    bps: Floats

    def only(self, at: Ints) -> "Flows":
        return Flows(self.sources[at], self.targets[at], self.bps[at])


class FleetTraffic(NamedTuple):
    """The flows are between the `hosts`' numbers, and a pair may have several."""

    hosts: dict[str, int]
    flows: Flows
    sent_ns: dict[str, int]
    fastest_bps: float


def read_traffic(
    columns: LinkColumns, censuses: Mapping[str, Host], host_at: Callable[[str], str | None]
) -> Steps[FleetTraffic]:
    """A shard sends no calm QP's row, so with shards only the censuses say who sends to whom."""
    flows = columns.flows()
    if ((flows["is_rollup"] != 0) & (flows["length"] > 0)).any():
        return _of_censuses(censuses)
    return _of_columns(columns, host_at)


def _of_columns(columns: LinkColumns, host_at: Callable[[str], str | None]) -> Steps[FleetTraffic]:
    hosts: dict[str, int] = {}
    owners = []
    for addresses in batches(columns.addresses[:], 512):
        owners += [hosts.setdefault(host, len(hosts)) if host else -1 for host in map(host_at, addresses)]
        yield
    of_addresses, sent_ns, fastest_bps = np.array([*owners, -1]), np.zeros(len(hosts), np.int64), 0.0
    pairs, rates_bps = [np.zeros(0, np.int64)], [np.zeros(0)]
    for start in range(0, len(columns.flows()), _ROWS_PER_STEP):
        table = columns.flows()[start : start + _ROWS_PER_STEP]
        # An address that is newer than `owners` takes the last item.
        sources, targets = (of_addresses.take(table[end], mode="clip") for end in ("src", "dst"))
        is_busy = (table["length"] > 0) & (table["is_rollup"] == 0) & (table["rate_bps"] >= LEAST_BPS)
        at = np.flatnonzero(is_busy & (sources >= 0) & (targets >= 0))
        np.maximum.at(sent_ns, sources[at], table["last_ns"][at])
        fastest_bps = max(fastest_bps, float(table["rate_bps"][at].max(initial=0)))
        some, inverse = np.unique(sources[at] * len(hosts) + targets[at], return_inverse=True)
        pairs.append(some)
        rates_bps.append(np.bincount(inverse, table["rate_bps"][at]).astype(np.float64))
        yield
    flows = Flows(*np.divmod(np.concatenate(pairs), len(hosts)), np.concatenate(rates_bps))
    senders = {host: ns for host, ns in zip(hosts, sent_ns.tolist(), strict=True) if ns}
    return FleetTraffic(hosts, flows, senders, fastest_bps)


def _of_censuses(censuses: Mapping[str, Host]) -> Steps[FleetTraffic]:
    """The roster keeps one rate for a job on a host, which is taken to be spread evenly over its peers."""
    hosts: dict[str, int] = {}
    sent_ns, fastest_bps = {}, 0.0
    ends, rates_bps = array("q"), array("d")
    for name, host in list(censuses.items()):
        for share in host.shares.values():
            if share.rate_bps and share.rate_bps >= LEAST_BPS and share.shown_to:
                sent_ns[name], fastest_bps = host.heard_ns, max(fastest_bps, share.rate_bps / share.seen)
                ends.extend(
                    hosts.setdefault(end, len(hosts)) for peer in share.shown_to for end in (name, peer)
                )
                rates_bps.extend([share.rate_bps / len(share.shown_to)] * len(share.shown_to))
        yield
    sources, targets = np.array(ends, np.int64).reshape(-1, 2).T
    return FleetTraffic(hosts, Flows(sources, targets, np.array(rates_bps)), sent_ns, fastest_bps)
