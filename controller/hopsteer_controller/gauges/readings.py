"""A large fleet's figures, read from the triage's columns as an interval ends.

Its periods hold only the rows that the triage picked, so adding them up would count only the trouble.
"""

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.gauges import digest
from hopsteer_controller.gauges.register import NOWHERE, Register
from hopsteer_controller.slices import Steps
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage.kinds import Place
from hopsteer_topology.fabric import Floats, Ints

_ROWS_PER_STEP = 16_384
_QUEUE_FIELDS = {
    digest.QUEUE: "mean_queue_bytes",
    digest.MAX_QUEUE: "max_queue_bytes",
    digest.DELAY: "mean_delay_ns",
}


class Readings:
    """By row: `sent` and `lost` are the packets since the last reading, and `addresses` number its NIC."""

    def __init__(self, columns: LinkColumns, register: Register) -> None:
        self._columns, self._register = columns, register
        self.sent = self.lost = np.zeros(0, np.int64)
        self.addresses = np.zeros(0, np.int32)
        self._totals: Ints | None = np.zeros((2, 0), np.int64)

    def miss(self) -> None:
        """An interval has gone by unread, so the next reading has nothing to count packets from."""
        self._totals = None

    def take(self, loads: Floats, crossed_after_ns: int) -> Steps[None]:
        """Overwrites the `loads` of the links that packets have crossed since then, but for their loss."""
        register, size = self._register, loads.shape[1]
        before, totals = self._totals, np.zeros((2, size), np.int64)
        self.addresses = np.full(size, NOWHERE, np.int32)
        for start in range(0, size, _ROWS_PER_STEP):
            at = np.array(register.column_rows[start : min(size, start + _ROWS_PER_STEP)], np.int64)
            rows, table = start + np.flatnonzero(at != NOWHERE), self._columns.table().take(at[at != NOWHERE])
            totals[:, rows], self.addresses[rows] = (table["sent"], table["lost"]), table["address"]
            is_fresh = table["crossed_ns"] > max(0, crossed_after_ns)
            self._note(loads, rows[is_fresh], table.compress(is_fresh))
            yield
        counts = np.zeros_like(totals) if before is None else totals.copy()
        if before is not None:
            counts[:, : before.shape[1]] -= before
        self._totals, (self.sent, self.lost) = totals, counts

    def _note(self, loads: Floats, rows: Ints, table: NDArray[np.void]) -> None:
        traffic_bps = np.where(table["throughput_bps"] > 0, table["throughput_bps"], table["rate_bps"])
        loads[digest.TRAFFIC, rows] = np.where(traffic_bps > 0, traffic_bps, np.nan)
        loads[digest.QUEUE_PAIRS, rows] = table["queue_pairs"]
        for figure, field in _QUEUE_FIELDS.items():
            loads[figure, rows] = table[field]
        np.asarray(self._register.stamped_bps)[rows] = np.where(
            table["speed_bps"] > 0, table["speed_bps"], np.nan
        )
        np.asarray(self._register.is_uplink)[rows] = (table["place"] == Place.UP) & (table["switch_id"] >= 0)
