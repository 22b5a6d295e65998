"""A collector's Prometheus metrics. No label holds a switch or a QP, so their number is fixed."""

from collections.abc import Mapping
from typing import Any

from hopsteer_runtime.metrics import Scrape

PREFIX = "hopsteer_collector"


async def scrape_collector(status: Mapping[str, Any]) -> bytes:
    scrape = Scrape(PREFIX)
    add_collector_metrics(scrape, status)
    return scrape.text()


def add_collector_metrics(scrape: Scrape, status: Mapping[str, Any]) -> None:
    """`status` is what `hopsteer collector status` shows, so that the two agree."""
    counters, controller = status["counters"], status["controller"]
    exports, uplink = counters["exports"], counters["uplink"]
    is_connected = controller == "connected" if controller else None
    scrape.gauge("controller_connected", "Whether the stream to the controller is up.", is_connected)
    silent = set(status["silent"])
    states = {"heard": len({row["address"] for row in status["exporters"]} - silent), "silent": len(silent)}
    scrape.gauge("exporters", "Switches that export here, or should.", states, "state")
    scrape.gauge("queue_pairs", "QPs in the decoder's table.", status["queue_pairs"])
    scrape.gauge("buffer_bytes", "What the kernel granted each socket.", status["buffer_bytes"])
    scrape.counter("datagrams_total", "Datagrams read.", exports["datagrams"])
    scrape.counter("datagrams_not_allowed_total", "Those from unlisted senders.", exports["not_allowed"])
    scrape.counter("datagrams_overflowed_total", "Datagrams that a full socket lost.", exports["overflowed"])
    kinds = {"ifa": exports["ifa_reports"], "flow_sample": exports["flow_samples"]}
    scrape.counter("reports_total", "Packets that switches reported on.", kinds, "kind")
    scrape.counter(
        "dropped_packets_total", "Packets that switches say they dropped.", exports["dropped_packets"]
    )
    gaps = {name: exports[name] for name in ("missed", "late", "unsent")}
    scrape.counter("export_gaps_total", "Exports lost are missed - late + unsent.", gaps, "kind")
    scrape.counter("exporter_restarts_total", "Sequences that began again.", exports["restarts"])
    scrape.counter("skipped_total", "Datagrams and reports left out.", counters["skipped"], "reason")
    scrape.counter("telemetry_notes_total", "Reports with odd telemetry.", counters["telemetry"], "reason")
    scrape.counter(
        "feedback_total", "Summaries and drop reports for agents.", counters["feedback"], "outcome"
    )
    shed = {**counters["shed"], "reports": uplink.get("shed")}
    scrape.counter("shed_total", "What was not passed on.", shed, "kind")
