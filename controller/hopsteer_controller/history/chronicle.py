"""Each job's and host's life, in chapters of ten minutes. A question reads only the chapters that it spans.

A job has chapters of its own, and hosts share 16. The links that a job used go in a footprint beside each,
in parts if they are many.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial

from hopsteer_controller.history import documents
from hopsteer_controller.history.footprints import FOOTPRINTS as FOOTPRINTS
from hopsteer_controller.history.footprints import Footprints
from hopsteer_controller.history.roster import Roster
from hopsteer_controller.history.samples import Sample
from hopsteer_controller.history.shares import NO_JOB, Job
from hopsteer_controller.history.shelf import Archive, Shelf
from hopsteer_controller.history.writer import Write
from hopsteer_controller.slices import Steps, is_giving_way
from hopsteer_controller.store.interface import time_key
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link

JOBS, CHAPTERS = "jobs", "chapters"
TABLES = (JOBS, CHAPTERS, FOOTPRINTS)
CHAPTER_NS = 600 * SECOND_NS

# The last 15 minutes can always be told with no help from the store.
_CHAPTERS_HELD = 3
_HOST_SHARDS = 16
_HOSTS_PER_PERIOD, _HOSTS_WHILE_AGENTS_WAIT = 512, 128
_MAX_SAMPLES = {"job": 48, "host": 8}
_RATE_STEP, _LARGE_RATE_STEP = 1.25, 2.5


@dataclass(frozen=True, kw_only=True)
class Life:
    """A job's latest run. If it `has_ended`, agents said so; otherwise it is running or was lost sight of."""

    job: str
    first_ns: int
    last_ns: int
    has_ended: bool = False


@dataclass(frozen=True)
class Chapter:
    samples: dict[str, tuple[Sample, ...]] = field(default_factory=dict)


@dataclass(slots=True)
class _Track:
    first_ns: int
    sampled_ns: int
    written_ns: int = 0
    footprint_size: int = 0
    hosts: set[str] = field(default_factory=set)


class Chronicle:
    def __init__(self, archive: Archive, roster: Roster, *, sample_ns: int, capacity: int, now_ns: int):
        self.lives = Shelf(archive, JOBS, Life, capacity)
        self.shed_footprints = 0
        self._archive, self._roster, self._sample_ns, self._started_ns = archive, roster, sample_ns, now_ns
        self._chapter_ns = _start_of(now_ns)
        self._held: dict[str, Chapter] = {}
        self._unwritten: set[str] = set()
        self._tracks: dict[str, _Track] = {}
        self._hosts_sampled_ns: dict[str, int] = {}
        self._hosts_written_ns = now_ns
        self._due: dict[str, deque[str]] = {"job": deque(), "host": deque()}
        self._lost: Mapping[tuple[str, str], int] = {}
        self._footprints = Footprints(archive, roster.numbers)

    async def load(self) -> None:
        await self.lives.load()
        for key, document in await self._archive.store.scan(CHAPTERS, start=self._held_from):
            self._held[key] = self._archive.read(Chapter, CHAPTERS, key, document) or Chapter()

    def advance(
        self, hosts: Callable[[], Iterable[str]], lost: Mapping[tuple[str, str], int], now_ns: int
    ) -> Steps[None]:
        """Samples jobs and hosts in turn, a bounded number each period. `lost` is by kind and name."""
        self._lost = lost
        if _start_of(now_ns) > self._chapter_ns:
            self._write_chapter(now_ns)
            self._chapter_ns = _start_of(now_ns)
            self._held = {key: chapter for key, chapter in self._held.items() if key >= self._held_from}
            for name, track in self._tracks.items():
                self._roster.jobs[name].forget_used()
                track.hosts, track.footprint_size = set(), 0
        most = _HOSTS_WHILE_AGENTS_WAIT if is_giving_way() else _HOSTS_PER_PERIOD
        due, room = self._due["job"], most
        due.extend(() if due else self._roster.jobs)
        while due and room > 0:
            room -= self.sample_job(due.popleft(), now_ns)
            yield
        if not (due := self._due["host"]):
            due.extend(hosts())
            self._hosts_sampled_ns = {name: self._hosts_sampled_ns.get(name, now_ns) for name in due}
        for _ in range(min(len(due), most)):
            self.sample_host(due.popleft(), now_ns)
            yield
        self._footprints.release()
        if self._is_due(self._started_ns, self._hosts_written_ns, now_ns):
            self._hosts_written_ns = now_ns
            for shard in range(_HOST_SHARDS):
                self._write(time_key(self._chapter_ns, f"hosts/{shard}"))

    def write_all(self, now_ns: int) -> None:
        self._write_chapter(now_ns)
        self._footprints.release_all()

    def _write_chapter(self, now_ns: int) -> None:
        for name, track in self._tracks.items():
            self._write_job(name, track, now_ns, is_last=True)
        for key in list(self._unwritten):
            self._write(key)

    def sample_host(self, name: str, now_ns: int) -> None:
        # A question may have had it sampled while the period's own turn was under way.
        if self._hosts_sampled_ns.get(name, now_ns + 1) <= now_ns:
            self._note("host", name, self._roster.sample_host(name, self._hosts_sampled_ns[name], now_ns))
            self._hosts_sampled_ns[name] = now_ns

    def sample_job(self, name: str, now_ns: int) -> int:
        """Returns the work done, in hosts."""
        if (job := self._roster.jobs.get(name)) is None:
            return 0
        track = self._tracks.get(name) or self._tracks.setdefault(name, self._new_track(name, job))
        if job.shares and name != NO_JOB and track.sampled_ns <= now_ns:
            self._note("job", name, self._roster.sample_job(name, track.sampled_ns, now_ns))
            track.sampled_ns = now_ns
            track.hosts |= job.hosts()
        if not job.shares or self._is_due(job.first_ns, track.written_ns, now_ns):
            self._write_job(name, track, now_ns, is_last=not job.shares)
        if not job.shares:
            del self._roster.jobs[name], self._tracks[name]
        return 1 + len(job.shares)

    def life_of(self, name: str) -> Life | None:
        if track := self._tracks.get(name):
            return Life(job=name, first_ns=track.first_ns, last_ns=track.sampled_ns)
        return self.lives.get(name)

    async def samples(self, kind: str, name: str, since_ns: int, until_ns: int) -> list[Sample]:
        """The earliest first. Raises StoreError."""
        found: list[Sample] = []
        # A sample is filed under its end, which may lie in the next chapter.
        for start_ns in range(
            _start_of(since_ns), min(until_ns + CHAPTER_NS, self._chapter_ns) + 1, CHAPTER_NS
        ):
            chapter = self._held.get(key := _key(start_ns, kind, name))
            if key < self._held_from and (document := await self._archive.writer.get(CHAPTERS, key, key)):
                chapter = self._archive.read(Chapter, CHAPTERS, key, document)
            found += chapter.samples.get(name, ()) if chapter else ()
        return [sample for sample in found if sample.last_ns >= since_ns and sample.first_ns <= until_ns]

    async def hosts_of(self, job: str, since_ns: int, until_ns: int) -> set[str]:
        """In the window's last two chapters. Raises StoreError."""
        return await self._footprints.hosts_of(job, _last_chapters(since_ns, until_ns))

    async def crossings(self, links: Set[Link], since_ns: int, until_ns: int) -> dict[str, set[Link]]:
        """By job, those of the links that it used in the window's last two chapters. Raises StoreError."""
        return await self._footprints.crossings(links, _last_chapters(since_ns, until_ns))

    @property
    def _held_from(self) -> str:
        return time_key(max(0, self._chapter_ns - (_CHAPTERS_HELD - 1) * CHAPTER_NS))

    def _is_due(self, first_ns: int, written_ns: int, now_ns: int) -> bool:
        """What is young is written at doubling intervals, so that a crash loses at most half of it."""
        return now_ns - written_ns >= min(self._sample_ns, written_ns - first_ns)

    def _new_track(self, name: str, job: Job) -> _Track:
        """A label that comes back is the same run, unless it was seen to end a while ago."""
        life = self.lives.get(name)
        if life and not (life.has_ended and job.first_ns - life.last_ns > CHAPTER_NS):
            return _Track(life.first_ns, job.first_ns)
        return _Track(job.first_ns, job.first_ns)

    def _note(self, kind: str, name: str, sample: Sample) -> None:
        if lost := self._lost.get((kind, name)):
            sample = replace(sample, lost=lost)
        key = _key(self._chapter_ns, kind, name)
        chapter = self._held.get(key) or self._held.setdefault(key, Chapter())
        samples = chapter.samples.get(name, ())
        if samples and (len(samples) >= _MAX_SAMPLES[kind] or self._goes_on(kind, samples, sample)):
            samples, sample = samples[:-1], samples[-1].followed_by(sample)
        chapter.samples[name] = (*samples, sample)
        self._unwritten.add(key)

    def _goes_on(self, kind: str, samples: tuple[Sample, ...], later: Sample) -> bool:
        last = samples[-1]
        if (last.last_ns, last.is_good, last.jobs) != (later.first_ns, later.is_good, later.jobs):
            return False
        if bool(last.symptoms) != bool(later.symptoms):
            return False
        low, high = sorted((last.rate_bps or 0, later.rate_bps or 0))
        # A bursty job must not spend the chapter's samples on its bursts.
        step = _RATE_STEP if len(samples) < _MAX_SAMPLES[kind] // 3 else _LARGE_RATE_STEP
        is_steady = high <= low * step or len(samples) >= 2 * _MAX_SAMPLES[kind] // 3
        return is_steady and (kind == "host" or last.last_ns - last.first_ns < self._sample_ns)

    def _write(self, key: str) -> None:
        if key in self._unwritten:
            self._unwritten.remove(key)
            encode = partial(documents.packed, Chapter(dict(self._held[key].samples)))
            self._archive.writer.put(CHAPTERS, key, Write(key, encode))

    def _write_job(self, name: str, track: _Track, now_ns: int, *, is_last: bool) -> None:
        job, track.written_ns = self._roster.jobs[name], now_ns
        if name != NO_JOB:
            self._write(_key(self._chapter_ns, "job", name))
            has_ended = not (job.shares or job.is_lost)
            life = Life(job=name, first_ns=track.first_ns, last_ns=track.sampled_ns, has_ended=has_ended)
            self.lives.put(name, life.last_ns, life)
        size = len(job.used) + len(track.hosts)
        if size <= track.footprint_size * (1 if is_last else 2):
            return
        if self._footprints.put(name, job, track.hosts, self._chapter_ns, now_ns):
            track.footprint_size = size
        else:
            self.shed_footprints += is_last


def _last_chapters(since_ns: int, until_ns: int) -> range:
    return range(_start_of(max(since_ns, until_ns - CHAPTER_NS)), until_ns + 1, CHAPTER_NS)


def _start_of(time_ns: int) -> int:
    return time_ns - time_ns % CHAPTER_NS


def _key(start_ns: int, kind: str, name: str) -> str:
    shard = zlib.crc32(name.encode()) % _HOST_SHARDS
    return time_key(start_ns, f"job/{name}" if kind == "job" else f"hosts/{shard}")
