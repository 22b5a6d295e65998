"""The audit log, for people and as JSON."""

from collections.abc import Sequence
from datetime import datetime

from hopsteer.views.output import one_line, print_json
from hopsteer.views.tables import make_console, print_table
from hopsteer_proto.isolations import AuditRecord
from hopsteer_proto.json_form import to_json
from hopsteer_runtime.units import SECOND_NS


def local_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns // SECOND_NS).astimezone().isoformat(" ")


def _row(record: AuditRecord) -> list[str]:
    notes = [record.reason, f"({record.detail})" if record.reason and record.detail else record.detail]
    subject = "fleet" if record.subject == "*" else record.subject
    cells = (record.actor, record.action.replace("_", " "), subject, " ".join(filter(None, notes)))
    return [local_time(record.time_ns), *map(one_line, cells)]


def show_audit(records: Sequence[AuditRecord], *, has_more: bool, as_json: bool) -> None:
    if as_json:
        print_json({"records": to_json(records), "has_more": has_more})
        return
    console = make_console()
    if not records:
        console.print("The audit log has no such record.")
        return
    if has_more:
        console.print(f"These are the latest {len(records):,}; --limit shows more.", style="dim")
    print_table(console, ("Time", "Actor", "Action", "Subject", "Reason"), map(_row, reversed(records)))
