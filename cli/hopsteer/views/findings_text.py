"""Findings in words."""

import textwrap
from collections.abc import Callable, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from hopsteer_proto.records import Finding

_MAX_LISTED = 12


def confidence_text(finding: Finding) -> str:
    share = finding.confidence or 0
    is_one_of_many = finding.cause.is_fault and len(finding.links) + len(finding.host_links) > 1
    text = "confidence over 99%" if share > 0.99 else f"confidence {share:.0%}"
    return text + " in the likeliest link" * (is_one_of_many and share <= 0.9)


def queue_pairs_hit(finding: Finding) -> str:
    shown = finding.queue_pairs[:_MAX_LISTED]
    groups = [
        f"{', '.join(str(qp.dest_qp) for qp in qps)} ({src} -> {dst})"
        for (src, dst), qps in groupby(shown, key=lambda qp: qp[:2])
    ]
    more = finding.queue_pair_count - len(shown)
    return "; ".join(groups + [f"and {more:,} more"] * bool(more)) or "none; only probes crossed it"


def print_findings(
    console: Console,
    findings: Sequence[Finding],
    when: Callable[[Finding], str],
    *,
    with_confidence: bool = False,
) -> None:
    console.print(Text("Findings", "bold"))
    for number, finding in enumerate(findings, start=1):
        lead = f"{number:>2}. "
        sure = "" if finding.confidence is None else f" {confidence_text(finding).capitalize()}."
        for index, line in enumerate(
            (
                finding.description + sure * with_confidence,
                f"QPs hit: {queue_pairs_hit(finding)}",
                when(finding),
            )
        ):
            indent = " " * len(lead)
            text = Text(
                textwrap.fill(
                    line, console.width, initial_indent=indent if index else lead, subsequent_indent=indent
                )
            )
            if index == 0:
                text.stylize("bold red", len(lead), len(lead) + len(line.partition(" on ")[0]))
            console.print(text, soft_wrap=True)
