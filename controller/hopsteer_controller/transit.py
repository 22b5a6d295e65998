"""How late an agent's message is, from its own clock's pace alone.

A report that waited in the network, or behind a busy controller, would otherwise pass off packets from before
a fault as having crossed the link during it.
"""

from dataclasses import dataclass, field

from hopsteer_runtime.units import MS_NS, SECOND_NS

# The quickest message of the last two windows counts as on time. In that long, clocks drift by milliseconds.
_WINDOW_NS = 30 * SECOND_NS
# A host that was suspended looks late for ever after.
_MOST_LATE_NS = 5 * SECOND_NS


@dataclass(slots=True)
class Transit:
    # By window: the least that the controller's clock was ahead of a reading.
    _least_offsets_ns: dict[int, int] = field(default_factory=dict)

    def sent_ns(self, written_ms: int, heard_ns: int) -> int:
        """By the controller's clock. `written_ms` is 0 from an agent that gives no reading."""
        if not written_ms:
            return heard_ns
        offset_ns, window = heard_ns - written_ms * MS_NS, heard_ns // _WINDOW_NS
        least_ns = self._least_offsets_ns
        if window not in least_ns:
            least_ns = self._least_offsets_ns = {key: ns for key, ns in least_ns.items() if key >= window - 1}
        least_ns[window] = min(offset_ns, least_ns.get(window, offset_ns))
        return heard_ns - min(offset_ns - min(least_ns.values()), _MOST_LATE_NS)
