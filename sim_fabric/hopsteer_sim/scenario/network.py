"""How NICs, switches, telemetry and the control loops behave."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hopsteer_runtime.settings import ANY_CASE, Settings

# A year.
Milliseconds = Annotated[float, Field(ge=0, le=3.2e10)]


class TransportSettings(Settings):
    congestion_control: Annotated[Literal["dcqcn", "hpcc", "none"], ANY_CASE] = "dcqcn"
    payload_bytes: int = Field(default=4000, ge=64, le=9216)
    timeout_ms: float = Field(default=16, ge=0.01, le=10_000)
    nak_rate_cut: float = Field(default=0.5, ge=0, le=0.9)
    increase_timer_us: float = Field(default=300, ge=1, le=1e6)
    target_utilisation: float = Field(default=0.95, ge=0.1, le=1)


class SwitchSettings(Settings):
    pfc: bool = True
    buffer_mib: float = Field(default=32, ge=0.25, le=65_536)
    ecn_min_bytes: int = Field(default=400_000, ge=0, le=1 << 40)
    ecn_max_bytes: int = Field(default=1_600_000, ge=1, le=1 << 40)
    ecn_probability: float = Field(default=0.2, gt=0, le=1)
    hash_qp_number: bool = False
    reroute_ms: Milliseconds = 1

    @model_validator(mode="after")
    def _order_thresholds(self) -> Self:
        if self.ecn_min_bytes >= self.ecn_max_bytes:
            raise ValueError("ecn_min_bytes must be less than ecn_max_bytes")
        return self


class TelemetrySettings(Settings):
    format: Annotated[Literal["ifa", "ioam", "hpcc"], ANY_CASE] = "ifa"
    sample_one_in: int = Field(default=512, ge=1, le=1 << 30)
    queue_depth: bool = True
    counters: Annotated[Literal["port", "qp", "none"], ANY_CASE] = "port"

    @model_validator(mode="after")
    def _keep_hpccs_queue(self) -> Self:
        if self.format == "hpcc" and not self.queue_depth:
            raise ValueError("the HPCC header has no way to leave out queue_depth")
        return self


class ControlSettings(Settings):
    tick_ms: float = Field(default=10, ge=0.01, le=1000)
    feedback_delay_ms: float = Field(default=1, ge=0, le=10_000)
    feedback_loss: float = Field(default=0, ge=0, le=1)
    move_latency_ms: float = Field(default=1, ge=0, le=10_000)
    steer_from_ms: Milliseconds = 0
    controller_period_ms: float = Field(default=1000, ge=1, le=1500)
