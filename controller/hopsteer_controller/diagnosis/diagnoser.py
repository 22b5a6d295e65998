"""The diagnosis that the controller, the simulator and `hopsteer analyze` share.

A tracker for each kind of cause keeps its own cases. They are judged in order, from the cause that mimics
the most to the one that mimics the least, and each is told what the earlier ones already explain.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis import questions
from hopsteer_controller.diagnosis.cases import Case, Casebook
from hopsteer_controller.diagnosis.congestion import CongestionTracker
from hopsteer_controller.diagnosis.dead_links import DeadLinkTracker
from hopsteer_controller.diagnosis.drops import DropMonitor
from hopsteer_controller.diagnosis.errands import ErrandPlanner
from hopsteer_controller.diagnosis.feed import Feed
from hopsteer_controller.diagnosis.health import UNKNOWN_AFTER_NS as UNKNOWN_AFTER_NS
from hopsteer_controller.diagnosis.health import Trouble
from hopsteer_controller.diagnosis.link_board import LinkBoard
from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.outages import Outages
from hopsteer_controller.diagnosis.path_memory import PathMemory, Rehash
from hopsteer_controller.diagnosis.period import Delivery, Period
from hopsteer_controller.diagnosis.reported_drops import ReportedDropTracker
from hopsteer_controller.diagnosis.silent_loss import SilentLossTracker
from hopsteer_controller.diagnosis.single_hops import SingleHops
from hopsteer_controller.diagnosis.slow_links import SlowLinkTracker
from hopsteer_controller.diagnosis.stalls import PAIRS_KEPT_WHEN_PICKING, Stalls
from hopsteer_controller.diagnosis.storms import StormTracker
from hopsteer_controller.diagnosis.watching import Watching
from hopsteer_controller.triage._columns import MAX_LINKS, LinkColumns
from hopsteer_controller.triage.kinds import DEFAULT_BUDGET_ROWS, Watch
from hopsteer_proto.inquiry import Errand, HostNews
from hopsteer_proto.nic_links import whole_path
from hopsteer_proto.records import Cause, Drops, Finding, LinkChange
from hopsteer_runtime.bounded import BoundedQueue
from hopsteer_telemetry import DropKind, DropReport, Link, Path, QpKey, SampledHop

if TYPE_CHECKING:
    from hopsteer_controller.link_names import LinkNames

# Four full-sized packets. A link that merely carries traffic holds one or two.
DEFAULT_QUEUE_BYTES = 16_000
REMEMBER_S = 60
_MAX_EXPORTS_PER_PERIOD = 500_000
# Two reports in a row may be lost.
_UNKNOWN_AFTER_PACES = 3


class Diagnoser:
    """Feed it with `observe` and `take_news`, and call `close_period` about once a second.

    Evidence counts for `remember_ns`; with `None`, for as long as the diagnoser lives. On a `lossless` fabric
    no queue explains loss. `listening` holds the addresses whose agents are reporting. `loads` is what
    crossed each link in the last period closed. Every row that comes through `triage` is counted in
    `columns`, but beyond `budget_rows` a period the trackers see only those that matter.
    """

    def __init__(
        self,
        *,
        queue_bytes: int = DEFAULT_QUEUE_BYTES,
        remember_ns: int | None = None,
        names: "LinkNames | None" = None,
        lossless: bool = False,
        budget_rows: int = DEFAULT_BUDGET_ROWS,
    ) -> None:
        self.listening: Container[str] = ()
        self._lossless = lossless
        self.columns = LinkColumns(queue_bytes=queue_bytes, capacity=0 if remember_ns is None else MAX_LINKS)
        self._links = links = LinkTable(names, self.columns)
        self._remember_ns, self._is_live = remember_ns, remember_ns is not None
        self._feed = feed = Feed(
            links, queue_bytes=queue_bytes, lossless=lossless, budget_rows=budget_rows, is_live=self._is_live
        )
        self.triage, self.merge_rollup = feed.triage, feed.merge_rollup
        self.observe, self.observe_picks = feed.observe, feed.observe_picks
        self.watched = Watch()
        self._watching = Watching(links)
        self.watch_also, self.load_of = self._watching.watch_also, links.load_of
        self._paths = PathMemory()
        self._casebook = casebook = Casebook(links)
        self._storms = StormTracker(links, casebook)
        self._dead = DeadLinkTracker(links, self._paths, casebook)
        self._slow = SlowLinkTracker(links, casebook, is_live=remember_ns is not None)
        self._loss = SilentLossTracker(links, casebook, remember_ns=remember_ns, lossless=lossless)
        self._congestion = CongestionTracker(
            links, casebook, queue_bytes=queue_bytes, remember_ns=remember_ns
        )
        self._single_hops = SingleHops(links)
        self._reported = ReportedDropTracker(links, casebook, remember_ns=remember_ns)
        self._samples = BoundedQueue[SampledHop](_MAX_EXPORTS_PER_PERIOD)
        self._drop_reports = BoundedQueue[DropReport](_MAX_EXPORTS_PER_PERIOD)
        self._drops = DropMonitor(links)
        self._errands = ErrandPlanner(links, self._paths)
        self._board = board = LinkBoard(links)
        self.links, self.links_with = board.listing.links, board.listing.links_with
        self.link_statuses, self.health_of = board.statuses, board.health_of
        self.link_counts, self.links_judged = board.counts, board.judged
        self.survey_nics, self.written_link_at = board.survey_nics, board.listing.written_link_at
        self.uplink_count = links.uplink_count
        self.last_period = Period(queue_bytes=queue_bytes, lossless=lossless)
        self._outages = Outages()
        self._stalls = Stalls(links, self._paths, self._dead.book, self._outages)
        self._congested_before: set[Link] = set()
        self._overflowed_before: set[Link] = set()
        self._closed_ns = 0
        self._cases: dict[int, Case] | None = None
        self._findings: list[Finding] | None = None

    def set_pace(self, routine_ns: int) -> None:
        """The time between an agent's routine reports, or 0 if every period has one."""
        self.columns.pace_ns = routine_ns
        self._board.healths.unknown_after_ns = max(UNKNOWN_AFTER_NS, _UNKNOWN_AFTER_PACES * routine_ns)

    @property
    def unknown_after_ns(self) -> int:
        return self._board.healths.unknown_after_ns

    def observe_samples(self, samples: Iterable[SampledHop]) -> None:
        for sample in samples:
            self._samples.append(sample)

    def observe_drops(self, drops: Iterable[DropReport]) -> None:
        """Switches drop other traffic all day, for good reasons, so that is no evidence."""
        for drop in drops:
            if not drop.other_traffic:
                self._drop_reports.append(drop)

    def take_news(self, news: HostNews, now_ns: int) -> None:
        for loss in news.shared_losses:
            self._feed.period.add_shared(loss, now_ns)
        for stall in news.stalls:
            path = whole_path(stall.qp.src, stall.path)
            self._stalls.note_stall(Rehash(stall.qp, path, now_ns - stall.ago_ns))
            if stall.is_paused:
                self._storms.note_paused(stall.qp, path, now_ns - stall.ago_ns, now_ns)
        for nic in news.nics:
            self._storms.note_nic(nic, now_ns)
            self._slow.note_nic(nic)
        for silence in news.silences:
            self._stalls.note_silence(silence[:2], now_ns)

    def restore(self, findings: Iterable[Finding], now_ns: int) -> None:
        """Takes up the faults that were open before a restart. They stay so until evidence clears them."""
        for finding in findings:
            if not (finding.active and finding.cause.is_fault and (finding.links or finding.host_links)):
                continue
            case = self._casebook.restored(finding)
            if case.drop_kind:
                self._reported.restore(case, now_ns)
            elif case.cause is Cause.PFC_STORM:
                self._storms.restore(case, now_ns)
            elif case.is_dead:
                self._dead.restore(case, now_ns)
            else:
                (self._slow if case.cause is Cause.SLOW_LINK else self._loss).restore(case)
        self._cases = self._findings = None

    def close_period(self, now_ns: int) -> list[LinkChange]:
        changes: list[LinkChange] = []
        for _ in self.closing(now_ns, changes):
            pass
        return changes

    def closing(self, now_ns: int, changes: list[LinkChange]) -> Iterator[None]:
        """Closes the period in steps, between which reports and queries may come. It adds to `changes`."""
        is_picked = self._feed.is_picking
        period = self._feed.take_period(now_ns)
        if is_picked:
            self._paths.trim(PAIRS_KEPT_WHEN_PICKING)
        drops = self._drop_reports.take()
        buffer_drops = [drop for drop in drops if drop.kind is DropKind.BUFFER]
        unmeasured = self._single_hops.add(period, self._samples.take(), buffer_drops)
        self._links.update(unmeasured, now_ns)
        self._links.update(period.links, now_ns)
        self._feed.close_columns(period, unmeasured, now_ns)
        self.last_period = period
        yield
        self._reported.add((drop for drop in drops if drop.kind is not DropKind.BUFFER), period, now_ns)
        self._storms.judge(now_ns)
        if self._is_live:  # a capture brings no probes, so it could never show a link to be dead
            self._stalls.raise_doubts(period)
            self._dead.judge(self.listening, self._storms.stopped_links, now_ns)
        yield
        congested, held_back = self._congestion.find(period, self._storms.paused_links)
        yield
        self._slow.judge(period, held_back, now_ns)
        # A drop is noticed only when the next packet arrives, which can be after the queue has gone.
        full = set() if self._lossless else congested | self._congested_before
        # A switch's own word holds even on a fabric that should be lossless.
        overflowed = {link for link in congested if period.links[link].buffer_drops}
        full, self._overflowed_before = full | overflowed | self._overflowed_before, overflowed
        yield
        yield from self._loss.add(self._unexplained(period.deliveries, now_ns), full, now_ns)
        if self._is_live:
            self._reported.close_quiet(self._open_faults(), now_ns)
        self._drops.add(period.deliveries, now_ns)
        yield
        self._congestion.judge(period, congested - held_back, self._faults(), now_ns)
        self._congested_before, self._closed_ns, self._cases, self._findings = congested, now_ns, None, None
        if not self._is_live:
            return
        self._board.mention(link for case in self._reported.open_cases() for link in case.suspects)
        on_links = [case for case in self._shown(self._open_faults()) if case.drop_kind in (None, "corrupt")]
        queues = self._gather()
        yield
        changes += self._board.advance(on_links, queues, held_back, now_ns, tells_of_calm=not is_picked)
        self._renew_watch()

    def _renew_watch(self) -> None:
        if self._feed.is_picking:
            suspects = chain(
                (link for case in self._open_faults() for link in case.suspects),
                self._dead.book.doubts,
                self._storms.paused_links,
                self._loss.evidence.lossy_links,
                self._links.slower_than_built() if self._feed.has_shards else (),
            )
            self.watched = self._watching.watch(suspects, self._congestion.watched(self._closed_ns))
            self.triage.watch(self.watched)

    def _unexplained(self, deliveries: list[Delivery], now_ns: int) -> list[Delivery]:
        """Leaves out the loss that a full queue, a storm, a dead link or a reroute accounts for."""
        outages = self._outages
        outages.note_storm(set(self._storms.stopped_links), self._storms.since_ns, now_ns)
        if dead := outages.note_cases([*self._dead.open_cases(), *self._casebook.ended], now_ns):
            self._loss.evidence.discard_crossing(dead)
        return [d for d in deliveries if not (d.overflowed or outages.may_have_spoiled(d))]

    def _open_faults(self) -> list[Case]:
        trackers = (self._storms, self._dead, self._loss, self._slow)
        return [case for tracker in trackers for case in tracker.open_cases()]

    def _shown(self, inferred: Iterable[Case]) -> list[Case]:
        """With the cases that switches reported, in place of those that they explain."""
        return [*self._reported.unexplained(inferred), *self._reported.open_cases()]

    def _faults(self) -> list[Case]:
        """Open or ended. A capture's loss is located only once, at its end."""
        if self._remember_ns is None:
            return [*self._slow.open_cases(), *self._casebook.ended]
        # An episode of congestion is kept for as long as evidence is, and may have outlasted its fault.
        ended = self._casebook.ended_since(self._closed_ns - 2 * self._remember_ns)
        return self._shown([*self._open_faults(), *ended])

    def _gather(self) -> dict[Link, Trouble]:
        """Brings every case up to date, and returns the reason for each queue."""
        queues, troubles = self._congestion.cases(self._faults(), self._closed_ns)
        cases = self._shown([*self._casebook.ended, *queues, *self._open_faults()])
        self._cases = {case.id: case for case in cases}
        return troubles

    def _all_cases(self) -> dict[int, Case]:
        if self._cases is None:
            self._gather()
        return self._cases or {}

    def findings(self) -> list[Finding]:
        """As of the last period closed: the worst first, by packets lost and then by QPs hit."""
        if self._findings is None:
            self._findings = sorted(map(self._casebook.finding, self._all_cases().values()), key=self._rank)
        return self._findings

    def _rank(self, finding: Finding) -> tuple[object, ...]:
        # Steering deals with congestion by itself, and a fault needs a person.
        can_wait = self._is_live and not finding.cause.is_fault
        return can_wait, -finding.lost, -finding.queue_pair_count, finding.description

    def queue_pairs_hit(self, finding_id: int) -> frozenset[QpKey]:
        """All of them, where a finding lists only some."""
        case = self._all_cases().get(finding_id)
        return frozenset(case.queue_pairs if case else ())

    def drops(self) -> list[Drops]:
        """Each QP's loss in the last hour, the latest first."""
        return self._drops.latest(
            {link: case for case in self._all_cases().values() for link in case.suspects}
        )

    def paths_between(self, src: str, dst: str) -> list[Path]:
        return self.paths_among([src], [dst])

    def paths_among(self, sources: Sequence[str], targets: Sequence[str]) -> list[Path]:
        """Those that data or probes have lately taken between the addresses, with the NIC's own link."""
        paths = [
            path for pair in product(sources, targets) for path in self._paths.between(pair, self._closed_ns)
        ]
        return paths + (self._board.board.paths_between(sources, targets) if self._links.is_partial else [])

    def unnamed_links(self) -> list[Link]:
        """Those that telemetry has shown and the topology lacks. A file with no IDs has none."""
        return list(self._links.unnamed)

    def links_to_avoid(self, *, located_only: bool = False) -> list[Link]:
        """The suspects of loss and the dead links. A slow link still has its uses, so it is not one."""
        cases = [*self._loss.distrusted(), *self._dead.open_cases()]
        return [link for case in cases if case.is_located or not located_only for link in case.suspects]

    def is_inquiring(self, *, doubts_since_ns: int) -> bool:
        """Whether probes may yet sharpen a finding, or show a link that is in doubt to be dead."""
        return any(not case.is_located for case in self._open_faults()) or any(
            doubt.since_ns >= doubts_since_ns for doubt in self._dead.book.doubts.values()
        )

    def links_of_nic(self, address: str) -> list[Link]:
        """Both ways of each of its cables."""
        return self._links.links_of_nic(address)

    def links_of_switch(self, switch_id: int) -> list[Link]:
        """Both ways of each cable that telemetry has shown it to have."""
        out = self._links.links_out_of(switch_id)
        return [*out, *filter(None, map(self._links.reverse, out))]

    def errands(self, on_trial: Iterable[Link], now_ns: int) -> list[Errand]:
        """The probes to ask for. `on_trial` links have no open fault, but someone waits to see them sound."""
        asked = questions.ask(self._open_faults(), self._dead.book.doubts, on_trial, now_ns)
        errands = self._errands.plan(asked, self.listening, now_ns)
        self._watching.note_inquiry([question.link for question in asked], errands)
        self._renew_watch()
        return errands

    @property
    def loads(self) -> Mapping[Link, LinkLoad]:
        return self.last_period.links

    @property
    def links_seen(self) -> int:
        """How many telemetry has crossed lately."""
        return self._board.board.seen_lately

    @property
    def shed(self) -> dict[str, int]:
        return {
            "links": self._links.shed + (self.columns.shed if self._is_live else 0),
            "queue_pairs": self.columns.shed_flows,
            "trouble_rows": self.triage.shed,
            "routes": self._loss.evidence.shed,
            "pairs": self._paths.pairs.shed,
            "doubts": self._dead.book.shed,
            "drops": self._drops.tallies.shed,
            "exports": self._samples.shed + self._drop_reports.shed + self._reported.shed,
            "questions": self._errands.shed,
        }
