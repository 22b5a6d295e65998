"""Gathers episodes of congestion into cases, one for each cause."""

from collections import Counter
from collections.abc import Iterable, Sequence

from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.aftermath import Aftermath
from hopsteer_controller.diagnosis.cases import MAX_REASONS, Case
from hopsteer_controller.diagnosis.episodes import Episode
from hopsteer_controller.diagnosis.link_load import Group
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import DropKind, Link

_ACTIVE_FOR_NS = 2 * SECOND_NS
# Steering can take this long to spread an overload, and until then it looks like collisions.
_FRINGE_NS = 5 * SECOND_NS
_GUESSED_CONFIDENCE = 0.7


class QueueCases:
    def __init__(self, links: LinkTable, *, is_live: bool) -> None:
        self._links = links
        self._is_live = is_live
        # The latest of each group, for the episodes that end before it does.
        self._overloads: dict[Group | None, Case] = {}

    def gather(
        self, episodes: Iterable[Episode], faults: Sequence[Case], now_ns: int, *, are_all: bool = False
    ) -> tuple[list[Case], dict[Link, Case]]:
        """The cases, and the one that each link's queue belongs to. That may be a fault."""
        if are_all:
            self._overloads = {}
        # Overloaded links of one group have one cause between them, so they make one case.
        together: dict[tuple[Cause, object], list[Episode]] = {}
        owners: dict[Link, Case] = {}
        aftermath = Aftermath(self._links, faults)
        for episode in episodes:
            cause = episode.cause(self._alternatives(episode))
            is_shortage = episode.group is not None and cause is Cause.OVERLOAD
            if fault := aftermath.fault_behind(episode, is_shortage=is_shortage):
                fault.note_hit(episode.queue_pairs - fault.queue_pairs if fault.active else ())
                owners[episode.link] = fault
            else:
                place = episode.group if is_shortage else episode.link
                together.setdefault((cause, place), []).append(episode)
        found = [(self._case(cause, parts, now_ns), parts) for (cause, _), parts in together.items()]
        for case, parts in found if self._is_live else ():
            if case.cause is Cause.OVERLOAD and any(part.is_shared for part in parts):
                self._overloads[parts[0].group] = case
        cases = []
        for case, parts in found:
            overload = self._overloads.get(parts[0].group) if case.cause is Cause.COLLISION else None
            if overload and _is_during(case, overload):
                overload.queue_pairs |= case.queue_pairs
                overload.drop_kind = overload.drop_kind or case.drop_kind
                overload.drop_reasons = overload.drop_reasons or case.drop_reasons
                owners |= dict.fromkeys(case.suspects, overload)
            else:
                cases.append(case)
                owners |= dict.fromkeys(case.suspects, case)
        return cases, owners

    def _alternatives(self, episode: Episode) -> set[Link]:
        return self._links.alternatives(episode.link, episode.group) if episode.group else set()

    def _case(self, cause: Cause, episodes: list[Episode], now_ns: int) -> Case:
        first = episodes[0]
        alternatives = self._alternatives(first)
        roomy = (len(alternatives - scene.equally_full) for scene, _ in first.scenes.most_common())
        links = tuple(sorted((episode.link for episode in episodes), key=wording.link_order))
        queue_pairs = {qp for episode in episodes for qp in episode.queue_pairs}
        lost = max(0, sum(max(e.lost, e.reported) if e.reported else e.lost for e in episodes))
        counts = sum((episode.reasons for episode in episodes), Counter[str]())
        reasons = tuple(reason for reason, _ in counts.most_common(MAX_REASONS))
        is_guessed = any(episode.is_place_guessed for episode in episodes)
        description = wording.congestion(
            cause,
            [self._links.name(link) for link in links],
            queue_pairs,
            to_host=first.group is None,
            roomy_alternatives=next(filter(None, roomy), 0) if alternatives else None,
        ) + wording.queue_evidence(
            max_queue_bytes=max(episode.max_queue_bytes for episode in episodes),
            max_delay_ns=max(episode.max_delay_ns for episode in episodes),
            lost=lost,
            reported=sum(episode.reported for episode in episodes),
            reasons=reasons,
        )
        return Case(
            id=min(episode.id for episode in episodes),
            cause=cause,
            suspects=links,
            queue_pairs=queue_pairs,
            lost=lost,
            first_ns=min(episode.first_ns for episode in episodes),
            last_ns=max(episode.last_ns for episode in episodes),
            active=any(now_ns - episode.judged_ns < _ACTIVE_FOR_NS for episode in episodes),
            description=description + wording.GUESSED * is_guessed,
            confidence=_GUESSED_CONFIDENCE if is_guessed else 1.0,
            drop_kind=DropKind.BUFFER.value if reasons else None,
            drop_reasons=reasons,
        )


def _is_during(part: Case, whole: Case) -> bool:
    return whole.first_ns - _FRINGE_NS <= part.first_ns and part.last_ns <= whole.last_ns + _FRINGE_NS
