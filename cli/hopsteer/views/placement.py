"""A placement, for people and for launchers."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from hopsteer.views.output import one_line, print_json, warn
from hopsteer.views.screen import Line, clock, print_rows, rows_of
from hopsteer.views.tables import make_console, print_table
from hopsteer_proto.json_form import to_json
from hopsteer_proto.placements import Placement
from hopsteer_runtime.units import count_of
from hopsteer_topology.hostlist import compress_hostlist

_MOST_ROWS = 24


def show_placement(placement: Placement, form: str) -> None:
    """`form` is text, json, hostlist, ranks or rankfile."""
    for text in placement.warnings:
        warn(one_line(text))
    ranks = [(share.node, local) for share in placement.shares for local in range(share.gpu_count or 1)]
    if form == "json":
        print_json(to_json(placement))
    elif form == "hostlist":
        print(placement.hostlist)
    elif form == "ranks":
        print("\n".join(node for node, _ in ranks))
    elif form == "rankfile":
        print("\n".join(f"rank {rank}={node} slot={local}" for rank, (node, local) in enumerate(ranks)))
    else:
        _print_text(placement)


def show_cancelled(job: str, nodes: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        print_json({"job": job, "nodes": list(nodes)})
    else:
        print(
            one_line(
                f"{job} no longer holds {compress_hostlist(nodes)}." if nodes else f"{job} held nothing."
            )
        )


def placement_lines(placement: Placement) -> Iterator[Line]:
    bottleneck = placement.bottleneck
    yield Line("Nodes", placement.hostlist, "bold")
    yield Line("Bottleneck", bottleneck.description)
    rate = f"about {bottleneck.gbps:.0f} Gb/s from each NIC" if bottleneck.gbps else ""
    slowdown = f"{bottleneck.slowdown:.2f} times as long to communicate as on an idle leaf" * bool(
        bottleneck.place
    )
    if rate or slowdown:
        yield Line("Bottleneck", f"Expect {', and '.join(filter(None, (rate, slowdown)))}.")
    yield from (Line("Why", reason) for reason in placement.reasons)


def _print_text(placement: Placement) -> None:
    console, lines = make_console(), list(placement_lines(placement))
    if placement.held_until_ns:
        lines.append(
            Line("Held", f"As {placement.job}, until it starts or until {clock(placement.held_until_ns)}.")
        )
    print_rows(console, rows_of(lines, console.width))
    rows, rank = [], 0
    for (leaf, gpus, nics, count), alike in groupby(
        placement.shares, lambda s: (s.leaf, s.gpus, s.nics, s.gpu_count)
    ):
        nodes = [share.node for share in alike]
        first, rank = rank, rank + len(nodes) * (count or 1)
        span = str(first) if first == rank - 1 else f"{first}-{rank - 1}"
        cells = span, leaf or "-", compress_hostlist(nodes), " ".join(gpus), " ".join(dict.fromkeys(nics))
        rows.append([one_line(cell) for cell in cells])
    width = 3 + any(row[3] for row in rows) + any(row[4] for row in rows)
    console.print()
    print_table(
        console,
        ("Ranks", "Leaf", "Nodes", "GPUs", "NICs")[:width],
        [row[:width] for row in rows[:_MOST_ROWS]],
    )
    if len(rows) > _MOST_ROWS:
        console.print(f"... and {count_of(len(rows) - _MOST_ROWS, 'more row')}; --json has all.")
