"""Tells the queues that a fault has made from those that have a cause of their own."""

from collections.abc import Sequence

from hopsteer_controller.diagnosis.cases import Case
from hopsteer_controller.diagnosis.episodes import Episode
from hopsteer_controller.diagnosis.link_load import Group
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, QpKey

# Traffic that a fault displaced has settled by then, and a repair has been noticed.
_SETTLED_NS = 5 * SECOND_NS


class Aftermath:
    def __init__(self, links: LinkTable, faults: Sequence[Case]) -> None:
        self._links = links
        self._on: dict[Link, list[Case]] = {}
        self._beside: dict[Group | None, list[Case]] = {}
        self._hit: dict[QpKey, list[Case]] = {}
        for case in faults:
            for link in case.suspects:
                self._on.setdefault(link, []).append(case)
            for group in set(map(links.group, case.suspects)):
                self._beside.setdefault(group, []).append(case)
            for qp in case.queue_pairs:
                self._hit.setdefault(qp, []).append(case)

    def fault_behind(self, queue: Episode, *, is_shortage: bool) -> Case | None:
        """`is_shortage` if every parallel link is full too."""
        for case in self._on.get(queue.link, ()):
            if (
                case.cause in (Cause.SLOW_LINK, Cause.PFC_STORM)
                and queue.last_ns >= case.first_ns
                and _is_open(case, queue)
            ):
                return case
        if queue.group is None:  # no QP is displaced onto a host's link
            return None
        if is_shortage:
            # With more senders than links, there was no room even before the fault.
            had_room = queue.group_senders <= 1 + len(self._links.alternatives(queue.link, queue.group))
            causes = self._beside.get(queue.group, []) if had_room else []
        else:
            causes = [
                case
                for qp, path in queue.first_paths.items()
                for case in self._hit.get(qp, ())
                # No path avoids a host's link, but a QP tries some before that is known.
                if set(case.suspects).isdisjoint(path) or self._is_on_a_host(case)
            ]
        return next((c for c in causes if queue.certain_ns >= c.first_ns and _is_open(c, queue)), None)

    def _is_on_a_host(self, case: Case) -> bool:
        return case.cause is Cause.SILENT_LOSS and any(map(self._links.nic_on, case.suspects))


def _is_open(case: Case, queue: Episode) -> bool:
    return case.active or queue.certain_ns <= case.last_ns + _SETTLED_NS
