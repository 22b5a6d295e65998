"""The settings of `rehash` and `hopper`. docs/simulator.md says how the defaults were tuned."""

from pydantic import Field

from hopsteer_runtime.settings import Settings
from hopsteer_sim.scenario.network import Milliseconds


class RivalSettings(Settings):
    rehash_round_ms: float = Field(default=20, ge=0.01, le=1000)
    rehash_slow_share: float = Field(default=0.43, gt=0, le=1)
    rehash_slow_rounds: int = Field(default=1, ge=1, le=1000)
    rehash_chance: float = Field(default=0.7, gt=0, le=1)
    rehash_explore_ms: Milliseconds = 1000
    rehash_explore_share: float = Field(default=0.9, gt=0, le=1)
    rehash_yield_chance: float = Field(default=0, ge=0, le=1)
    rehash_recovery_gain: float = Field(default=0.02, ge=0, le=1)
    rehash_idle_wait_ms: float = Field(default=20, ge=0, le=10_000)
    hopper_round_ms: float = Field(default=4, ge=0.001, le=1000)
    hopper_smoothing: float = Field(default=0.4, gt=0, le=1)
    hopper_slow_multiple: float = Field(default=5.2, ge=1, le=1000)
    hopper_better_share: float = Field(default=0.5, gt=0, le=1)
    hopper_chance: float = Field(default=0.15, gt=0, le=1)
