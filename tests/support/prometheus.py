"""Reads and checks what `/metrics` says."""

import re
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.support.needs import PROJECT


def samples(text):
    """By name, or by name and the labels' values."""
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def promtool(*arguments, stdin=""):
    """Its complaints."""
    result = subprocess.run(["promtool", *map(str, arguments)], input=stdin, capture_output=True, text=True)
    return result.stdout + result.stderr if result.returncode else ""


def undocumented(text, prefix):
    manual = (PROJECT / "docs/prometheus.md").read_text()
    return [
        name
        for name in re.findall(rf"^# TYPE {prefix}(\w+)", text, re.MULTILINE)
        if f"`{name}`" not in manual
    ]


def withdrawn(text, *, is_agent):
    """Released metrics that are missing, or have another type or labels. Of an agent's, only counters."""
    found = {
        " ".join([sample.name, family.type, *sorted(sample.labels)])
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    lines = [
        line for path in PROJECT.glob("tests/release/*/metrics.txt") for line in path.read_text().splitlines()
    ]
    return [line for line in lines if line.startswith("hopsteer_agent_") == is_agent and line not in found]
