"""Paints a large fabric in a process of its own, which ends with the job and so gives its memory back.

A thread would compete for the interpreter for seconds on end.
"""

import asyncio
import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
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
    picture = _paint(job, cables := inventory.cables())
    return _differences(picture, job.last), stored.changes_for(cables, picture, keys)


def restore(job: Commission, sheets: list[tuple[str, Document]]) -> tuple[Repainted, Inventory]:
    cables, owners, domain_names = stored.read(sheets)
    picture = _paint(job._replace(last=replace(job.last, owners=owners, domain_names=domain_names)), cables)
    differences, survey = _differences(picture, job.last), Survey(owners.get)
    del picture
    survey.restore(survey.inventory()._replace(loose=cables))
    survey.file(cables)
    return differences, survey.inventory()


def as_file(job: Commission, inventory: Inventory) -> str | None:
    return _paint(job, inventory.cables()).as_file()


def _paint(job: Commission, cables: Sequence[Cable]) -> Picture:
    return Painter(LinkNames(job.fabric) if job.fabric else None).paint(cables, job.roster, job.last)


def _differences(picture: Picture, last: Picture) -> Repainted:
    picture = replace(picture, wires=(), clashes=list(map(_brief, picture.clashes)))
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
        # In a session of its own, it is spared the terminal's Ctrl-C.
        process = subprocess.Popen(
            _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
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
