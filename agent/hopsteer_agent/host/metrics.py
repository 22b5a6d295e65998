"""The RDMA ports' part of the agent's metrics."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from hopsteer_agent.host.meanings import DURATIONS
from hopsteer_agent.host.symptoms import KINDS
from hopsteer_runtime.metrics import Scrape


def add_host_metrics(scrape: Scrape, host: Mapping[str, Any]) -> None:
    """`host` is that part of `hopsteer agent status`."""
    ports = {port["name"]: port for port in host["ports"]}
    totals = {(name, kind): count for name, port in ports.items() for kind, count in port["totals"].items()}
    sent = {name: port["totals"].get("bytes_sent") for name, port in ports.items()}
    events = {key: count for key, count in totals.items() if key[1] not in (*DURATIONS, "bytes_sent")}
    held = {(name, kind[:-3]): us / 1e6 for (name, kind), us in totals.items() if kind in DURATIONS}
    scrape.counter("nic_events_total", "What each RDMA port has counted.", events, "port", "kind")
    scrape.counter("nic_sent_bytes_total", "What each has sent.", sent, "port")
    scrape.counter("nic_pause_seconds_total", "Time paused, and pausing its switch.", held, "port", "kind")
    resets = {name: port["resets"] for name, port in ports.items()}
    scrape.counter("nic_resets_total", "Times that its counters were reset.", resets, "port")
    unreadable = {name: len(port["unreadable"]) for name, port in ports.items()}
    scrape.gauge("nic_unreadable_counters", "Its counters that cannot be read.", unreadable, "port")
    ages = {name: port["age_ms"] and port["age_ms"] / 1000 for name, port in ports.items()}
    scrape.gauge("nic_reading_age_seconds", "Time since its counters were read.", ages, "port")
    shown = Counter((name, symptom["kind"]) for name, port in ports.items() for symptom in port["symptoms"])
    shown.update((name, "no_telemetry") for name, port in ports.items() if port["telemetry"] == "missing")
    judged = [name for name, port in ports.items() if port["lately"]]
    symptoms = {(name, kind): shown[name, kind] for name in judged for kind in (*KINDS, "no_telemetry")}
    scrape.gauge("nic_symptom", "1 while its counters show this trouble.", symptoms, "port", "kind")
    scrape.gauge("unregistered_queue_pairs", "QPs known only from the kernel.", host["unregistered_count"])
