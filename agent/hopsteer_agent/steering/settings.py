"""The policy's thresholds. docs/agent.md explains each."""

from typing import Annotated, Literal

from pydantic import Field

from hopsteer_runtime.settings import ANY_CASE, Settings

Mode = Annotated[Literal["shadow", "canary", "active"], ANY_CASE]


class PolicySettings(Settings):
    # Four full-sized packets. A link that merely carries traffic holds one or two.
    queue_bytes: int = Field(default=16_000, ge=1, le=1 << 40)
    loss_ratio: float = Field(default=1e-4, gt=0, lt=1)
    margin: float = Field(default=0.5, gt=0, lt=1)
    patience_ms: int = Field(default=50, ge=1, le=600_000)
    hold_down_ms: int = Field(default=20, ge=1, le=600_000)
    longest_hold_down_ms: int = Field(default=30_000, ge=1, le=3_600_000)
    idle_wait_ms: int = Field(default=1000, ge=0, le=600_000)
    moves_per_s: float = Field(default=20, gt=0, le=10_000)
    probes_per_s: float = Field(default=500, ge=0, le=10_000)
    blind_rehash: bool = False
    blind_window_ms: int = Field(default=1000, ge=10, le=10_000)
    path_lifetime_s: int = Field(default=60, ge=1, le=86_400)
