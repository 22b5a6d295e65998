"""Passes each message of an agent to the part that wants it. A bad one is counted, and the stream goes on."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from hopsteer_controller.access import intake
from hopsteer_controller.diagnosis.diagnoser import UNKNOWN_AFTER_NS
from hopsteer_controller.fleet import Member
from hopsteer_controller.server.parts import Part
from hopsteer_controller.server.state import State
from hopsteer_proto.columns import MalformedReportError, to_columns
from hopsteer_proto.plan_messages import orders_from_message
from hopsteer_proto.plans import MAX_MOVES_PER_MESSAGE
from hopsteer_proto.transport import REPORTS_PER_RECEIPT, SLOWED_REPORTS_PER_RECEIPT
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import QpKey

log = logging.getLogger(__name__)

# As many as an agent asks for at once.
_MAX_ASKED_ADDRESSES = 4096


class AgentMessages:
    def __init__(self, state: State) -> None:
        self._state = state

    def take(self, member: Member, part: Part) -> pb.ControllerMessage | None:
        """Returns the reply, if one is due. Raises OffersLostError."""
        member.heard_ns, message = self._state.clock_ns(), part.message
        kind = message.WhichOneof("kind")
        if kind == "peer_query":
            asked = message.peer_query.nic_addresses[:_MAX_ASKED_ADDRESSES]
            endpoints = self._state.fleet.feedback_endpoints(asked)
            return pb.ControllerMessage(peer_answer=pb.PeerAnswer(feedback_endpoints=endpoints))
        try:
            self._pass_on(member, kind, part)
        except MalformedReportError as error:
            _count(member, "malformed", 1, f"sent a malformed {kind}, and more will only be counted: {error}")
        every = SLOWED_REPORTS_PER_RECEIPT if self._state.pace.is_slowed else REPORTS_PER_RECEIPT
        if kind != "report" or message.report.sequence % every:
            return None
        return pb.ControllerMessage(receipt=pb.Receipt(sequence=message.report.sequence))

    def _pass_on(self, member: Member, kind: str | None, part: Part) -> None:
        state, message = self._state, part.message
        if member.kind == "collector" and kind != "report":
            _count_foreign(member, 1)
            return
        rule = state.access.collects_for if member.kind == "collector" else state.access.claims.speaks_for
        speaks_for = partial(rule, member)
        sent_ns = member.transit.sent_ns(message.written_ms, member.heard_ns)
        match kind:
            case "report":
                if member.is_new_report(message.report.sequence):
                    self._ingest(member, part, speaks_for, sent_ns)
            case "census":
                foreign = state.history.take_census(member.name, message.census, speaks_for, member.heard_ns)
                _count_foreign(member, foreign)
            case "offer":
                if not intake.is_own_offer(message.offer, speaks_for):
                    _count_foreign(member, 1)
                elif state.planning:
                    state.planning.take_offer(member.name, message.offer, member.heard_ns)
            case "obeyed":
                state.rulebook.note_obeyed(member.name, orders_from_message(message.obeyed))
            case "move_news":
                self._note_moves(member, message.move_news, speaks_for)
            case "news":
                host_news, foreign = intake.checked_news(message.news, speaks_for)
                _count_foreign(member, foreign)
                is_blurred = partial(state.collectors.is_seen_in_exports, now_ns=member.heard_ns)
                silences = tuple(silence for silence in host_news.silences if not is_blurred(silence.dst))
                state.diagnoser.take_news(replace(host_news, silences=silences), sent_ns)

    def _note_moves(self, member: Member, news: pb.MoveNews, speaks_for: intake.IsOwn) -> None:
        problem = None
        for message in news.moves[:MAX_MOVES_PER_MESSAGE]:
            try:
                move = intake.checked_move(message)
            except MalformedReportError as error:
                problem = error
                continue
            if not speaks_for(move.qp.src):
                _count_foreign(member, 1)
                continue
            time_ns = max(0, member.heard_ns - move.time_ns)
            move = replace(move, host=member.name, time_ns=time_ns, link_names=())
            if self._state.moves.add(move, boot_id=member.boot_id):
                self._state.gauges.gains.note(move)
        if problem:
            raise problem

    def _ingest(self, member: Member, part: Part, speaks_for: intake.IsOwn, sent_ns: int) -> None:
        state, report, columns = self._state, part.message.report, part.columns
        # Anything older would pass off the past as a link's present health.
        if report.age_ms * MS_NS > UNKNOWN_AFTER_NS:
            member.reports["stale"] += 1
            return
        sealed_ns = sent_ns - report.age_ms * MS_NS
        owns = speaks_for if member.kind == "collector" else partial(state.access.claims.owns, member)
        exports = None
        if report.HasField("collector"):
            exports = intake.checked_exports(report, sealed_ns=sealed_ns)
        picks = state.diagnoser.triage.take(columns, end_ns=sealed_ns, speaks_for=speaks_for, owns=owns)
        state.diagnoser.observe_picks(picks)
        if exports:
            state.collectors.note_receivers(member, intake.sampled_receivers(columns, speaks_for))
            self._ingest_exports(member, exports, lambda qp: speaks_for(qp.dst) or owns(qp.src))
        if picks.untimed:
            warning = "sent rows that span minutes or more; has its clock been set?"
            _count(member, "untimed_rows", picks.untimed, warning)
        _count_foreign(member, picks.foreign)
        if state.planning and state.planning.is_listening and picks.summaries:
            is_whole = len(picks.summaries) == picks.rows and not picks.untimed
            state.planning.observe(
                columns if is_whole else to_columns(picks.summaries, sealed_ns=sealed_ns).SerializeToString()
            )
        member.reports["ingested"] += 1

    def _ingest_exports(
        self, member: Member, exports: intake.Exports, is_own: Callable[[QpKey], bool]
    ) -> None:
        state, (health, samples, drops) = self._state, exports
        speaks_for_all = member.kind == "collector" and state.access.collects_for(member, None)
        own_samples = [sample for sample in samples if is_own(sample.summary.qp)]
        own_drops = [drop for drop in drops if (is_own(drop.qp) if drop.qp else speaks_for_all)]
        _count_foreign(member, len(samples) + len(drops) - len(own_samples) - len(own_drops))
        member.collector_health = health
        state.diagnoser.observe_samples(own_samples)
        state.diagnoser.observe_drops(own_drops)


def _count_foreign(member: Member, count: int) -> None:
    _count(member, "foreign_rows", count, "reported on NICs that are not its own; such rows are dropped")


def _count(member: Member, outcome: str, count: int, warning: str) -> None:
    if count:
        if not member.reports[outcome]:
            log.warning("%s %s %s", member.kind, member.name, warning)
        member.reports[outcome] += count
