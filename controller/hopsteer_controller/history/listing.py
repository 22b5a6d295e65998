"""Checks an agent's census, and keeps only what concerns its own NICs. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from hopsteer_controller.access.intake import LARGEST_FIGURE, IsOwn, check_address, check_range, check_text
from hopsteer_controller.fleet import MAX_NIC_ADDRESSES
from hopsteer_controller.history._census import Entry, LinkNumbers, read_entries
from hopsteer_proto.census import (
    MAX_COUNTED_QUEUE_PAIRS,
    MAX_FOUND_GROUPS,
    MAX_SYMPTOMS,
    CountedNic,
    FoundQps,
)
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.mapping import from_message
from hopsteer_proto.v1 import controller_pb2 as pb

# As many as an agent lists.
_MAX_FOUND_QUEUE_PAIRS = 131_072
_WHAT = "a census"
_check_text, _check_address = partial(check_text, _WHAT), partial(check_address, _WHAT)


@dataclass(slots=True)
class Listing:
    """A `Census` whose links are numbered."""

    queue_pairs: Sequence[Entry]
    nics: Sequence[CountedNic]
    found: Sequence[FoundQps]
    omitted: int


def checked_census(message: pb.Census, speaks_for: IsOwn, numbers: LinkNumbers) -> tuple[Listing, int]:
    """The census of its own NICs, and how many other items it had. Raises MalformedReportError."""
    if len(message.queue_pairs) > MAX_COUNTED_QUEUE_PAIRS or len(message.nics) > MAX_NIC_ADDRESSES:
        raise MalformedReportError(
            f"a census may have {MAX_COUNTED_QUEUE_PAIRS} QPs and {MAX_NIC_ADDRESSES} NICs at most"
        )
    if len(message.found) > MAX_FOUND_GROUPS or any(len(nic.symptoms) > MAX_SYMPTOMS for nic in message.nics):
        raise MalformedReportError(
            f"a census may have {MAX_FOUND_GROUPS} groups of found QPs, and {MAX_SYMPTOMS} symptoms to a NIC"
        )
    nics = [from_message(CountedNic, nic) for nic in message.nics]
    found = [from_message(FoundQps, group) for group in message.found]
    _check(nics, found)
    message.DiscardUnknownFields()
    own = Listing(
        read_entries(message.SerializeToString(), numbers, _check_text, _check_address, speaks_for),
        [nic for nic in nics if speaks_for(nic.address)],
        [group for group in found if speaks_for(group.address)],
        message.omitted,
    )
    listed = len(message.queue_pairs) + len(nics) + len(found)
    return own, listed - len(own.queue_pairs) - len(own.nics) - len(own.found)


def _check(nics: Sequence[CountedNic], found: Sequence[FoundQps]) -> None:
    texts = {text for group in found for text in (group.job, group.pod, group.unsteerable)}
    for text in texts.union(*(symptom for nic in nics for symptom in nic.symptoms)):
        _check_text(text or "")
    for address in {*(nic.address for nic in nics), *(group.address for group in found)}:
        _check_address(address)
    check_range(_WHAT, "count", [sum(group.count for group in found)], _MAX_FOUND_QUEUE_PAIRS)
    check_range(_WHAT, "packets_per_s", [nic.packets_per_s for nic in nics], LARGEST_FIGURE)
