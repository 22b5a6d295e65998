"""Findings in plain words."""

from collections.abc import Collection, Sequence

from hopsteer_controller.diagnosis.cases import Case
from hopsteer_proto.nic_links import nic_end
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import count_of, format_bytes, format_duration, format_rate, format_share
from hopsteer_telemetry import Link, QpKey

_MAX_NAMED_LINKS = 6
_LAST_ID = 1 << 64
UNCONFIRMED = " Probes have not borne this out."
GUESSED = " Only this switch has told of the link, so what it leads to is a guess; a topology would say."
_DROPS = {"acl": "ACL drops", "route": "Routing drops", "corrupt": "Corrupt frames"}
_UNTOLD = " The paths seen so far cannot tell these links apart."


def link_order(link: Link) -> tuple[int, int, str]:
    """The links out of NICs come last."""
    return _LAST_ID if nic_end(link) else link.switch_id or 0, link.egress_port or 0, link.toward or ""


def _listed(names: Sequence[str], conjunction: str) -> str:
    if len(names) > _MAX_NAMED_LINKS:
        names = [*names[:_MAX_NAMED_LINKS], f"{len(names) - _MAX_NAMED_LINKS} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def congestion(
    cause: Cause,
    links: Sequence[str],
    queue_pairs: Collection[QpKey],
    *,
    to_host: bool,
    roomy_alternatives: int | None,
) -> str:
    place, sharers = _listed(links, "and"), count_of(len(queue_pairs), "QP")
    if cause is Cause.INCAST:
        senders = count_of(len({qp.src for qp in queue_pairs}), "sender")
        return f"Incast on {place}: {senders} fill this host's own link, so no other path would help."
    if cause is Cause.COLLISION:
        sharers = sharers if len(queue_pairs) > 1 else f"{sharers} and other traffic"
        room = (
            f" while {count_of(roomy_alternatives, 'parallel link')} had room" if roomy_alternatives else ""
        )
        unseen = (
            ""
            if roomy_alternatives is not None
            else " No parallel link carried telemetry; if there is none, this is overload."
        )
        return f"Collision on {place}: {sharers} hashed onto this link{room}.{unseen}"
    if to_host:
        return f"Overload on {place}: more is sent to this host than its own link can carry."
    if len(links) == 1 and len(queue_pairs) < 2:
        return f"Overload on {place}: it is too slow for one QP, or carries traffic that is not seen here."
    return f"Overload on {place}: {sharers} send more than fits on all the parallel links that were seen."


def queue_evidence(
    *, max_queue_bytes: int, max_delay_ns: int, lost: int, reported: int = 0, reasons: Sequence[str] = ()
) -> str:
    if reported:
        said = f" The switch reported dropping {count_of(reported, 'packet')} ({'; '.join(reasons)})."
        if not (max_queue_bytes or max_delay_ns):
            return said
        seen_lost = lost if lost > reported else 0
        return (
            queue_evidence(max_queue_bytes=max_queue_bytes, max_delay_ns=max_delay_ns, lost=seen_lost) + said
        )
    if not (max_queue_bytes or lost or max_delay_ns):
        return " The link is full, and congestion control keeps its queue empty."
    if max_queue_bytes:
        delay = f" ({format_duration(max_delay_ns)})" if max_delay_ns else ""
        peak = f"The queue reached {format_bytes(max_queue_bytes)}{delay}"
    else:
        peak = f"Packets waited up to {format_duration(max_delay_ns)}"
    return (
        f" {peak} and {count_of(lost, 'packet')} {'was' if lost == 1 else 'were'} lost."
        if lost
        else f" {peak}."
    )


def silent_loss(
    suspects: Sequence[str], *, lost: int, sent: int | None, ratio: float, queues_unseen: bool
) -> str:
    """`sent` is `None` where NAKs counted the loss. One may stand for many packets, so figures are low."""
    amount = (
        f"at least {lost:,} packets ({format_share(ratio)})"
        if sent is None
        else f"{lost:,} of {sent:,} packets ({format_share(lost / sent)})"
    )
    text = f"Silent loss on {_listed(suspects, 'or')}: {amount}"
    if queues_unseen:
        text += (
            " vanished. The telemetry gives neither queue depth nor delay, so congestion is not ruled out."
        )
    else:
        text += " vanished with no queue to explain it."
    return text + _UNTOLD * (len(suspects) > 1)


def reported_drops(case: Case, places: Sequence[str], *, switch: str) -> str:
    what = _DROPS.get(case.drop_kind or "", "Switch drops")
    said = f"{switch} reported dropping {count_of(case.lost, 'packet')} ({'; '.join(case.drop_reasons)})"
    is_by_design = case.drop_kind in ("acl", "route")
    return f"{what} on {_listed(places, 'and')}: {said}." + " The link is not at fault." * is_by_design


def black_hole(suspects: Sequence[str]) -> str:
    text = (
        f"Silent loss on {_listed(suspects, 'or')}: every packet vanishes, though the other direction works."
    )
    return text + _UNTOLD * (len(suspects) > 1)


def link_down(suspects: Sequence[str]) -> str:
    text = f"Link down on {_listed(suspects, 'or')}: nothing crosses the cable either way."
    return text + _UNTOLD * (len(suspects) > 1)


def switch_down(switch: str, *, cables: int) -> str:
    return f"Link down on every cable of {switch} that was in use ({cables:,}): nothing crosses the switch."


def switch_partly_down(switch: str, cables: Sequence[str]) -> str:
    return f"Link down on {_listed(cables, 'and')}: the rest of {switch} is back."


def slow_link(link: str, proof: str | None, *, bps: float, built_bps: float) -> str:
    """With no `proof`, the speed is only what was seen to cross it."""
    if proof:
        return f"Slow link on {link}: {proof} {format_rate(bps)}, and should at {format_rate(built_bps)}."
    return (
        f"Slow link on {link}: it has a standing queue at {format_rate(bps)}, and should run at"
        f" {format_rate(built_bps)}. Traffic that carries no telemetry would look the same."
    )


def pfc_storm(
    links: Sequence[str], *, is_located: bool, pausing_share: float | None, paused_senders: int
) -> str:
    """`pausing_share` is `None` where the NIC has reported nothing itself."""
    proof = (
        "senders to it are paused, and nothing crosses its link"
        if pausing_share is None
        else f"it pauses its switch {pausing_share:.0%} of the time"
    )
    victims = f" It has stopped {count_of(paused_senders, 'sender')}."
    place = _listed(links, "and" if is_located else "or")
    text = f"PFC storm on {place}: the NIC at its end is the source; {proof}."
    return text + victims * bool(paused_senders) + _UNTOLD * (not is_located)


def health_reason(case: Case) -> str:
    """A fault in a few words, for each of its suspects."""
    if case.drop_kind:
        return f"the switch reports drops ({'; '.join(case.drop_reasons[:1])})"
    what = {
        Cause.SILENT_LOSS: "black hole"
        if case.is_dead
        else f"silent loss of {format_share(case.loss_ratio)}",
        Cause.SLOW_LINK: f"slow link, at {format_rate(case.speed_bps)}",
        Cause.LINK_DOWN: "link down",
        Cause.PFC_STORM: "PFC storm from the NIC at its end",
    }[case.cause]
    return what if case.is_located else f"one of {len(case.suspects)} suspects: {what}"


def queue_reason(case: Case) -> str:
    return (
        f"queue from a fault: {health_reason(case)}"
        if case.cause.is_fault
        else f"queue from {case.cause.value}"
    )
