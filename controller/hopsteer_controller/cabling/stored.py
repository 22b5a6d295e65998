"""The survey in the store, so that a restart relabels no cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from hopsteer_controller.cabling.cables import Cable, End
from hopsteer_controller.cabling.picture import Picture
from hopsteer_controller.history import documents
from hopsteer_controller.store.interface import Change, Document

TABLE = "cabling"

# Each is written in one call, which holds the interpreter.
CABLES_PER_SHEET = 4096

_End = tuple[int | str, int | None]
# Its ends, its times, whether it is confirmed, each end's speed, and the agent of its NIC.
_Row = tuple[_End, _End, int, int, bool, int | None, int | None, str | None]


@dataclass(frozen=True)
class _Sheet:
    """It is a stored format."""

    cables: list[_Row]
    domain_names: list[str]


def changes_for(cables: Iterable[Cable], picture: Picture, earlier_keys: Iterable[str]) -> list[Change]:
    """They replace all that was stored."""
    sheets: dict[str, Document | None] = dict.fromkeys(earlier_keys)
    start, unwritten = 0, iter(cables)
    while rows := [_row(cable, picture) for cable in islice(unwritten, CABLES_PER_SHEET)]:
        sheets[f"{start:07d}"] = documents.packed(_Sheet(rows, [] if start else sorted(picture.domain_names)))
        start += len(rows)
    return [Change(TABLE, key, document) for key, document in sheets.items()]


def _row(cable: Cable, picture: Picture) -> _Row:
    (near, far), (near_bps, far_bps) = cable.ends, cable.speeds_bps
    agent = picture.owners.get(str(near.device))
    return near, far, cable.first_ns, cable.last_ns, cable.is_confirmed, near_bps, far_bps, agent


def read(stored: Iterable[tuple[str, Document]]) -> tuple[list[Cable], dict[str, str], set[str]]:
    """Gives the cables, their addresses' agents and the domains' names. Raises StoreError."""
    cables, owners, names = [], {}, set()
    for key, document in stored:
        sheet = documents.read(_Sheet, document, f"{TABLE}/{key}")
        names.update(sheet.domain_names)
        for near, far, first_ns, last_ns, is_confirmed, near_bps, far_bps, agent in sheet.cables:
            cables.append(
                Cable((End(*near), End(*far)), first_ns, last_ns, is_confirmed, [near_bps, far_bps])
            )
            if agent:
                owners[str(near[0])] = agent
    return cables, owners, names
