"""One measurement: the agents connect and warm up, trouble starts, and the window is timed."""

import asyncio
import itertools
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from controller_scale_agents import Agents
from controller_scale_load import INTERVAL_S, Load
from controller_scale_site import Site, rest_client, use_of

from hopsteer_controller.server.wakeups import batch_wakeups
from hopsteer_proto.client import Client
from hopsteer_proto.records import Cause, Health
from hopsteer_proto.transport import channel_credentials

Figures = dict[str, Any]

_QUERIES_PER_S = 4
_WARM_UP_S = 2 * INTERVAL_S
_CONNECT_WITHIN_S = 90
_FIND_WITHIN_S = 30
_DRAIN_WITHIN_S = 20


@dataclass(frozen=True, kw_only=True)
class Options:
    seconds: float
    tls: bool = False
    topology: bool = False
    restart: bool = False
    shards: int = 0
    bare: bool = False
    logs: bool = False


def measure(load: Load, agents: Agents, options: Options) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        fabric = load.fabric if options.topology else None
        site = Site(Path(folder), fabric=fabric, tls=options.tls, shards=options.shards)
        try:
            site.start_bare() if options.bare else site.start_controller()
            if options.shards:
                site.start_shards()
            return asyncio.run(_Run(load, agents, site, options).figures())
        finally:
            site.processes.kill_all()
            for name in site.pids if options.logs else ():
                print(site.log(name), file=sys.stderr)


def _time_queries(
    url: str, token: str, ca_file: Path | None, hosts: list[str], seconds: float
) -> list[float]:
    """In a process of its own, so that the agents' work is not counted as the controller's delay."""
    waits_ms, ends_s = [], time.monotonic() + seconds
    paths = ["links?health=degraded,failed,congested", "links?device={}", "links?page_size=100", "links"]
    with rest_client(url, token, ca_file) as client:
        for path, host in zip(itertools.cycle(paths), itertools.cycle(hosts)):
            if (began_s := time.monotonic()) > ends_s:
                break
            if not (answer := client.get(path.format(host))).is_success:
                raise RuntimeError(f"{answer.url} answered {answer.status_code}: {answer.text}")
            waits_ms.append((time.monotonic() - began_s) * 1000)
            time.sleep(max(0, began_s + 1 / _QUERIES_PER_S - time.monotonic()))
    return waits_ms


class _Run:
    def __init__(self, load: Load, agents: Agents, site: Site, options: Options) -> None:
        self._load, self._agents, self._site, self._options = load, agents, site, options
        self._peak_mb = 0.0
        self._misplaced: set[object] = set()

    async def _watch_memory(self) -> None:
        """A child's peak is lost when it ends."""
        while True:
            with suppress(OSError):  # it is being restarted
                self._peak_mb = max(self._peak_mb, use_of(self._site.pids["controller"]).peak_mb)
            await asyncio.sleep(1)

    async def figures(self) -> Figures:
        site, options = self._site, self._options
        batch_wakeups()
        tls = channel_credentials(site.address, site.ca_file)
        token = "none" if options.bare else site.token("agent")
        running = self._running = asyncio.create_task(
            self._agents.run(list(site.shards.values()) or [site.address], token, tls)
        )
        watching = asyncio.create_task(self._watch_memory())
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as asker:
                # The first query of all waits for REST to load, which is a cost of starting.
                viewer, first = ("none", []) if options.bare else (site.token("viewer"), ["host0"])
                started = asker.submit(_time_queries, site.url, viewer, site.ca_file, first, 0.1)
                figures: Figures = {"agents": self._load.hosts, "connected_s": await self._wait_for_all()}
                await asyncio.sleep(_WARM_UP_S)
                await asyncio.wrap_future(started)
                figures |= await (self._time_window() if options.bare else self._examine(asker))
            if options.restart:
                figures["back_after_restart_s"] = await self._restart()
            return figures
        finally:
            watching.cancel()
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def _wait_until(
        self, is_done: Callable[[], bool], within_s: float, every_s: float = 0.5
    ) -> float | None:
        began_s = time.monotonic()
        while not await asyncio.to_thread(is_done):
            self._site.processes.check()
            if self._running.done():
                self._running.result()
            if time.monotonic() - began_s > within_s:
                return None
            await asyncio.sleep(every_s)
        return round(time.monotonic() - began_s, 1)

    async def _wait_for_all(self) -> float | None:
        return await self._wait_until(
            lambda: len(self._agents.reporting) == self._load.hosts, _CONNECT_WITHIN_S
        )

    async def _time_window(self) -> Figures:
        pids, sent = {**self._site.pids}, self._agents.sent
        before = {name: use_of(pid) for name, pid in pids.items()}
        began_s, own_s, earlier = time.monotonic(), time.process_time(), Counter(sent)
        await asyncio.sleep(self._options.seconds)
        seconds, own_s, sent = time.monotonic() - began_s, time.process_time() - own_s, sent - earlier
        after = {name: use_of(pid) for name, pid in pids.items()}
        cores = {name: round((after[name].cpu_s - before[name].cpu_s) / seconds, 3) for name in pids}
        figures = {
            "seconds": round(seconds, 1),
            "reports_sent": sent["reports"],
            "censuses_sent": sent["censuses"],
            "report_bytes": sent["bytes"] // max(1, sent["reports"] - sent["urgent"]),
            "urgent_reports_sent": sent["urgent"],
            "broken_streams": sent["breaks"],
            "controller_cores": cores.pop("controller"),
            "controller_rss_mb": round(max(self._peak_mb, after.pop("controller").peak_mb)),
            "generator_cores": round(own_s / seconds, 3),
        }
        if cores:
            figures |= {"shards": len(cores), "shard_cores": max(cores.values())}
            figures |= {"shard_rss_mb": round(max(use.peak_mb for use in after.values()))}
        return figures

    async def _examine(self, asker: ProcessPoolExecutor) -> Figures:
        site, agents, seconds = self._site, self._agents, self._options.seconds
        hosts = self._load.fabric.hosts[: self._load.hosts : 7]
        with Client(site.address, token=site.token("viewer"), ca_file=site.ca_file, timeout_s=120) as client:
            # A whole fleet's arrival may overload it for a while. What that cost is given apart.
            await self._wait_until(lambda: not client.status().is_overloaded, _CONNECT_WITHIN_S, every_s=3)
            lost_early = await asyncio.to_thread(_count, client, "shed", "stale")
            queries = asker.submit(
                _time_queries, site.url, site.token("viewer"), site.ca_file, hosts, seconds
            )
            agents.has_trouble = True
            finding = self._wait_until(lambda: not self._misses(client)[0], max(seconds, _FIND_WITHIN_S))
            figures, found_s = await asyncio.gather(self._time_window(), finding)
            waits_ms = await asyncio.wrap_future(queries)
            missed, false = await asyncio.to_thread(self._misses, client)
            healths_agree = await asyncio.to_thread(self._healths_agree, client)
            agents.is_paused = True
            due = agents.sent["reports"] - lost_early
            await self._wait_until(lambda: _count(client, "ingested") >= due, _DRAIN_WITHIN_S)
            lost = due - await asyncio.to_thread(_count, client, "ingested")
            status = await asyncio.to_thread(client.status)
            agents.is_paused = False
        return figures | {
            "reports_ingested": max(0, figures["reports_sent"] - lost),
            "reports_shed_while_connecting": lost_early,
            "queries": len(waits_ms),
            "query_p50_ms": round(float(np.percentile(waits_ms, 50)), 1),
            "query_p99_ms": round(float(np.percentile(waits_ms, 99)), 1),
            "links": dict(status.links),
            "shed": dict(status.shed),
            "faults_planted": 1 + len(self._load.trouble.collided),
            "faults_missed": missed,
            "false_findings": false,
            "faults_found_after_s": found_s,
            "healths_agree": healths_agree,
        }

    def _misses(self, client: Client) -> tuple[int, int]:
        """Planted troubles with no finding of that one link and cause, and findings of anything else.

        A finding that ever named none of the planted links stays counted, though it has since been put right.
        """
        link, trouble = self._load.link, self._load.trouble
        planted = {(Cause.COLLISION, (link(index),)) for index in trouble.collided}
        planted.add((Cause.SILENT_LOSS, (link(trouble.lossy),)))
        found = {(finding.cause, finding.links) for finding in client.findings() if finding.active}
        links = {link for _, (link,) in planted}
        self._misplaced |= {finding for finding in found if links.isdisjoint(finding[1])}
        return len(planted - found), len(self._misplaced | (found - planted))

    def _healths_agree(self, client: Client) -> bool:
        link, trouble = self._load.link, self._load.trouble
        planted = {link(index): Health.CONGESTED for index in trouble.collided}
        unwell = client.links(health=[Health.CONGESTED, Health.DEGRADED, Health.FAILED])
        return {status.link: status.health for status in unwell} == planted | {
            link(trouble.lossy): Health.DEGRADED
        }

    async def _restart(self) -> float | None:
        """From the kill until every agent has been welcomed again."""
        began_s, breaks = time.monotonic(), self._agents.sent["breaks"]
        self._site.processes.kill("controller")
        await asyncio.to_thread(self._site.start_controller)
        await self._wait_until(lambda: self._agents.sent["breaks"] - breaks >= self._load.hosts, 10)
        return None if await self._wait_for_all() is None else round(time.monotonic() - began_s, 1)


def _count(client: Client, *outcomes: str) -> int:
    return sum(agent.reports.get(outcome, 0) for agent in client.agents() for outcome in outcomes)
