"""`links --watch`. It outlasts the controller, and never passes off old news as live."""

import json
import time
from collections.abc import Iterator
from datetime import datetime

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hopsteer.views import links as view
from hopsteer.views.incidents import style_of, summary_text
from hopsteer.views.output import one_line, warn
from hopsteer.views.screen import clock
from hopsteer.views.tables import make_console
from hopsteer_proto.client import Client, ControllerError
from hopsteer_proto.events import EventKind
from hopsteer_proto.json_form import to_json
from hopsteer_proto.records import Health, LinkChange, LinkStatus
from hopsteer_runtime.units import count_of
from hopsteer_telemetry import Link

_PAUSE_S = 1
# However large the fabric, a watcher keeps the controller busy for no more of the time than this.
_BUSY_SHARE = 0.1
_TROUBLED = (Health.FAILED, Health.DEGRADED, Health.CONGESTED)
_MOST_TO_LIST_WHOLE = 2000


def _is_passing(error: ControllerError) -> bool:
    """A controller that is shutting down cancels its streams."""
    return error.is_unreachable or error.code.name == "CANCELLED"


def _catch_up(known: dict[Link, Health], statuses: list[LinkStatus]) -> Iterator[LinkChange]:
    for status in statuses:
        yield LinkChange(
            time_ns=status.since_ns or time.time_ns(),
            link=status.link,
            name=status.name,
            before=known.get(status.link, Health.UNKNOWN),
            health=status.health,
            reason=status.reason,
            finding_id=status.finding_id,
        )


def _news(client: Client, known: dict[Link, Health]) -> Iterator[LinkChange]:
    """It lists the links once subscribed, and after any gap, so that nothing falls between."""
    has_connected = is_connected = False
    while True:
        try:
            for event in client.watch(kinds=[EventKind.LINK]):
                if event.gap or not is_connected:
                    if has_connected and not is_connected:
                        warn("the controller is back")
                    has_connected = is_connected = True
                    yield from _catch_up(known, client.links())
                if event.link:
                    yield event.link
        except ControllerError as error:
            if not (has_connected and _is_passing(error)):
                raise
            if is_connected:
                warn(f"{error}; waiting for it")
        is_connected = False
        time.sleep(_PAUSE_S)


def print_changes(client: Client, *, as_json: bool) -> None:
    """It starts with each link that is not unknown, as a change from unknown."""
    known: dict[Link, Health] = {}
    for change in _news(client, known):
        before = known.get(change.link, Health.UNKNOWN)
        if change.health is before:
            continue
        known[change.link] = change.health
        if as_json:
            print(json.dumps(to_json(change) | {"before": before}), flush=True)
            continue
        when = datetime.fromtimestamp(change.time_ns / 1e9).astimezone().isoformat(timespec="seconds")
        parts = (when, str(change.name or change.link), f"{change.health} (was {before})", change.reason)
        print(one_line("  ".join(filter(None, parts))), flush=True)


def _table(client: Client, console: Console) -> list[Text]:
    status = client.status()
    count = sum(status.links.values())
    statuses = client.links(health=() if count <= _MOST_TO_LIST_WHOLE else _TROUBLED)
    incidents = [Text(one_line(summary_text(i)), style_of(i)) for i in status.worst_incidents]
    agents = f"{status.agents.get('fresh', 0):,} of {count_of(sum(status.agents.values()), 'agent')} fresh"
    room = max(1, console.height - 6 - len(incidents) - bool(incidents))
    scratch = Console(width=console.width, force_terminal=True, markup=False)
    with scratch.capture() as table:
        view.print_worst(scratch, statuses, room)
    return [
        Text(f"{agents}; {view.tally_text(status.links)}"),
        *incidents,
        Text(),
        *(
            Text.from_ansi(table.get().rstrip("\n")).split()
            if statuses
            else [Text("No link is in trouble." * bool(count))]
        ),
    ]


def keep_table_live(client: Client) -> None:
    console = make_console()
    rows, shown_ns, spent_s = _table(client, console), time.time_ns(), 0.0
    heading = Text(f"Links at {clock(shown_ns)}. Ctrl-C ends.", "bold")
    with Live(console=console, auto_refresh=False, screen=True) as live:
        while True:
            live.update(Text("\n", no_wrap=True, overflow="ellipsis").join([heading, *rows]), refresh=True)
            time.sleep(max(_PAUSE_S, spent_s / _BUSY_SHARE))
            began_s = time.monotonic()
            try:
                rows, shown_ns = _table(client, console), time.time_ns()
            except ControllerError as error:
                if not _is_passing(error):
                    raise
                heading = Text(
                    f"The controller does not answer. This is as of {clock(shown_ns)}.", "bold red"
                )
                rows, spent_s = [Text(row.plain, "dim") for row in rows], 0.0
            else:
                heading = Text(f"Links at {clock(shown_ns)}. Ctrl-C ends.", "bold")
                spent_s = time.monotonic() - began_s
