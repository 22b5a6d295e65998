"""Findings in plain words."""

from collections.abc import Sequence

from hopsteer_proto.records import Cause
from hopsteer_runtime.units import count_of, format_bytes, format_duration, format_share
from hopsteer_telemetry import Link, QpKey

_MAX_NAMED_LINKS = 6


def link_order(link: Link) -> tuple[int, int, str]:
    return link.switch_id or 0, link.egress_port or 0, link.toward or ""


def _listed(names: Sequence[str], conjunction: str) -> str:
    if len(names) > _MAX_NAMED_LINKS:
        names = [*names[:_MAX_NAMED_LINKS], f"{len(names) - _MAX_NAMED_LINKS} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def congestion(
    cause: Cause,
    links: Sequence[str],
    queue_pairs: Sequence[QpKey],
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
    return f"Overload on {place}: {sharers} send more than fits, and no parallel link was seen with room."


def queue_evidence(*, max_queue_bytes: int, max_delay_ns: int, lost: int) -> str:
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


def silent_loss(suspects: Sequence[str], *, lost: int, sent: int | None, queues_unseen: bool) -> str:
    """`sent` is `None` where NAKs counted the loss: one may stand for many packets, so they give no rate."""
    amount = (
        f"at least {lost:,} packets"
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
    if len(suspects) > 1:
        text += " The paths seen so far cannot tell these links apart."
    return text
