"""Moves, for people and as JSON."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.text import Text

from hopsteer.views.output import print_json
from hopsteer.views.paths import format_path
from hopsteer.views.tables import make_console
from hopsteer_proto.move_text import describe_evidence, evidence_json, move_json
from hopsteer_proto.records import Move, NamedLink, Stage
from hopsteer_runtime.units import count_of, format_duration
from hopsteer_telemetry import Link, Path

_Names = dict[Link, NamedLink]


def _names(move: Move) -> _Names:
    pairs = zip(move.from_path + move.to_path, move.link_names, strict=False)
    return {link: name for link, name in pairs if name}


def _to_json(move: Move) -> dict[str, object]:
    return move_json(move) | {
        "host": move.host or None,
        "elapsed_ms": None if move.move_id is None else round(move.elapsed_ns / 1e6, 1),
        "after": evidence_json(move.after),
        "link_names": [link.to_json() | name.to_json() for link, name in _names(move).items()],
    }


def _route(path: Path, port: int | None, names: _Names) -> str:
    is_named = bool(path) and all(link in names for link in path)
    hops = " > ".join(names[link].source for link in path) if is_named else format_path(path).plain
    return f"port {port}" + (f", {hops}" if hops else "")


def _outcome(move: Move) -> Text:
    if move.stage is Stage.SHADOW:
        return Text("would have moved, but for shadow mode", "yellow")
    if move.stage is Stage.DECLINED:
        return Text(f"declined: {move.reason}", "dim")
    if move.stage is Stage.REQUESTED:
        return Text("requested; the job has not answered yet", "yellow")
    is_good = move.stage is Stage.JUDGED and move.after is None
    style = (
        "red" if move.stage is Stage.FAILED or move.reason == "worse" else "green" if is_good else "yellow"
    )
    return Text(f"{move.stage} after {format_duration(move.elapsed_ns)}: {move.reason}", style)


def _lines(move: Move) -> Iterator[tuple[str, str | Text]]:
    names = _names(move)

    def name(link: Link) -> str:
        return str(names.get(link, link))

    if move.evidence:
        epoch = "" if move.plan_epoch is None else f" (plan {move.plan_epoch})"
        yield "Evidence", describe_evidence(move.evidence, name) + epoch
    yield "From" if move.to_port else "On", _route(move.from_path, move.from_port, names)
    if move.to_port:
        yield "To", _route(move.to_path, move.to_port, names)
    outcome = _outcome(move)
    if move.after:
        outcome.append(f"; {describe_evidence(move.after, name)}")
    if move.repeats:
        outcome.append(f" (and {count_of(move.repeats, 'time')} since it was last logged)")
    yield "Outcome", outcome


def show_moves(moves: Sequence[Move], *, limit: int, with_declined: bool, as_json: bool) -> None:
    """`moves` are the latest first. People get them the other way, so that the latest ends the screen."""
    if as_json:
        print_json({"moves": list(map(_to_json, moves))})
        return
    console = make_console()
    if not moves:
        console.print("No moves." + ("" if with_declined else " --all adds the decisions not to move."))
    elif len(moves) == limit:
        console.print(f"The latest {limit:,}; --limit shows more.\n", style="dim")
    for move in reversed(moves):
        when = datetime.fromtimestamp(move.time_ns / 1e9).astimezone().isoformat(" ", "milliseconds")
        heading = filter(None, (when, move.host, move.job and f"job {move.job}", str(move.qp)))
        console.print("  ".join(heading), style="bold", soft_wrap=True)
        for label, text in _lines(move):
            console.print(Text.assemble(f"  {label:<9} ", text), soft_wrap=True)
