"""Moves, for people and as JSON."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.text import Text

from hopsteer.views.output import one_line, print_json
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


def _is_timed(move: Move) -> bool:
    """A move is timed from its request, which holds the evidence and may have rotated out of the log."""
    return move.move_id is not None and move.evidence is not None


def _to_json(move: Move) -> dict[str, object]:
    return move_json(move) | {
        "host": move.host or None,
        "elapsed_ms": round(move.elapsed_ns / 1e6, 1) if _is_timed(move) else None,
        "after": evidence_json(move.after),
        "link_names": [link.to_json() | name.to_json() for link, name in _names(move).items()],
    }


def _route(path: Path, port: int | None, names: _Names) -> str:
    is_named = bool(path) and all(link in names for link in path)
    hops = " > ".join(names[link].source for link in path) if is_named else format_path(path).plain
    return f"port {port}" + (f", {hops}" if hops else "")


def _outcome(move: Move) -> tuple[str, str]:
    """The words, and their style."""
    if move.stage is Stage.SHADOW:
        return "shadow: it would have moved in active mode, or under a canary", "yellow"
    if move.stage is Stage.DECLINED:
        return f"declined: {move.reason}", "dim"
    if move.stage is Stage.REQUESTED:
        return "requested; the job has not answered yet", "yellow"
    is_good = move.stage is Stage.JUDGED and move.after is None
    style = (
        "red" if move.stage is Stage.FAILED or move.reason == "worse" else "green" if is_good else "yellow"
    )
    elapsed = f" after {format_duration(move.elapsed_ns)}" if _is_timed(move) else ""
    return f"{move.stage}{elapsed}: {move.reason}", style


def _lines(move: Move) -> Iterator[tuple[str, str, str]]:
    """Each has a label, words and a style."""
    names = _names(move)

    def name(link: Link) -> str:
        return str(names.get(link, link))

    if move.evidence:
        epoch = "" if move.plan_epoch is None else f" (plan {move.plan_epoch})"
        yield "Evidence", describe_evidence(move.evidence, name) + epoch, ""
    yield "From" if move.to_port else "On", _route(move.from_path, move.from_port, names), ""
    if move.to_port:
        yield "To", _route(move.to_path, move.to_port, names), ""
    outcome, style = _outcome(move)
    if move.after:
        outcome += f"; {describe_evidence(move.after, name)}"
    if move.repeats:
        outcome += f" (and {count_of(move.repeats, 'time')} since it was last logged)"
    yield "Outcome", outcome, style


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
        console.print(one_line("  ".join(heading)), style="bold", soft_wrap=True)
        for label, text, style in _lines(move):
            console.print(Text.assemble(f"  {label:<9} ", (one_line(text), style)), soft_wrap=True)
