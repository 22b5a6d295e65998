"""Paints a large fabric in a process of its own, which ends with the job and so gives its memory back.

A thread would compete for the interpreter for seconds on end.
"""

import asyncio
import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from hopsteer_controller.cabling import stored
from hopsteer_controller.cabling.cables import Cable
from hopsteer_controller.cabling.contradictions import Clash
from hopsteer_controller.cabling.ledger import Inventory
from hopsteer_controller.cabling.picture import Painter, Picture, Roster
from hopsteer_controller.cabling.survey import Survey
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.store.interface import Change, Document, StoreError
from hopsteer_topology import Fabric
from hopsteer_topology.domains import Domains

_Result = TypeVar("_Result")

# -P keeps the working folder out of the module path.
_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import main; main()")
# Where cores are short, reports, queries and plans come first.
_NICENESS = 10
_SAME_SPEED = 0.001


class WorkshopError(Exception):
    """The process could not be started, or ended without an answer."""


class Commission(NamedTuple):
    """`fabric` is the topology file's."""

    fabric: Fabric | None
    roster: Roster
    last: Picture


# The fields of the picture that are no longer the last one's.
Repainted = dict[str, Any]


def repaint(job: Commission, inventory: Inventory, keys: Sequence[str]) -> tuple[Repainted, list[Change]]:
    """With the changes that store it in place of those keys."""
    picture = _paint(job, inventory)
    return _differences(picture, job.last), stored.changes_for(inventory.cables(), picture, keys)


def restore(job: Commission, sheets: list[tuple[str, Document]]) -> tuple[Repainted, Inventory]:
    owners: dict[str, str] = {}
    survey, domain_names = Survey(owners.get), set[str]()
    for sheet in sheets:
        cables, some_owners, some_names = stored.read([sheet])
        owners |= some_owners
        domain_names |= some_names
        survey.restore_filed(cables)
    last, inventory = replace(job.last, owners=owners, domain_names=domain_names), survey.inventory()
    # Painting would spoil the loose cables, which go back to the controller.
    picture = _paint(job._replace(last=last), inventory._replace(loose=list(map(replace, inventory.loose))))
    return _differences(picture, job.last), inventory


def as_file(job: Commission, inventory: Inventory) -> str | None:
    names = LinkNames(job.fabric) if job.fabric else None
    return Painter(names).paint(_lean(inventory.cables()), job.roster, job.last).as_file()


def _paint(job: Commission, inventory: Inventory) -> Picture:
    names, cables = LinkNames(job.fabric) if job.fabric else None, inventory.cables()
    if names and names.has_ids:
        cables = _less_routine(cables, names.fabric)
    # Only a contradiction of the file is dated, and these times take 12 MB.
    kept = _lean(cables if names else map(_undated, cables))
    picture = Painter(names).paint(kept, job.roster, job.last)
    return replace(picture, wires=(), wire_count=picture.wire_count + inventory.cable_count - len(kept))


def _less_routine(cables: Iterable[Cable], fabric: Fabric) -> Iterator[Cable]:
    """Leaves out the trunks that are just as the file has them, but for one to each switch from each tier."""
    kept: set[tuple[int, int]] = set()
    for cable in cables:
        near, far = (
            None if end.is_nic or end.port is None else fabric.link_at(int(end.device), end.port)
            for end in cable.ends
        )
        if near is None or far != near ^ 1 or cable.contested_ns is not None:
            yield cable
            continue
        nodes = fabric.link_sources[[near, near ^ 1]].tolist()
        sides = {(nodes[side], int(fabric.tiers[nodes[1 - side]])) for side in (0, 1)}
        built_bps = float(fabric.link_gbps[near]) * 1e9
        # A speed that the file lacks is NaN, and differs from none.
        if not kept >= sides or any(
            abs(bps / built_bps - 1) > _SAME_SPEED for bps in cable.speeds_bps if bps
        ):
            kept |= sides
            yield cable


def _undated(cable: Cable) -> Cable:
    return Cable(cable.ends, 0, 0, cable.is_confirmed, cable.speeds_bps, contested_ns=cable.contested_ns)


def _lean(cables: Iterable[Cable]) -> list[Cable]:
    """Painting changes no cable, so they can share their lists."""
    lists: dict[object, Any] = {}
    lean = []
    for cable in cables:
        cable.speeds_bps = lists.setdefault(tuple(cable.speeds_bps), cable.speeds_bps)
        cable.spellings = lists.setdefault((), [])
        lean.append(cable)
    return lean


def _differences(picture: Picture, last: Picture) -> Repainted:
    picture = replace(picture, clashes=list(map(_brief, picture.clashes)))
    values = ((field.name, getattr(picture, field.name)) for field in fields(Picture))
    return {name: value for name, value in values if value is not getattr(last, name)}


def _brief(clash: Clash) -> Clash:
    """With only the wires that date it."""
    first = min(clash.wires, key=lambda wire: min(cable.first_ns for cable in wire.cables))
    last = max(clash.wires, key=lambda wire: max(cable.last_ns for cable in wire.cables))
    return clash._replace(wires=[first] if first is last else [first, last])


async def run(work: Callable[..., _Result], *arguments: object) -> _Result:
    """Raises WorkshopError, and the work's StoreError."""
    try:
        # A group of its own spares it Ctrl-C. A session would also let Linux ignore its niceness.
        process = subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
    except OSError as error:
        raise WorkshopError(f"cannot start a process: {error.strerror}") from None
    try:
        result: _Result | StoreError = await asyncio.to_thread(_exchange, process, partial(work, *arguments))
    finally:
        process.kill()
    if isinstance(result, StoreError):
        raise result
    return result


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: object) -> Any:
        """The event loop may fill these objects' caches meanwhile, and the process can do without them."""
        if isinstance(item, Fabric):
            return (
                object.__new__,
                (Fabric,),
                {field.name: getattr(item, field.name) for field in fields(item)},
            )
        return (object.__new__, (Domains,), dict(vars(item))) if isinstance(item, Domains) else NotImplemented


def _exchange(process: "subprocess.Popen[bytes]", job: Callable[[], object]) -> Any:
    """Pickle is safe here: only the controller and its own child hold the pipes.

    It lets go of the interpreter at every 64 kB that it moves through them.
    """
    assert process.stdin
    assert process.stdout
    with suppress(OSError, EOFError, pickle.UnpicklingError), process:
        _Pickler(process.stdin).dump(job)
        process.stdin.flush()
        return pickle.load(process.stdout)
    raise WorkshopError(f"its process ended with status {process.wait()}")


def main() -> None:
    os.nice(_NICENESS)
    gc.disable()  # it makes millions of objects, and no cycles to speak of
    with suppress(EOFError, BrokenPipeError):  # the controller has ended
        job = pickle.load(sys.stdin.buffer)
        try:
            result = job()
        except StoreError as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    os._exit(0)  # freeing them one by one would take a second
