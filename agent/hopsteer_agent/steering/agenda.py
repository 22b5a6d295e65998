"""When each QP is next due for a decision."""

import heapq
import itertools

from hopsteer_agent.steering.qp_table import QpEntry


class Agenda:
    def __init__(self) -> None:
        self.due_ns: dict[QpEntry, int] = {}
        self._heap: list[tuple[int, int, QpEntry]] = []
        self._order = itertools.count()

    def add(self, entry: QpEntry, due_ns: int) -> None:
        """Of two times, the earlier holds."""
        if due_ns < self.due_ns.get(entry, due_ns + 1):
            self.due_ns[entry] = due_ns
            heapq.heappush(self._heap, (due_ns, next(self._order), entry))

    def pop_due(self, now_ns: int) -> QpEntry | None:
        while self._heap and self._heap[0][0] <= now_ns:
            due_ns, _, entry = heapq.heappop(self._heap)
            if self.due_ns.get(entry) == due_ns:
                del self.due_ns[entry]
                return entry
        return None
