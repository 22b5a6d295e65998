"""Reads the ends of links out of the triage's columns."""

import numpy as np

from hopsteer_controller.cabling.ledger import NO_PORT, Crossings
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage.kinds import Place
from hopsteer_topology.fabric import UNKNOWN_ID_BASE


def crossings_in(columns: LinkColumns, rows: slice, seen_after_ns: int) -> Crossings:
    """Those of the rows that packets have crossed since then, and whose ends are both known."""
    table = columns.table()[rows]
    is_nic = np.array([table["place"] == Place.FROM_NIC, table["place"] == Place.TO_HOST])
    switch_ids = np.array([table["switch_id"], table["far_switch_id"]])
    is_known = np.where(is_nic, table["address"] >= 0, (switch_ids >= 0) & (switch_ids < UNKNOWN_ID_BASE))
    at = np.flatnonzero(is_known.all(axis=0) & (table["seen_ns"] > seen_after_ns) & (table["crossed_ns"] > 0))
    return Crossings(
        devices=np.where(is_nic, ~table["address"], switch_ids)[:, at],
        ports=np.where(is_nic, NO_PORT, [table["egress_port"], table["far_port"]])[:, at],
        last_ns=table["crossed_ns"][at],
        speeds_bps=np.clip(np.nan_to_num(table["speed_bps"][at]), 0, 1e18).astype(np.int64),
        addresses=columns.addresses,
    )
