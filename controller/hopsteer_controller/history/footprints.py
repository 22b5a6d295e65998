"""The hosts and links that each job used in a chapter.

A large footprint is stored in parts, the first with the hosts. Parts go to the writer one a period, since
encoding many at once would take the interpreter from the reports.
"""

from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass
from functools import partial

from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.history import documents
from hopsteer_controller.history._census import LinkNumbers
from hopsteer_controller.history.link_sets import Numbers
from hopsteer_controller.history.shares import Job
from hopsteer_controller.history.shelf import Archive
from hopsteer_controller.history.writer import Write
from hopsteer_controller.slices import Steps, run_in_turns
from hopsteer_controller.store.interface import Document, time_key
from hopsteer_runtime.budget import TokenBucket
from hopsteer_telemetry import Link

FOOTPRINTS = "footprints"
LINKS_PER_PART = 4096

# A fleet of 400,000 links can have every one recorded in each chapter.
_LINKS_PER_S = 1000
_PART_MARK = "+"


@dataclass(frozen=True)
class Footprint:
    """It is a stored format."""

    job: str
    hosts: tuple[str, ...]
    links: tuple[Link, ...]


class Footprints:
    def __init__(self, archive: Archive, numbers: LinkNumbers) -> None:
        self._archive, self._numbers = archive, numbers
        self._budget = TokenBucket(per_s=_LINKS_PER_S, burst=1000 * _LINKS_PER_S)
        self._held_back: dict[str, tuple[str, list[str], Numbers]] = {}
        self._room = LINKS_PER_PART

    def put(self, name: str, job: Job, hosts: Collection[str], chapter_ns: int, now_ns: int) -> bool:
        """Returns whether the budget allowed it."""
        used = job.used.numbers
        if len(used) + len(hosts) > self._budget.available(now_ns):
            return False
        self._budget.spend(len(used) + len(hosts))
        key = time_key(chapter_ns, f"{name}/{job.first_ns}")
        self._held_back[key] = name, list(hosts), used[:LINKS_PER_PART]
        for start in range(LINKS_PER_PART, len(used), LINKS_PER_PART):
            self._held_back[f"{key}{_PART_MARK}{start}"] = name, [], used[start : start + LINKS_PER_PART]
        self._use_room()
        return True

    def release(self) -> None:
        """Call it once a period."""
        self._room = min(LINKS_PER_PART, self._room + LINKS_PER_PART)
        self._use_room()

    def release_all(self) -> None:
        while self._held_back:
            self._release_one()

    async def hosts_of(self, job: str, chapters_ns: Iterable[int]) -> set[str]:
        rows = await self._scan(f"/{job}/", chapters_ns)
        firsts = (self._read(key, row) for key, row in rows if _PART_MARK not in key.rpartition("/")[2])
        return {
            host for footprint in firsts if footprint and footprint.job == job for host in footprint.hosts
        }

    async def crossings(self, links: Set[Link], chapters_ns: Iterable[int]) -> dict[str, set[Link]]:
        rows = await self._scan("/", chapters_ns)
        crossed: dict[str, set[Link]] = {}

        def search() -> Steps[None]:
            for key, row in rows:
                if (footprint := self._read(key, row)) and (some := {*footprint.links} & links):
                    crossed.setdefault(footprint.job, set()).update(some)
                yield

        await run_in_turns(search())
        return crossed

    def _use_room(self) -> None:
        while self._held_back and self._room > 0:
            self._room -= self._release_one()

    def _release_one(self) -> int:
        name, hosts, numbers = self._held_back.pop(key := next(iter(self._held_back)))
        encode = partial(_encoded, name, hosts, self._numbers.links_at(numbers.tolist()))
        self._archive.writer.put(FOOTPRINTS, key, Write(key, encode))
        return len(numbers)

    async def _scan(self, infix: str, chapters_ns: Iterable[int]) -> list[tuple[str, Document]]:
        rows = []
        for prefix in (time_key(start_ns) + infix for start_ns in chapters_ns):
            rows += await self._archive.store.scan(FOOTPRINTS, start=prefix, end=prefix[:-1] + "0")
        return rows

    def _read(self, key: str, document: Document) -> Footprint | None:
        return self._archive.read(Footprint, FOOTPRINTS, key, document)


def _encoded(job: str, hosts: list[str], links: list[Link]) -> Document:
    links.sort(key=link_order)  # so that they pack well
    return documents.packed(Footprint(job, tuple(sorted(hosts)), tuple(links)))
