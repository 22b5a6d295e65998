"""Reads an agent's move log back, and joins each move's lines."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from hopsteer_agent.defaults import MOVE_LOG_NAME
from hopsteer_agent.move_log import OLDER_FILES
from hopsteer_proto.records import Evidence, Move, Stage
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import Link, QpKey

# Any time zone can show these.
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


class _Line(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    version: Literal[1]
    time: Annotated[AwareDatetime, Field(ge=_EARLIEST, lt=_LATEST)]
    src: str
    dst: str
    dest_qp: int
    job: str | None
    move_id: int | None
    stage: Stage
    reason: str
    repeats: int
    from_port: int
    to_port: int | None
    from_path: tuple[Link, ...]
    to_path: tuple[Link, ...]
    evidence: Evidence | None
    plan_epoch: int | None = None


class MoveLogReader:
    """Gives moves at their last stage, the latest first. It reads no further back than it is asked to."""

    def __init__(self, state_dir: Path) -> None:
        if not state_dir.is_dir():
            raise BadInputError(f"{state_dir}: no such folder")
        self.unreadable_lines = 0
        self.last_problem = ""
        self._path = state_dir / MOVE_LOG_NAME

    def moves(self) -> Iterator[Move]:
        # Backwards, a move's last line comes first and waits here for its request.
        unmatched: dict[tuple[QpKey, int | None], Move] = {}
        for line in self._lines():
            key = (line.qp, line.move_id)
            if line.move_id is None:
                yield line
            elif line.stage is not Stage.REQUESTED:
                unmatched.setdefault(key, replace(line, evidence=None, after=line.evidence))
            else:
                last = unmatched.pop(key, line)
                yield replace(last, evidence=line.evidence, elapsed_ns=max(0, last.time_ns - line.time_ns))
        yield from unmatched.values()

    def _lines(self) -> Iterator[Move]:
        for suffix in ("", *(f".{number}" for number in range(1, OLDER_FILES + 1))):
            path = self._path.with_name(self._path.name + suffix)
            try:
                texts = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
            except FileNotFoundError:
                continue
            except OSError as error:
                raise BadInputError(f"{path}: {error.strerror}") from None
            for number, text in reversed(list(enumerate(texts, 1))):
                if not text.strip():
                    continue
                try:
                    fields = vars(_Line.model_validate_json(text))
                except ValidationError as error:  # a full disk or a crash can tear one
                    self.last_problem = self.last_problem or f"{path}: line {number}: {_describe(error)}"
                    self.unreadable_lines += 1
                    continue
                del fields["version"]
                qp = QpKey(fields.pop("src"), fields.pop("dst"), fields.pop("dest_qp"))
                yield Move(qp=qp, time_ns=round(fields.pop("time").timestamp() * 1000) * MS_NS, **fields)


def _describe(error: ValidationError) -> str:
    problem = error.errors()[0]
    if problem["loc"] == ("version",) and problem["type"] == "literal_error":
        return f"version {problem['input']!r:.20} is not one that this release reads"
    if not problem["loc"]:
        return "not a whole JSON object"
    return f"{problem['loc'][0]}: {problem['msg']}"
