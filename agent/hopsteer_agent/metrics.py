"""The agent's Prometheus metrics. No label holds a job, a peer or a QP, so their number is fixed."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hopsteer_agent.collector.metrics import PREFIX, add_collector_metrics
from hopsteer_agent.host.metrics import add_host_metrics
from hopsteer_agent.steering.engine import Steering
from hopsteer_proto.records import Stage
from hopsteer_runtime.metrics import Scrape
from hopsteer_runtime.units import SECOND_NS

_QUEUE_PAIRS_PER_TURN = 256
_BUSY_WITHIN_NS = 10 * SECOND_NS
_SIGNALS = ("queue", "full_link", "loss", "advice")
_MODES = ("shadow", "canary", "active")


async def scrape_agent(
    steering: Steering, overview: Mapping[str, Any], *, ticks: int, ticks_ns: int
) -> bytes:
    """`overview` is what `hopsteer agent status` shows, so that the two agree."""
    scrape, controller = Scrape("hopsteer_agent"), overview["controller"]
    scrape.gauge("mode", "1 for the agent's mode.", {m: m == overview["mode"] for m in _MODES}, "mode")
    freezes = {"host": len(overview["frozen_here"]), "controller": len(overview["frozen_by_controller"])}
    scrape.gauge("freezes", "Freezes in force, by where they were made.", freezes, "source")
    is_connected = controller == "connected" if controller else None
    scrape.gauge("controller_connected", "Whether the stream to the controller is up.", is_connected)
    scrape.gauge("plan_in_force", "Whether it holds a current plan.", overview["plan_epoch"] is not None)
    scrape.gauge("avoided_links", "Links that the controller says to avoid.", len(overview["avoided_links"]))
    scrape.durations("tick_seconds", "Time spent reading and deciding.", count=ticks, total_ns=ticks_ns)
    _add_counters(scrape, overview["counters"])
    add_host_metrics(scrape, overview["host"])
    if overview["collector"]:
        add_collector_metrics(scrape.under(PREFIX), overview["collector"])
    await _add_queue_pairs(scrape, steering)
    return scrape.text()


def _add_counters(scrape: Scrape, counters: Mapping[str, Mapping[str, int]]) -> None:
    capture, moves, uplink = counters["capture"], counters["moves"], counters["uplink"]
    stages = {stage: moves.get(stage, 0) for stage in Stage if stage is not Stage.UNKNOWN}
    scrape.counter("moves_total", "Moves that reached each stage, and decisions to stay.", stages, "stage")
    scrape.counter("frames_total", "Frames captured.", capture.get("frames"))
    scrape.counter("frames_skipped_total", "Frames left out.", counters["skipped"], "reason")
    scrape.counter("telemetry_notes_total", "Packets with odd telemetry.", counters["telemetry"], "reason")
    scrape.counter("feedback_total", "Summaries and datagrams of feedback.", counters["feedback"], "outcome")
    scrape.counter("probes_total", "Probes.", {"sent": 0, **counters["probes"]}, "outcome")
    scrape.counter("plans_total", "Plans from the controller.", counters["plans"], "outcome")
    scrape.counter(
        "actuator_refusals_total", "Jobs' messages refused.", counters["actuator"].get("refused", 0)
    )
    scrape.counter("reports_total", "Reports made for the controller.", uplink.get("reports"))
    scrape.gauge("reports_unacknowledged", "Reports that await a receipt.", uplink.get("unacknowledged"))
    shed = {
        **counters["shed"],
        "frames": capture.get("drops"),
        "reports": uplink.get("shed"),
        "reported_moves": uplink.get("shed_moves"),
        "logged_moves": moves["log_errors"],
    }
    scrape.counter("shed_total", "What a full table, queue or disk dropped.", shed, "kind")


async def _add_queue_pairs(scrape: Scrape, steering: Steering) -> None:
    steerable = Counter({"true": 0, "false": 0})
    troubled = Counter(dict.fromkeys(_SIGNALS, 0))
    rates_bps, backlogs_bytes, now_ns = [], [], time.monotonic_ns()
    for number, entry in enumerate(list(steering.table.entries.values()), start=1):
        steerable["true" if entry.unsteerable is None else "false"] += 1
        if entry.seen_ns is not None and now_ns - entry.seen_ns <= _BUSY_WITHIN_NS:
            rates_bps.append(entry.rate_bps)
            links = entry.route.links if entry.route else ()
            backlogs_bytes += [link.backlog_bytes for link in links if link.backlog_bytes is not None]
            if trouble := steering.trouble(entry):
                troubled[trouble.signal] += 1
        if number % _QUEUE_PAIRS_PER_TURN == 0:
            await asyncio.sleep(0)
    scrape.gauge("queue_pairs", "QPs that this host sends on.", steerable, "steerable")
    scrape.gauge("queue_pairs_seen", "QPs that telemetry showed in the last 10 s.", len(rates_bps))
    scrape.gauge("queue_pairs_troubled", "Seen QPs that are in trouble.", troubled, "signal")
    rate = sum(rates_bps) / 8 if any(rates_bps) else None
    scrape.gauge("sending_bytes_per_second", "The sum of the seen QPs' rates.", rate)
    scrape.gauge("worst_queue_bytes", "The deepest queue on their paths.", max(backlogs_bytes, default=None))
