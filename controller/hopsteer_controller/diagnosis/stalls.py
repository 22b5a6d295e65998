"""Turns what agents say of stalled paths, silent pairs and rehashed QPs into doubts about links."""

from hopsteer_controller.diagnosis.cases import Pair
from hopsteer_controller.diagnosis.doubts import DoubtBook
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.outages import Outages
from hopsteer_controller.diagnosis.path_memory import PathMemory, Rehash
from hopsteer_controller.diagnosis.period import Period

PAIRS_KEPT_WHEN_PICKING = 8192


class Stalls:
    """They wait for the period's end, by when it has the paths that they are about."""

    def __init__(self, links: LinkTable, paths: PathMemory, book: DoubtBook, outages: Outages) -> None:
        self._links, self._paths, self._book, self._outages = links, paths, book, outages
        self._stalls: list[Rehash] = []
        self._silences: dict[Pair, int] = {}

    def note_stall(self, stall: Rehash) -> None:
        self._stalls.append(stall)

    def note_silence(self, pair: Pair, now_ns: int) -> None:
        self._book.note_silence(pair, now_ns)
        if self._links.is_partial and len(self._silences) < PAIRS_KEPT_WHEN_PICKING:
            self._silences[pair] = now_ns

    def raise_doubts(self, period: Period) -> None:
        stalls, silences, self._stalls, self._silences = self._stalls, self._silences, [], {}
        for rehash in self._paths.add([*period.recalled, *period.sightings]):
            self._book.doubt(*rehash, is_rehashed=True)
            self._outages.note_rehash(rehash.qp.src, rehash.time_ns)
        # A calm path may never have been picked, and once its QP has left it there is no row to recall.
        for stall in stalls if self._links.is_partial else ():
            self._paths.note_stalled(stall)
        for pair, time_ns in silences.items():  # the pair's paths may only now have been recalled
            self._book.note_silence(pair, time_ns)
        for stall in stalls:
            self._book.doubt(*stall, is_rehashed=False)
