"""What the daemons store, and read back after a crash, a full disk or someone's edit."""

import json
import sqlite3
from contextlib import closing

from hopsteer_agent.defaults import MOVE_LOG_NAME
from hopsteer_agent.feedback.datagrams import FeedbackCodec
from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.move_log_reader import MoveLogReader
from hopsteer_agent.scope_file import load_scope
from hopsteer_agent.steering.scope import Scope
from hopsteer_controller.access.register import Issued
from hopsteer_controller.access.register_file import ETCD_FILE, REGISTER_FILE, read_register
from hopsteer_controller.history import documents
from hopsteer_controller.isolation.cases import Case
from hopsteer_controller.leadership.membership import read_membership
from hopsteer_controller.rulebook import Rulebook
from hopsteer_controller.store.documents import from_document
from hopsteer_controller.store.interface import StoreError
from hopsteer_proto.isolations import AuditRecord, Isolation
from hopsteer_proto.json_form import to_json
from hopsteer_proto.records import Move
from tests.fuzz.file_targets import NOW_NS, Outcome, file_target, saved
from tests.fuzz.harness import Target
from tests.fuzz.mutations import mutate_json

_MOVES = "tests/release/0.1.0/agent/moves.jsonl"


def _read_move_log(path):
    reader = MoveLogReader(path.parent)
    json.dumps(to_json(list(reader.moves())))
    return Outcome("line skipped") if reader.unreadable_lines else None


def _read_scope(path):
    scope = Scope("active")
    load_scope(scope, path, has_controller=True)
    for kept in path.parent.glob("*.unreadable.*"):
        kept.unlink()
        assert scope.local_freezes == ("*",)
        return Outcome("host frozen")
    return None


def _read_directory(path):
    directory = Directory([], own_port=1)
    directory.load_cache(path)
    FeedbackCodec(directory.keys)
    return None if directory.learned_addresses else Outcome("ignored")


def _stored_records(run):
    kinds = {"isolations": Isolation, "isolation_cases": Case, "audit": AuditRecord}
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(saved("tests/controller/store-version-1.sql"))
        rows = database.execute("SELECT table_name, document FROM documents").fetchall()
    (run.folder / MOVE_LOG_NAME).write_text(saved(_MOVES))
    move = next(MoveLogReader(run.folder).moves())
    seeds = [{table: json.loads(text)} for table, text in rows if table in kinds]
    seeds += [{"history": form(move)} for form in (documents.plain, documents.packed)] * 3

    def read(data):
        """The store gives only objects, and the name of the table chooses the record."""
        try:
            ((table, document),) = json.loads(data).items()
            kind, _ = (kinds | {"history": Move})[table], document.keys()
        except (ValueError, AttributeError, KeyError, RecursionError):
            return "not a row"
        (documents.read if kind is Move else from_document)(kind, document, table)
        return "read"

    yield [json.dumps(seed).encode() for seed in seeds], read


_REGISTER = {
    "version": 1,
    "credentials": [
        {"name": name, "role": role, "sha256": digit * 64, "issued_ns": NOW_NS, "issued_by": "root"} | more
        for name, role, digit, more in (
            (
                "gpu1",
                "agent",
                "a",
                {"addresses": ["10.0.0.1"], "earlier_sha256": "c" * 64, "earlier_until_ns": 5},
            ),
            ("pod1", "collector", "b", {"networks": ["10.0.0.0/8"], "revoked_ns": NOW_NS}),
        )
    ],
    "changes": [
        {"time_ns": 1, "actor": "root", "action": "issue", "role": "agent", "names": ["gpu1"], "count": 1}
    ],
}
_SCOPE = {"version": 1, "local_freezes": ["a*"], "frozen_jobs": ["4711"], "canary_jobs": []}
_DIRECTORY = {"version": 1, "keys": ["k" * 32], "endpoints": {"10.0.0.1": "10.1.0.1:4792", "::1": "[::1]:9"}}

TARGETS = (
    file_target(
        "register",
        lambda path: Issued(read_register(path.parent)),
        [json.dumps(_REGISTER)],
        called=REGISTER_FILE,
        mutate=mutate_json,
    ),
    file_target(
        "rules",
        lambda path: Rulebook().load(path),
        [saved("tests/controller/first-release/rules.json")],
        mutate=mutate_json,
    ),
    file_target(
        "scope", _read_scope, [json.dumps(_SCOPE)], mutate=mutate_json, refusals=(), inputs=1000, quick=20
    ),
    file_target(
        "membership",
        lambda path: read_membership(path.parent),
        [saved("tests/release/0.2.0/etcd/etcd.json")],
        called=ETCD_FILE,
        mutate=mutate_json,
    ),
    file_target("directory", _read_directory, [json.dumps(_DIRECTORY)], mutate=mutate_json, refusals=()),
    file_target(
        "move-log",
        _read_move_log,
        [saved(_MOVES), *saved(_MOVES).splitlines()],
        called=MOVE_LOG_NAME,
        mutate=mutate_json,
        refusals=(),
    ),
    Target("stored-records", _stored_records, mutate_json, StoreError),
)
