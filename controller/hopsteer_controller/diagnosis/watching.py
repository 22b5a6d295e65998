"""Says which rows the diagnosis needs, in a fleet too large for it to see them all.

Trouble is picked without being asked for. But clean traffic is evidence too: it clears the innocent links of
a lossy route, and shows a repair or the end of a queue.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.triage.kinds import Watch
from hopsteer_proto.inquiry import Errand
from hopsteer_telemetry import Link

# Their rows alone would fill the share of the budget that watched links have.
_MAX_WATCHED = 2048
_MAX_SWITCHES = 64


class Watching:
    def __init__(self, links: LinkTable) -> None:
        self._links = links
        self._wanted: dict[str, tuple[Link, ...]] = {}
        self._errands: Sequence[Errand] = ()
        self._asked: Sequence[Link] = ()

    def watch_also(self, name: str, links: Iterable[Link]) -> None:
        """Replaces the links that were given under this name."""
        self._wanted[name] = tuple(islice(links, _MAX_WATCHED))

    def note_inquiry(self, asked: Sequence[Link], errands: Sequence[Errand]) -> None:
        self._asked, self._errands = asked, errands

    def watch(self, suspects: Iterable[Link], congested: Iterable[Link]) -> Watch:
        links = dict.fromkeys(chain(self._asked, suspects, congested, *self._wanted.values()))
        # An errand's pair is spliced from paths through the switches at both ends of its link.
        ends = (
            switch for link in self._asked for switch in (link.switch_id, self._links.far_switch_id(link))
        )
        switches = islice((switch for switch in dict.fromkeys(ends) if switch is not None), _MAX_SWITCHES)
        return Watch(
            links=tuple(islice(links, _MAX_WATCHED)),
            witnessed=tuple(islice(chain(*map(self._links.links_out_of, switches)), _MAX_WATCHED)),
            addresses=tuple(dict.fromkeys(errand.src for errand in self._errands)),
        )
