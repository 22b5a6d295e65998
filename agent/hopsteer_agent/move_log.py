"""Every move, made or declined, with its evidence: as JSON lines on disk, and in words in the log."""

import json
import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from logging.handlers import RotatingFileHandler
from pathlib import Path

from hopsteer_proto.move_text import describe_evidence, move_json
from hopsteer_proto.records import Move, Stage

log = logging.getLogger(__name__)

RECORD_VERSION = 1
OLDER_FILES = 4
_FILE_BYTES = 16 * 1024 * 1024


def _as_logged(move: Move) -> Move:
    """A move's evidence stands in its first line. Later lines hold only what was found afterwards."""
    is_later = move.move_id is not None and move.stage is not Stage.REQUESTED
    unix_ns = time.time_ns() - (time.monotonic_ns() - move.time_ns)
    return replace(move, time_ns=unix_ns, evidence=move.after if is_later else move.evidence)


class _QuietFile(RotatingFileHandler):
    """A full disk must not stop steering, nor print a traceback for every line."""

    errors_seen = 0

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not self.errors_seen:
            log.error("cannot write %s; further failures are only counted", self.baseFilename)
        self.errors_seen += 1


class MoveLog:
    def __init__(self, path: Path) -> None:
        self._stages: Counter[str] = Counter()
        self._file = _QuietFile(path, maxBytes=_FILE_BYTES, backupCount=OLDER_FILES, delay=True)

    @property
    def counters(self) -> dict[str, int]:
        return {**self._stages, "log_errors": self._file.errors_seen}

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def write(self, move: Move) -> None:
        event = _as_logged(move)
        self._stages[event.stage] += 1
        self._file.handle(
            logging.makeLogRecord({"msg": json.dumps({"version": RECORD_VERSION} | move_json(event))})
        )
        # Declines can number thousands in a congested fabric, so they go to the file alone.
        if event.stage not in (Stage.DECLINED, Stage.APPLIED, Stage.SEEN):
            verb = "would move" if event.stage is Stage.SHADOW else f"move {event.stage},"
            details = [] if event.evidence and event.reason == event.evidence.signal else [event.reason]
            details += [describe_evidence(event.evidence)] if event.evidence else []
            log.info(
                "%s: %s port %s -> %s: %s", event.qp, verb, event.from_port, event.to_port, "; ".join(details)
            )
