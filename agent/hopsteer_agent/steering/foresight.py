"""Whether probes can say where a port would lead, for one pair of addresses. Only evidence decides."""

from dataclasses import dataclass
from enum import StrEnum

from hopsteer_runtime.units import SECOND_NS

# A rehash makes one or two, while summaries of the old path are still on their way.
_CONTRADICTIONS = 3
_MISLED_FOR_NS = 600 * SECOND_NS
# A receiver that many senders probe at once answers seconds late.
_UNANSWERED_PROBES, _UNANSWERED_FOR_NS = 8, 10 * SECOND_NS
_HEARD_FOR_NS = 3 * SECOND_NS


class Blindness(StrEnum):
    """Why probes predict nothing."""

    MISLED = "probes and data from one port take different paths"
    UNANSWERED = "data is reported, but probes are not"
    TURNED_OFF = "probes are turned off"
    NOT_SENT = "probes cannot be sent"
    LABEL_IGNORED = "the NIC ignores the flow labels of probes"


@dataclass(slots=True)
class Foresight:
    # What keeps this host from probing at all.
    obstacle: Blindness | None = None
    is_misled: bool = False
    # Whether a probe took the same path as data, when they were last compared.
    has_agreed: bool = False
    _misled_ns: int = 0
    _contradictions: int = 0
    _answered_ns: int | None = None
    _unanswered: int = 0
    _asked_ns: int = 0

    def blindness(self, now_ns: int) -> Blindness | None:
        if self.is_misled:
            return Blindness.MISLED
        if self.is_heard(now_ns):
            return None
        is_unanswered = (
            self._unanswered >= _UNANSWERED_PROBES and now_ns - self._asked_ns >= _UNANSWERED_FOR_NS
        )
        return self.obstacle or (Blindness.UNANSWERED if is_unanswered else None)

    def is_heard(self, now_ns: int) -> bool:
        return self._answered_ns is not None and now_ns - self._answered_ns < _HEARD_FOR_NS

    def trusts_silence(self, now_ns: int) -> bool:
        """If data is reported and no probe has been for long, the fault is the probes' and not a path's."""
        if self.obstacle or self._answered_ns is None:
            return False
        return now_ns - self._answered_ns < _UNANSWERED_FOR_NS

    def note_probes(self, count: int, now_ns: int) -> None:
        if not self._unanswered:
            self._asked_ns = now_ns
        self._unanswered += count

    def note_silent_peer(self) -> None:
        """Its data is not reported either, so the fault is not the probes'."""
        self._unanswered = 0

    def note_answer(self, now_ns: int) -> None:
        self._answered_ns, self._unanswered = now_ns, 0

    def note_agreement(self) -> None:
        self.has_agreed, self._contradictions = True, 0

    def note_contradiction(self, now_ns: int) -> None:
        """Data took one path both before and after a probe from its port took another."""
        self.has_agreed, self._contradictions = False, self._contradictions + 1
        if self._contradictions >= _CONTRADICTIONS:
            self.is_misled, self._misled_ns, self._contradictions = True, now_ns, 0

    def age(self, now_ns: int) -> None:
        """Switches can be set up afresh, so probes get another chance."""
        self.is_misled &= now_ns - self._misled_ns < _MISLED_FOR_NS
