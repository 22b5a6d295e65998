"""The verdict on a job, host, switch or link, and what to do next."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hopsteer_controller.explain import coverage, steering, symptoms
from hopsteer_controller.explain.selection import About, brief, gravity
from hopsteer_controller.explain.window import Window
from hopsteer_controller.history.chronicle import Life
from hopsteer_controller.history.samples import Sample, largest
from hopsteer_proto.incident_text import cause_of, dead_switch_of, place_of, places_of
from hopsteer_proto.insight import Allocation, Concern, Ending, Explanation, Incident, Steering, Verdict
from hopsteer_proto.isolations import AuditRecord, Isolation
from hopsteer_proto.records import Cause, Health, LinkChange, LinkStatus, Move
from hopsteer_runtime.units import SECOND_NS, count_of, format_duration

_MAX_LISTED = 10
_MAX_JOBS = 64
# Fewer than this, with no link to blame, slow nothing.
_LEAST_LOSS = 10
# By then the last moves have been judged, and the last losses placed.
_SETTLING_NS = 5 * SECOND_NS
_BEYOND = "beyond the fabric: a slow GPU, the data loader, storage, or PCIe."

_CURES = {
    Cause.SILENT_LOSS: "Check the optics, the cable and the error counters at both ends of {place}.",
    Cause.SLOW_LINK: "Check the negotiated speed, the lanes and any shaper on {place}.",
    Cause.LINK_DOWN: "Check the cable, the optics and the ports at both ends of {place}.",
    Cause.PFC_STORM: "Reset or drain the NIC at the end of {place}. The other paused links are its victims.",
    Cause.INCAST: "No path avoids an incast: spread the receivers, or stagger the senders.",
    Cause.OVERLOAD: "No path has room: place the job on fewer leaves, or add capacity.",
}
# For drops that a switch reported. A corrupt frame is a link's doing, and has the cure of silent loss.
_DROP_CURES: dict[str | None, str] = {
    "acl": "Check the ACLs on the switch at {place}. The link is not at fault.",
    "route": "Check the routes and neighbours of the switch at {place}. The link is not at fault.",
    "other": "Look the reason up in the manual of the switch at {place}.",
}


@dataclass(frozen=True, kw_only=True)
class Facts:
    """`incidents` and `moves` may be of any time. Records from before `whole_since_ns` may be gone.

    `sight` is given for a link or switch, which has no samples. `trouble` says why history could not be read.
    """

    about: About
    window: Window
    now_ns: int
    incidents: Sequence[Incident] = ()
    samples: Sequence[Sample] = ()
    moves: Sequence[Move] = ()
    life: Life | None = None
    is_running: bool = False
    sight: coverage.Sight | None = None
    jobs: Sequence[str] = ()
    links: Sequence[LinkStatus] = ()
    link_changes: Sequence[LinkChange] = ()
    isolations: Sequence[Isolation] = ()
    isolation_log: Sequence[AuditRecord] = ()
    whole_since_ns: int = 0
    trouble: str | None = None
    allocation: Allocation | None = None


def explain(facts: Facts) -> Explanation:
    about, window, life = facts.about, facts.window, facts.life
    spans = [(i, span) for i in facts.incidents if (span := about.span_of(i, facts.now_ns))]
    # A job's first collisions can be over before a census tells of it.
    reach = window._replace(
        since_ns=window.since_ns - _SETTLING_NS * bool(life and life.first_ns == window.since_ns)
    )
    ranked = sorted(
        ((span.until_ns >= facts.now_ns == window.until_ns, i) for i, span in spans if reach.meets(*span)),
        key=lambda pair: _urgency(about, *pair),
        reverse=True,
    )
    is_lost = bool(life and not (facts.is_running or life.has_ended))
    is_to_the_end = window.until_ns >= (life.last_ns if life and is_lost else facts.now_ns)
    sight = facts.sight or coverage.of_traffic(about, facts.samples, window, is_to_the_end=is_to_the_end)
    worst = ranked[0][1] if ranked else None
    moves = [move for move in facts.moves if reach.meets(move.time_ns, move.time_ns)]
    moved = steering.summarise(moves, facts.samples, worst)
    verdict, summary = _blame(facts, ranked) if ranked else _acquit(facts, sight, moved)
    steps = list(_remedies(facts, worst, moved) if worst else _further(facts, verdict, sight))
    ends_ns = [span.until_ns for _, span in spans if reach.meets(*span)]
    if worst and (calm_ns := _calm_ns(facts, max(ends_ns))):
        summary += f" No network evidence in the {format_duration(calm_ns)} since."
        steps = steps if worst.finding.cause.is_fault else [f"If it is still slow, look {_BEYOND}"]
    jobs = {*facts.jobs, *(job for sample in facts.samples for job in sample.jobs)}
    return Explanation(
        kind=about.kind,
        subject=about.name,
        verdict=verdict,
        summary=summary,
        since_ns=window.since_ns,
        until_ns=window.until_ns,
        state=("running" if facts.is_running else "lost" if is_lost else "ended") if life else None,
        first_seen_ns=life.first_ns if life else None,
        last_seen_ns=life.last_ns if life else None,
        incidents=tuple(brief(incident, about.name) for _, incident in ranked[:_MAX_LISTED]),
        incident_count=len(ranked),
        earlier_incidents=sum(span.until_ns < reach.since_ns for _, span in spans),
        jobs=tuple(sorted(jobs)[:_MAX_JOBS]),
        coverage=sight.coverage,
        rates=coverage.rates(facts.samples, window),
        steering=moved,
        links=tuple(facts.links[:_MAX_LISTED]),
        link_changes=tuple(facts.link_changes[:_MAX_LISTED]),
        isolations=tuple(facts.isolations[:_MAX_LISTED]),
        isolation_log=tuple(facts.isolation_log[:_MAX_LISTED]),
        next_steps=(*steps, *_about_labels(facts)),
        allocation=facts.allocation,
        symptoms=_symptoms(facts),
    )


def _symptoms(facts: Facts) -> tuple[Concern, ...]:
    return symptoms.in_words(largest(group for sample in facts.samples for group in sample.symptoms))


def _urgency(about: About, is_going_on: bool, incident: Incident) -> tuple[object, ...]:
    """An open fault needs a person, and is often behind the congestion that goes on after traffic left it."""
    is_open_fault = incident.finding.cause.is_fault and not incident.ending
    return is_open_fault and not about.is_bystander(incident), is_going_on, gravity(incident)


def _calm_ns(facts: Facts, ended_ns: int) -> int:
    """For how long a job or host has been well seen and untroubled since its last incident, up to now."""
    calm = Window(ended_ns + _SETTLING_NS, facts.window.until_ns)
    if facts.sight or facts.trouble or calm.until_ns < facts.now_ns or calm.since_ns >= calm.until_ns:
        return 0
    samples = [sample for sample in facts.samples if sample.last_ns > calm.since_ns]
    is_troubled = any(sample.lost >= _LEAST_LOSS or sample.symptoms for sample in samples) or any(
        move.time_ns > calm.since_ns and move.evidence and move.evidence.signal != "plan"
        for move in facts.moves
    )
    if (
        is_troubled
        or _congested(facts)
        or coverage.of_traffic(facts.about, samples, calm, is_to_the_end=True).doubt
    ):
        return 0
    return round(calm.until_ns - ended_ns, -9)


def _congested(facts: Facts) -> LinkStatus | None:
    return next((status for status in facts.links if status.health is Health.CONGESTED), None)


def _blame(facts: Facts, ranked: Sequence[tuple[bool, Incident]]) -> tuple[Verdict, str]:
    about, (is_going_on, worst) = facts.about, ranked[0]
    finding, hit = worst.finding, about.hit_of(worst)
    verdict, label = (
        (Verdict.FAULT, "Network fault") if finding.cause.is_fault else (Verdict.CONGESTION, "Congestion")
    )
    text = f"{label}: {cause_of(finding)} on {place_of(worst)}"
    if finding.drop_reasons:
        text += f" ({finding.drop_reasons[0]})"
    if hit and not (hit.queue_pairs or finding.cut_off_nic):
        text += f" {'is' if is_going_on else 'was'} on the path of {about}"
    elif about.kind in ("job", "host"):
        text += (
            f" {'is hitting' if is_going_on else 'hit'} {'a node of ' * bool(about.nodes and not hit)}{about}"
        )
    elif about.is_bystander(worst):
        verdict = Verdict.CONGESTION
        text = f"Congestion: {about} {'has' if is_going_on else 'had'} queues because of a fault elsewhere"
        text += f", {cause_of(finding)} on {place_of(worst)}"
    if worst.ending:
        text += ". It has been cleared" if worst.ending is Ending.CLEARED else ". It is over"
    elif hit and not hit.is_still_on:
        text += ". It is still open" + ", but the job is no longer on it" * facts.is_running
    if not is_going_on and (present := next((incident for is_on, incident in ranked if is_on), None)):
        text += f". Still going on: {cause_of(present.finding)} on {place_of(present)}"
    return verdict, f"{text}."


def _acquit(facts: Facts, sight: coverage.Sight, moved: Steering) -> tuple[Verdict, str]:
    """With no incident, the network is cleared only if nothing else speaks against it, and all was seen."""
    about, window, life = facts.about, facts.window, facts.life
    if (lost := max((sample.lost for sample in facts.samples), default=0)) >= _LEAST_LOSS:
        text = f"{about} lost at least {count_of(lost, 'packet')}, but no link has been blamed"
        return Verdict.UNLOCATED_LOSS, f"Loss, not located: {text}."
    # An agent acts within milliseconds, and can be done before the controller has an incident.
    if moved.example and (evidence := moved.example.evidence) and evidence.signal != "plan":
        if evidence.signal == "loss":
            return (
                Verdict.UNLOCATED_LOSS,
                f"Loss, not located: agents met loss on {about}, but no link was blamed.",
            )
        return Verdict.CONGESTION, f"Congestion: agents met some on {about}, too brief to make an incident."
    if status := _congested(facts):
        return Verdict.CONGESTION, f"Congestion: {status.name or status.link} has a queue ({status.reason})."
    if found := _symptoms(facts):
        return symptoms.verdict_of(found[0], about)
    doubt = facts.trouble or (f"no QP is known to be of {about}" if about.nodes else sight.doubt)
    if life and not facts.samples and not window.meets(life.first_ns, life.last_ns):
        doubt = facts.trouble or f"{about} was not known to be running in this time"
    if window.since_ns < facts.whole_since_ns and not (doubt and facts.samples):
        doubt = "history no longer holds all the incidents of that time"
    if doubt:
        return Verdict.COULD_NOT_SEE, f"Could not see: {doubt}. This does not clear the network."
    return (
        Verdict.NO_NETWORK_EVIDENCE,
        f"No network evidence: {about} met no standing queue, loss or faulty link.",
    )


def _remedies(facts: Facts, worst: Incident, moved: Steering) -> Iterator[str]:
    finding = worst.finding
    if finding.cause is Cause.COLLISION:
        yield from _against_collision(facts.about, worst, moved)
    elif worst.ending is Ending.CLEARED:
        yield f"Nothing, unless it comes back: `hopsteer incidents --link {shlex.quote(worst.suspects[0])}`."
    elif switch := dead_switch_of(worst):
        yield f"Check {switch} itself: its power, its line cards and its log."
    elif cure := _DROP_CURES.get(finding.drop_kind):
        yield cure.format(place=place_of(worst))
        return
    elif cure := _CURES.get(finding.cause):
        yield cure.format(place=place_of(worst) if len(places_of(worst)) < 3 else "each suspect")
    if worst.ending or not finding.cause.is_fault:
        return
    isolated = {isolation.subject for isolation in facts.isolations}
    if finding.cut_off_nic and worst.hosts:
        if worst.hosts[0] not in isolated:
            yield f"Drain the host: `hopsteer isolate {shlex.quote(worst.hosts[0])} --dry-run`."
    elif len(places_of(worst)) == 1 and isolated.isdisjoint(worst.suspects):
        yield f"Keep traffic off it: `hopsteer isolate {shlex.quote(place_of(worst))} --dry-run`."


def _against_collision(about: About, worst: Incident, moved: Steering) -> Iterator[str]:
    stuck = [concern for concern in moved.unmoved if concern.kind == "unsteerable"]
    if stuck:
        yield stuck[0].advice or "Give the job's QPs different source ports, since they cannot be moved."
    if any("frozen" in concern.text for concern in moved.unmoved):
        yield "Steering is frozen: `hopsteer rules` says by what."
    elif moved.shadowed:
        scope = f" --job {shlex.quote(about.name)}" if about.kind == "job" else ""
        yield f"Agents only log moves in shadow mode. Put them in canary mode, then `hopsteer canary{scope}`."
    elif worst.ending and not stuck:
        yield "Nothing: the collision is over."
    elif not stuck:
        yield "Moving a QP cures a collision. `hopsteer moves --all` shows what the agents decided."


def _about_labels(facts: Facts) -> Iterator[str]:
    """Why a scheduler's job may have no QPs of its own."""
    if not (facts.about.nodes and facts.allocation):
        return
    for label in facts.jobs[:2]:
        yield f"QPs on its nodes go by another name: `hopsteer why --job {shlex.quote(label)}`."
    if facts.allocation.shared_with:
        yield "It shared nodes, so its QPs are known only if they are registered with its ID as their label."
    elif not facts.jobs:
        node = shlex.quote(facts.allocation.nodes[0])
        yield f"See whether its nodes send, and are seen: `hopsteer why --host {node}`."


def _further(facts: Facts, verdict: Verdict, sight: coverage.Sight) -> Iterator[str]:
    if found := _symptoms(facts):
        yield found[0].advice
        yield from (spot.advice for spot in sight.coverage.blind_spots if spot.kind == "no_telemetry")
    elif verdict is Verdict.UNLOCATED_LOSS:
        yield "Let the agents probe, so that the loss can be placed, and ask again."
    elif verdict is Verdict.NO_NETWORK_EVIDENCE and facts.about.kind in ("job", "host"):
        yield f"Look {_BEYOND}"
    elif facts.life and not facts.window.meets(facts.life.first_ns, facts.life.last_ns):
        yield "Leave out the time, to see the job's latest run."
    elif verdict is Verdict.COULD_NOT_SEE:
        yield from [spot.advice for spot in sight.coverage.blind_spots if spot.kind != "no_counters"][:2]
