"""A path on one line."""

from collections.abc import Container, Iterable

from rich.text import Text

from hopsteer_telemetry import Link


def format_path(links: Iterable[Link], blamed: Container[object] = ()) -> Text:
    """A blamed link gets an asterisk as well as a colour."""
    hops = []
    for link in links:
        name = "?" if link.switch_id is None else str(link.switch_id)
        name += "" if link.egress_port is None else f":{link.egress_port}"
        hops.append(Text(f"{name}*", "bold red") if link in blamed else Text(name))
    return Text(" > ").join(hops)
