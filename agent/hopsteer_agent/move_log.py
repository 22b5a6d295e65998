"""Every move, made or declined, with its evidence: as JSON lines on disk, and in words in the log."""

import json
import logging
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

from hopsteer_agent.steering.actions import Evidence, MoveEvent, Stage
from hopsteer_runtime.units import format_bytes, format_rate, format_share

log = logging.getLogger(__name__)

RECORD_VERSION = 1
_FILE_BYTES = 16 * 1024 * 1024
_OLDER_FILES = 4


def describe_evidence(evidence: Evidence) -> str:
    place = " or ".join(str(link) for link in evidence.links)
    if evidence.signal == "loss":
        return f"{format_share(evidence.loss_ratio)} loss at {place}"
    if evidence.signal == "queue":
        return f"{format_bytes(evidence.backlog_bytes)} queued at {place}"
    return f"{format_rate(evidence.qp_bps)} of the {format_rate(evidence.link_bps)} that fills {place}"


def to_record(event: MoveEvent) -> dict[str, object]:
    evidence = event.evidence
    age_s = (time.monotonic_ns() - event.time_ns) / 1e9
    return {
        "version": RECORD_VERSION,
        "time": datetime.fromtimestamp(time.time() - age_s, UTC).isoformat(timespec="milliseconds"),
        **event.qp._asdict(),
        "job": event.job,
        "move_id": event.move_id,
        "stage": event.stage,
        "reason": event.reason,
        "repeats": event.repeats,
        "from_port": event.from_port,
        "to_port": event.to_port,
        "from_path": [link.to_json() for link in event.from_path],
        "to_path": [link.to_json() for link in event.to_path],
        "evidence": evidence and vars(evidence) | {"links": [link.to_json() for link in evidence.links]},
    }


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
        self._file = _QuietFile(path, maxBytes=_FILE_BYTES, backupCount=_OLDER_FILES, delay=True)

    @property
    def counters(self) -> dict[str, int]:
        return {**self._stages, "log_errors": self._file.errors_seen}

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def write(self, event: MoveEvent) -> None:
        self._stages[event.stage] += 1
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(to_record(event))}))
        # Declines can number thousands in a congested fabric, so they go to the file alone.
        if event.stage not in (Stage.DECLINED, Stage.APPLIED, Stage.SEEN):
            verb = "would move" if event.stage is Stage.SHADOW else f"move {event.stage},"
            details = [] if event.evidence and event.reason == event.evidence.signal else [event.reason]
            details += [describe_evidence(event.evidence)] if event.evidence else []
            log.info(
                "%s: %s port %s -> %s: %s", event.qp, verb, event.from_port, event.to_port, "; ".join(details)
            )
