"""The story that the served demo opens with. Only the events are staged, and it may stop at any point."""

from collections.abc import Callable, Iterator
from functools import partial

from hopsteer_proto.client import ControllerError
from hopsteer_runtime.units import count_of
from hopsteer_sim.demo.plot import LONGEST_SEARCH_S, NEW_JOB, Plot
from hopsteer_sim.demo.records import Voice
from hopsteer_sim.demo.stage import Stage
from hopsteer_sim.scenario.workloads import CollectiveJob
from hopsteer_sim.workloads.job import Job

# Long enough for a second of steps after the agents have acted.
_LEAST_CHAPTER_S = 1.5
_READING_S = 3
# Two for the new job, two for the old one, and the isolated host.
_LEAST_HOSTS_TO_SHARE = 5


class ServedStory:
    def __init__(self, stage: Stage, *, is_quick: bool) -> None:
        self._stage = stage
        self._say = partial(stage.narrator.say, Voice.STORY)
        self._reading_s = 0 if is_quick else _READING_S

    def tell(self) -> Iterator[None]:
        """It yields whenever the simulation should play on. Steering must be off at first."""
        stage = self._stage
        self._say("The jobs start with steering off, on the paths that ECMP gives them.")
        yield from self._wait(LONGEST_SEARCH_S, until=lambda: bool(stage.jobs.running))
        yield from self._chapter(until=lambda: bool(stage.findings), longest_s=5, then=self._tell_congestion)
        yield from self._wait(self._reading_s)  # for the viewer to open the page
        self._say("Steering is switched on.")
        stage.switch_steering(is_on=True)
        yield from self._chapter(until=lambda: not self._congestion(), longest_s=5)
        if not stage.jobs.running:
            return
        job = stage.jobs.running[0]
        if (plot := Plot(stage, job)).has_path:
            yield from self._lose_packets(job, plot)

    def _lose_packets(self, job: Job, plot: Plot) -> Iterator[None]:
        stage = self._stage
        if plot.has_uplink:
            self._say(f"{plot.spoil_uplink().description}.")
            yield from self._chapter(until=plot.loss_is_located)
        self._say(f"{plot.spoil_host_link().description}.")
        yield from self._chapter(until=plot.host_is_isolated)
        can_share = (
            isinstance(job.settings, CollectiveJob) and len(stage.jobs.hosts_of(job)) >= _LEAST_HOSTS_TO_SHARE
        )
        if can_share and stage.isolations:
            self._say(f"{job.name} ends, and a new job asks for half of its nodes.")
            stage.jobs.end(job, self._share_out)
            yield from self._wait(LONGEST_SEARCH_S, until=lambda: not stage.jobs.are_changing)
            yield from self._chapter()

    def _chapter(
        self,
        until: Callable[[], bool] = lambda: True,
        longest_s: float = LONGEST_SEARCH_S,
        then: Callable[[], None] = lambda: None,
    ) -> Iterator[None]:
        yield from self._wait(_LEAST_CHAPTER_S)
        yield from self._wait(longest_s, until)
        then()
        self._stage.tell_speeds()
        yield from self._wait(self._reading_s)

    def _wait(self, longest_s: float, until: Callable[[], bool] = lambda: False) -> Iterator[None]:
        end_s = self._stage.now_s + longest_s
        while self._stage.now_s < end_s and not until():
            yield

    def _congestion(self) -> list[str]:
        return [f.description for f in self._stage.findings if f.active and not f.cause.is_fault]

    def _tell_congestion(self) -> None:
        if found := self._congestion():
            rest = f" It has {count_of(len(found) - 1, 'more finding')} of congestion." * (len(found) > 1)
            self._stage.narrator.say(Voice.CONTROLLER, found[0] + rest)

    def _share_out(self, ended: Job) -> None:
        stage, jobs = self._stage, self._stage.jobs
        hosts, name = jobs.hosts_of(ended), NEW_JOB
        while name in {job.name for job in stage.simulation.jobs}:
            name += "2"
        try:
            placement = stage.client.place(len(hosts) // 2, free=hosts, job=name)
        except ControllerError as error:
            self._say(f"{ended.name} starts again as it was, since {error}.")
            jobs.restart(ended)
            return
        reasons = " ".join(placement.reasons)
        stage.narrator.say(Voice.CONTROLLER, f"{name} is placed on {placement.hostlist}. {reasons}".strip())
        taken = {*placement.nodes, *(isolation.node for isolation in stage.isolations)}
        rest = [host for host in hosts if host not in taken]
        if len(rest) < 2:
            jobs.restart(ended, name=name, hosts=",".join(placement.nodes), shuffle=False)
            return
        jobs.start(ended.settings, name=name, hosts=",".join(placement.nodes), shuffle=False)
        jobs.restart(ended, hosts=",".join(rest))
        self._say(f"{ended.name} starts again on the {len(rest)} nodes that are left.")
