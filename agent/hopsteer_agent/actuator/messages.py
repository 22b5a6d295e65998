"""What a job may send. Unknown fields are ignored, so that newer jobs work with this agent."""

import json
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

from hopsteer_runtime.addresses import canonical_ip
from hopsteer_runtime.settings import PRINTABLE
from hopsteer_telemetry import PROBE_QP, QpKey

_Job = Annotated[str, Field(max_length=128), PRINTABLE]


class Hello(BaseModel):
    type: Literal["hello"]
    version: int
    verbs: bool = False
    job: _Job | None = None


class _AboutQp(BaseModel):
    src: Annotated[str, AfterValidator(canonical_ip)]
    dst: Annotated[str, AfterValidator(canonical_ip)]
    dest_qp: int = Field(ge=0, lt=PROBE_QP)

    @property
    def qp(self) -> QpKey:
        return QpKey(self.src, self.dst, self.dest_qp)


class Register(_AboutQp):
    type: Literal["register"]
    udp_sport: int = Field(ge=1, le=65_535)
    local_qp: int | None = Field(default=None, ge=0, lt=1 << 24)
    job: _Job | None = None
    announces_idle: bool = False


class RegisterVerbs(_AboutQp):
    type: Literal["register_verbs"]
    udp_sport: int = Field(ge=1, le=65_535)
    device: Annotated[str, Field(min_length=1, max_length=64), PRINTABLE]
    local_qp: int = Field(ge=0, lt=1 << 24)
    mover: str | None = Field(default=None, pattern="^[a-z0-9_]{1,32}$")


class Unregister(_AboutQp):
    type: Literal["unregister"]


class Idle(_AboutQp):
    type: Literal["idle"]
    for_ms: float = Field(default=0, ge=0, le=86_400_000)


class Acknowledge(_AboutQp):
    type: Literal["ack"]
    id: int
    error: str | None = Field(default=None, pattern="^E[A-Z0-9]{1,30}$")


_QP_KEY = TypeAdapter(QpKey)
JobMessage = Hello | Register | RegisterVerbs | Unregister | Idle | Acknowledge
JOB_MESSAGE: TypeAdapter[JobMessage] = TypeAdapter(Annotated[JobMessage, Field(discriminator="type")])


def qp_named_in(data: bytes) -> QpKey | None:
    """Lets the refusal of a faulty message say which QP it concerns."""
    try:
        message = json.loads(data)
        return _QP_KEY.validate_python({name: message[name] for name in QpKey._fields})
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
