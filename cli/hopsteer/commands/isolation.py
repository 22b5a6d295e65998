"""`isolate`, `release`, `isolations`, `reset-breaker` and `audit`."""

import time
from contextlib import suppress
from itertools import islice

import click

from hopsteer.commands.connection import Connection, controller_flags
from hopsteer.commands.options import PATTERN, json_flag
from hopsteer.commands.subjects import blaming_input, join_words


def duration(text: str) -> int:
    """click takes the word for its help from this name."""
    from hopsteer_runtime.moments import parse_duration_s

    return parse_duration_s(text)


def _read_since_ns(text: str) -> int:
    from hopsteer_runtime.moments import parse_moment_ns

    with suppress(ValueError):  # a length of time may reach back before any date
        return max(0, time.time_ns() - duration(text) * 10**9)
    return parse_moment_ns(text, time.time_ns())


_subject_argument = click.argument(
    "subject", nargs=-1, required=True, metavar="NODE|LINK", callback=join_words
)
_cable_flag = click.option("--cable", is_flag=True, help="Both directions of the link, as with 'A <-> B'.")
_reason_flag = click.option(
    "--reason", default="", show_default=False, metavar="TEXT", help="Why; it goes into the audit log."
)


@click.command(short_help="Take a node or a link out of service.")
@_subject_argument
@_reason_flag
@_cable_flag
@click.option(
    "--for", "--expires", "expires_in_s", type=duration, help="Release it after this long, as in 2h."
)
@click.option("--dry-run", is_flag=True, help="Show the jobs and capacity affected, and change nothing.")
@click.option("--force", is_flag=True, help="Go past the caps.")
@controller_flags
@json_flag
def isolate(
    connection: Connection,
    subject: str,
    reason: str,
    cable: bool,
    expires_in_s: int | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Take a node or a link out of service. No job is stopped, and no switch is reconfigured.

    \b
    gpu7                    a node
    'leaf3 -> spine2'       one direction; also leaf3:PORT, or SWITCH_ID:PORT_ID
    'leaf3 <-> spine2'      the cable
    gpu7/mlx5_0             a NIC's cable
    """
    from hopsteer.views.isolation import show_isolated

    if not (reason.strip() or dry_run):
        raise click.UsageError("give a --reason, or see what it would do with --dry-run")
    with blaming_input(), connection.open() as client:
        outcome = client.isolate(
            subject, reason=reason, cable=cable, expires_in_s=expires_in_s, force=force, dry_run=dry_run
        )
    show_isolated(outcome, is_dry_run=dry_run, is_forced=force, as_json=as_json)


@click.command(short_help="Bring an isolated node or link back.")
@_subject_argument
@_reason_flag
@_cable_flag
@controller_flags
@json_flag
def release(connection: Connection, subject: str, reason: str, cable: bool, as_json: bool) -> None:
    """Bring an isolated node or link back. The automation then leaves that node alone for a while."""
    from hopsteer.views.isolation import show_released

    with blaming_input(), connection.open() as client:
        show_released(client.release(subject, reason=reason, cable=cable), as_json=as_json)


@click.command(short_help="List what is isolated, and what the automation wants.")
@controller_flags
@json_flag
def isolations(connection: Connection, as_json: bool) -> None:
    """List what is isolated, whether schedulers obeyed, and what the automation wants or holds back."""
    from grpc import StatusCode

    from hopsteer.views.isolation import show_isolations
    from hopsteer_proto.client import ControllerError

    with connection.open() as client:
        try:
            schedulers = client.schedulers()
        except ControllerError as error:
            if error.code is not StatusCode.UNIMPLEMENTED:
                raise
            schedulers = ()  # the controller is of an older release
        show_isolations(client.isolations(), client.automation(), schedulers, as_json=as_json)


@click.command("reset-breaker", short_help="Let automatic isolation go on after its breaker tripped.")
@_reason_flag
@controller_flags
@json_flag
def reset_breaker(connection: Connection, reason: str, as_json: bool) -> None:
    """Let automatic isolation go on. Hosts that `isolations` lists as held back go out, up to the caps."""
    from hopsteer.views.isolation import show_reset

    with connection.open() as client:
        before = client.automation()
        show_reset(before, client.reset_breaker(reason=reason), as_json=as_json)


@click.command(short_help="Show who changed what, and why.")
@click.option("--subject", type=PATTERN, default="*", help="Only this node or link, or those like 'gpu1*'.")
@click.option("--actor", type=PATTERN, default="*", help="Only this credential's acts, or 'controller'.")
@click.option(
    "--since",
    "since_ns",
    type=_read_since_ns,
    metavar="TIME",
    help="From this time, or for the last 2h, say.",
)
@click.option(
    "--limit", type=click.IntRange(1, 10_000_000), metavar="N", default=50, help="How many of the latest."
)
@controller_flags
@json_flag
def audit(
    connection: Connection, subject: str, actor: str, since_ns: int | None, limit: int, as_json: bool
) -> None:
    """Show the audit log: isolations, releases, refusals, the breaker, rules and credentials."""
    from hopsteer.views.audit import show_audit

    with connection.open() as client:
        found = client.audit(subject=subject, actor=actor, since_ns=since_ns or 0, page_size=limit + 1)
        records = list(islice(found, limit + 1))
    show_audit(records[:limit], has_more=len(records) > limit, as_json=as_json)


COMMANDS = [isolate, release, isolations, reset_breaker, audit]
