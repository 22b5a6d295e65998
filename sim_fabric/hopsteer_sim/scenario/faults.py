"""The tables under `faults`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hopsteer_runtime.settings import Settings
from hopsteer_sim.scenario.network import Milliseconds
from hopsteer_topology.generators.shape import Gbps


class _Fault(Settings):
    at_ms: Milliseconds = 0
    until_ms: Milliseconds | None = None

    @model_validator(mode="after")
    def _end_after_start(self) -> Self:
        if self.until_ms is not None and self.until_ms <= self.at_ms:
            raise ValueError("until_ms must be later than at_ms")
        return self


class LinkFault(_Fault):
    source: str = Field(alias="from")
    to: str
    # Which of several parallel cables.
    cable: int = Field(default=0, ge=0)


class SilentLoss(LinkFault):
    kind: Literal["silent_loss"]
    rate: float = Field(ge=0, le=1)


class BlackHole(LinkFault):
    kind: Literal["black_hole"]


class SlowLink(LinkFault):
    kind: Literal["slow_link"]
    gbps: Gbps


class LinkDown(LinkFault):
    kind: Literal["link_down"]


class Flapping(LinkFault):
    kind: Literal["flapping"]
    down_ms: Milliseconds = Field(ge=0.01)
    up_ms: Milliseconds = Field(ge=0.01)


class NicFault(_Fault):
    kind: Literal["dead_nic", "pfc_storm"]
    host: str


AnyFault = SilentLoss | BlackHole | SlowLink | LinkDown | Flapping | NicFault
