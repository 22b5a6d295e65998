"""Gathers what the controller knows of a job, host, switch or link, for `explain` to judge."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from hopsteer_controller.explain import coverage
from hopsteer_controller.explain import window as windows
from hopsteer_controller.explain.selection import About
from hopsteer_controller.explain.why import Facts
from hopsteer_controller.explain.window import Window
from hopsteer_controller.history.chronicle import CHAPTER_NS, Life
from hopsteer_controller.server.state import State
from hopsteer_controller.service.errors import InvalidError, NotFoundError
from hopsteer_controller.service.paging import in_turns
from hopsteer_controller.store.audit import Action
from hopsteer_controller.store.interface import StoreError, time_key
from hopsteer_controller.subjects import Subject, UnknownSubjectError, nearest
from hopsteer_proto.insight import Allocation, Incident
from hopsteer_proto.isolations import Isolation
from hopsteer_proto.nic_links import whole_path
from hopsteer_proto.records import Health, LinkStatus, Move
from hopsteer_telemetry import Link

KINDS = ("job", "host", "link")

# Less than a client waits, so that a stalled store still leaves an answer from memory.
READ_WITHIN_S = 3
_TROUBLED = (Health.FAILED, Health.DEGRADED, Health.CONGESTED)
_WORST_FIRST = (*_TROUBLED, Health.UNKNOWN, Health.HEALTHY)
_LOGGED = (Action.ISOLATE, Action.RELEASE, Action.EXPIRE, Action.WOULD_ISOLATE)
_AUDIT_RECORDS = 1000
_NODES_SEARCHED = 4


def identify(state: State, text: str, kind: str) -> str | Subject:
    """Gives a job's label, or else the subject."""
    if kind not in ("", *KINDS):
        raise InvalidError(f"kind: {kind!r:.40} is not one of {', '.join(KINDS)}")
    jobs = set() if kind in ("host", "link") else state.history.job_names()
    alike = [job for job in jobs if job.lower() == text.strip().lower()]
    job = text if text in alike else alike[0] if len(alike) == 1 else None
    subject, problem = None, ""
    if kind != "job":
        try:
            subject = state.subjects.resolve(text)
        except UnknownSubjectError as error:
            subject, problem = _remembered_link(state, text), str(error)
        except ValueError as error:
            if job is None:
                raise InvalidError(str(error)) from None
    if job and subject:
        other = "link" if subject.links else "host"
        raise InvalidError(f"{job} is both a job and a {other}; say which, with --job or --{other} (kind=)")
    if subject and kind and bool(subject.links) != (kind == "link"):
        raise InvalidError(f"{subject.name} is not a {kind}")
    if found := job or subject:
        return found
    guess = nearest(text[:256], jobs)
    no_job = f"no job called {text!r:.80} is on record" + (f" (the nearest is {guess})" if guess else "")
    raise NotFoundError(no_job if kind == "job" else problem if kind else f"{no_job}, and {problem}")


def _remembered_link(state: State, text: str) -> Subject | None:
    """With no topology, a link that telemetry has not shown since a restart may still have a past."""
    with suppress(UnknownSubjectError, ValueError):
        subject = state.subjects.resolve(text, on_trust=True)
        if subject.links and any(subject.name in incident.suspects for incident in state.history.incidents):
            return subject
    return None


async def gather(state: State, subject: str | Subject, asked: Window | None, now_ns: int) -> Facts:
    history = state.history
    links: Sequence[Link] = ()
    if isinstance(subject, str):
        facts = _of_job(state, subject, asked, now_ns)
    else:
        name = state.devices.host_of(subject.host) if subject.host else subject.name
        links = subject.links or state.devices.links_of(name)
        kind = "host" if subject.host else "switch" if subject.switch else "link"
        about = About(kind=kind, name=name, links=state.subjects.spellings(links))
        facts = await _of_device(state, about, links, asked, now_ns)
    incidents: list[Incident] = []
    async for batch in in_turns(list(history.incidents)):
        incidents += (incident for incident in batch if facts.about.span_of(incident, now_ns))
    whole_since_ns = max(history.kept_since_ns(now_ns), *(s.whole_since_ns for s in history.incidents.ended))
    facts = replace(facts, incidents=incidents, whole_since_ns=whole_since_ns)
    if asked is None and facts.sight:  # nobody asked about a time when the controller was not watching
        began_ns = min([history.started_ns, *(incident.finding.first_ns for incident in incidents)])
        facts = replace(facts, window=Window(max(facts.window.since_ns, began_ns), now_ns))
    facts = replace(facts, isolations=_isolations(state, facts, ()))
    try:
        async with asyncio.timeout(READ_WITHIN_S):
            if facts.about.nodes:
                facts = await _with_other_labels(state, facts)
            elif facts.about.kind in ("job", "host"):
                facts = await _with_samples(state, facts, is_default=asked is None)
            elif facts.sight is None:
                facts = await _with_past_sight(state, facts, links)
            # The rest is garnish, and a stalled store must not turn it into doubt.
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(READ_WITHIN_S / 3):
                    facts = await _with_isolations(state, facts)
    except (StoreError, TimeoutError) as error:
        facts = replace(facts, trouble=f"history could not be read: {str(error) or 'the store is too slow'}")
    return facts


def _of_job(state: State, job: str, asked: Window | None, now_ns: int) -> Facts:
    allocation = state.history.allocations.find(job)
    job, life = _label_of(state, job, allocation, now_ns)
    is_running = job in state.history.roster.jobs
    if allocation and life and life.first_ns > allocation.last_ns and allocation.has_ended:
        allocation = None  # the name has been used again since
    if allocation and not (life and (is_running or life.last_ns >= allocation.first_ns)):
        if not (life and asked and asked.meets(life.first_ns, life.last_ns)):
            return _of_nodes(state, allocation, asked, now_ns)
        allocation = None
    window = asked or Window(now_ns - windows.LATELY_NS, now_ns)
    window = windows.of_job(asked, life, is_running=is_running, now_ns=now_ns) if life else window
    links = state.history.roster.jobs[job].links if is_running and window.until_ns >= now_ns else None
    troubled = links.among(state.diagnoser.links_with(_TROUBLED)[:]) if links else []
    agents = (
        {*map(state.history.agent_of, allocation.nodes)} if allocation and not allocation.shared_with else ()
    )

    def is_its_own(move: Move) -> bool:
        """An agent does not know whose a QP with no label is."""
        return (
            not move.job
            and move.host in agents
            and bool(life and life.first_ns <= move.time_ns <= life.last_ns)
        )

    return Facts(
        about=About(kind="job", name=job),
        window=window,
        links=sorted(state.diagnoser.link_statuses(troubled, now_ns), key=_gravity),
        now_ns=now_ns,
        life=life,
        is_running=is_running,
        moves=[move for move in state.moves.all() if move.job == job or is_its_own(move)],
        allocation=allocation,
    )


def _label_of(state: State, job: str, allocation: Allocation | None, now_ns: int) -> tuple[str, Life | None]:
    """A job's QPs may be labelled with any of the names that its scheduler gives it."""
    chronicle = state.history.chronicle
    for label in (job, allocation.job, *allocation.aliases) if allocation else (job,):
        chronicle.sample_job(label, now_ns)
        if life := chronicle.life_of(label):
            return label, life
    return job, None


def _of_nodes(state: State, allocation: Allocation, asked: Window | None, now_ns: int) -> Facts:
    """For a job that only its scheduler knows."""
    job, is_running = allocation.job, allocation.job in state.history.allocations.running
    last_ns = now_ns if is_running else allocation.last_ns
    life = Life(job=job, first_ns=allocation.first_ns, last_ns=last_ns, has_ended=allocation.has_ended)
    window = windows.of_job(asked, life, is_running=is_running, now_ns=now_ns)
    nodes = allocation.nodes if window.meets(life.first_ns, last_ns) else ()
    return Facts(
        about=About(kind="job", name=job, nodes=frozenset(nodes)),
        window=window,
        now_ns=now_ns,
        life=life,
        is_running=is_running,
        allocation=allocation,
    )


async def _with_other_labels(state: State, facts: Facts) -> Facts:
    """Those that some of its nodes had in the middle of the time, and have now if that is asked."""
    history, (since_ns, until_ns), nodes = state.history, facts.window, sorted(facts.about.nodes)
    middle_ns, labels = (since_ns + until_ns) // 2, set[str]()
    for node in nodes[:_NODES_SEARCHED]:
        samples = await history.chronicle.samples("host", node, middle_ns, middle_ns)
        samples += [history.roster.sample_host(node, until_ns, until_ns)] * (until_ns >= facts.now_ns)
        labels.update(label for sample in samples for label in sample.jobs)
    return replace(facts, jobs=sorted(label for label in labels if not history.allocations.get(label)))


async def _of_device(
    state: State, about: About, links: Sequence[Link], asked: Window | None, now_ns: int
) -> Facts:
    history, own = state.history, set(links)
    window = asked or Window(now_ns - windows.LATELY_NS, now_ns)
    is_now, agent = window.until_ns >= now_ns, history.agent_of(about.name)
    statuses = state.diagnoser.link_statuses(links, now_ns) if is_now else []
    seen = sum(
        not status.is_unseen and status.age_ns <= state.diagnoser.unknown_after_ns for status in statuses
    )
    moves: list[Move] = []
    async for batch in in_turns(list(state.moves.all())):
        moves += (m for m in batch if (m.host == agent if about.kind == "host" else _leaves(m, own)))
    changes = (c for c in history.changes if c.link in own and window.meets(c.time_ns, c.time_ns))
    return Facts(
        about=about,
        window=window,
        now_ns=now_ns,
        moves=moves,
        sight=coverage.of_links(about, seen, len(links), is_now=True)
        if is_now and about.kind != "host"
        else None,
        jobs=history.jobs_on(links=links, hosts=[about.name] * (about.kind == "host")) if is_now else (),
        links=sorted(statuses, key=_gravity),
        link_changes=list(islice(changes, 100)),
    )


def _gravity(status: LinkStatus) -> int:
    return _WORST_FIRST.index(status.health)


def _leaves(move: Move, links: set[Link]) -> bool:
    """Whether trouble on one of the links is what the move was about."""
    blamed = move.evidence.links if move.evidence else ()
    return not links.isdisjoint(blamed or whole_path(move.qp.src, move.from_path))


async def _with_samples(state: State, facts: Facts, *, is_default: bool) -> Facts:
    history, about, window = state.history, facts.about, facts.window
    if about.kind == "host":
        history.chronicle.sample_host(about.name, facts.now_ns)
    since_ns = max(window.since_ns, history.kept_since_ns(facts.now_ns))
    samples = await history.chronicle.samples(about.kind, about.name, since_ns, window.until_ns)
    if about.kind == "host" and window.until_ns >= facts.now_ns:
        # One with no agent is never sampled, and how it stands now must show.
        samples.append(history.roster.sample_host(about.name, facts.now_ns, facts.now_ns))
        if is_default:  # nobody asked about the time before its agent first came
            began_ns = min(
                [samples[0].first_ns, *(incident.finding.first_ns for incident in facts.incidents)]
            )
            window = window._replace(since_ns=max(window.since_ns, began_ns))
    return replace(facts, samples=samples, window=window)


async def _with_past_sight(state: State, facts: Facts, links: Sequence[Link]) -> Facts:
    own = set(links)
    crossed = await state.history.chronicle.crossings(own, *facts.window)
    seen = {link for some in crossed.values() for link in some}
    sight = coverage.of_links(facts.about, len(seen), len(own), is_now=False)
    return replace(facts, sight=sight, jobs=list(filter(None, crossed)))


def _bearing_names(facts: Facts, hosts: Collection[str]) -> set[str]:
    spans = ((i, facts.about.span_of(i, facts.now_ns)) for i in facts.incidents)
    met = [incident for incident, span in spans if span and facts.window.meets(*span)]
    held = facts.allocation.nodes if facts.allocation else ()
    names = {*hosts, *held, *facts.about.links, *(name for incident in met for name in incident.suspects)}
    names |= {incident.hosts[0] for incident in met if incident.finding.cut_off_nic and incident.hosts}
    return names if facts.about.kind == "job" else names | {facts.about.name}


def _isolations(state: State, facts: Facts, past_hosts: Collection[str]) -> list[Isolation]:
    job = state.history.roster.jobs.get(facts.about.name) if facts.about.kind == "job" else None
    names = _bearing_names(facts, [*past_hosts, *(job.hosts() if job else ())])
    return [i for i in state.isolation.current() if i.subject in names or (job and i.link in job.links)]


async def _with_isolations(state: State, facts: Facts) -> Facts:
    window, hosts = facts.window, set()
    if facts.about.kind == "job":
        hosts = await state.history.chronicle.hosts_of(facts.about.name, *window)
    names = _bearing_names(facts, hosts)
    # What was done about it may have come a little later.
    records, _ = await state.audit.page(
        size=_AUDIT_RECORDS, token=time_key(window.until_ns + CHAPTER_NS), since_ns=window.since_ns
    )
    log = [r for r in records if r.action in _LOGGED and r.subject.replace("<->", "->") in names]
    return replace(facts, isolations=_isolations(state, facts, hosts), isolation_log=log)
