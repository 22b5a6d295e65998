"""The lines of `status` about the pace of reports, overload and shards."""

from collections.abc import Iterator

from hopsteer.views.screen import Line, listed
from hopsteer_proto.insight import FleetStatus
from hopsteer_runtime.units import SECOND_NS, count_of, format_duration

_MOST = 3


def pace_lines(status: FleetStatus) -> Iterator[Line]:
    if (status.report_interval_ns or 0) >= SECOND_NS:
        every = format_duration(status.report_interval_ns or 0)
        yield Line("Reports", f"routine ones every {every}, and urgent ones at once")
    if status.is_overloaded:
        yield Line("Overload", "routine reports are being shed; add shards, or give it more CPU", "bold red")
    if shards := status.shards:
        gone = [shard.name for shard in shards if not shard.connected]
        agents = count_of(sum(shard.agents for shard in shards), "agent")
        text = f"{len(shards) - len(gone):,} of {len(shards):,} connected, for {agents}"
        yield Line("Shards", text + f"; gone: {listed(gone, _MOST)}" * bool(gone), "yellow" if gone else "")
        if overloaded := [shard.name for shard in shards if shard.is_overloaded]:
            yield Line(
                "Shards", f"overloaded, and shedding routine reports: {listed(overloaded, _MOST)}", "bold red"
            )
