"""A collector inside an agent. It shares the agent's keys, directory and feedback socket."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hopsteer_agent.collector.collector import Collector
from hopsteer_agent.feedback.datagrams import Feedback
from hopsteer_agent.feedback.peering import Peering
from hopsteer_agent.settings import AgentSettings, ControllerLinkSettings
from hopsteer_runtime.connection_file import read_directions
from hopsteer_runtime.errors import BadInputError

if TYPE_CHECKING:
    from hopsteer_agent.collector.reporter import Reporter
    from hopsteer_agent.uplink import Uplink


def embed_collector(
    settings: AgentSettings,
    addresses: Collection[str],
    peering: Peering,
    uplink: "Uplink | None",
    observe: Callable[[Feedback, int], None],
) -> Collector:
    """`observe` takes the news of the QPs that this host sends."""
    assert settings.collector

    def relay(items: Sequence[Feedback], now_ns: int) -> None:
        peering.channel.send(item for item in items if item.qp.src not in addresses)
        for item in items:
            if item.qp.src in addresses:
                observe(item, now_ns)

    reporter = _make_reporter(settings.collector.credentials, addresses, peering, uplink) if uplink else None
    return Collector(settings.collector, settings.telemetry, relay, reporter)


def _make_reporter(
    credentials: Path | None, addresses: Collection[str], peering: Peering, uplink: "Uplink"
) -> "Reporter":
    from hopsteer_agent.collector.reporter import HostReporter, Reporter

    if credentials is None:
        return HostReporter(uplink, addresses)
    issued = read_directions(credentials)
    if not (issued.name and issued.address and issued.token_file):
        raise BadInputError(f"collector.credentials: {credentials} was not issued with --role collector")
    link = {key: getattr(issued, key) for key in ControllerLinkSettings.model_fields}
    return Reporter.connect(issued.name, ControllerLinkSettings.model_construct(**link), peering)
