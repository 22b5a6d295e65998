"""The controller's settings. docs/controller.md explains each."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from hopsteer_controller.access.listener_settings import ListenerSettings
from hopsteer_controller.access.settings import AccessSettings
from hopsteer_controller.diagnosis.diagnoser import DEFAULT_QUEUE_BYTES, REMEMBER_S
from hopsteer_controller.gauges.settings import GaugeSettings
from hopsteer_controller.history.settings import HistorySettings
from hopsteer_controller.isolation.settings import IsolationSettings
from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_controller.outputs.influx.settings import InfluxSettings
from hopsteer_controller.outputs.settings import MqttSettings
from hopsteer_controller.placement.settings import PlacementSettings
from hopsteer_controller.planning import PLAN_LIFETIME_S
from hopsteer_proto.defaults import CONTROLLER_ADDRESS, HTTP_ADDRESS
from hopsteer_runtime.addresses import check_grpc_target, parse_endpoint
from hopsteer_runtime.folders import default_state_dir
from hopsteer_runtime.settings import FilePath

HTTP_OFF = "off"


def _check_http(text: str) -> str:
    return HTTP_OFF if text.strip().lower() == HTTP_OFF else str(parse_endpoint(text))


class ControllerSettings(ListenerSettings):
    grpc: Annotated[str, AfterValidator(check_grpc_target)] = CONTROLLER_ADDRESS
    http: Annotated[str, AfterValidator(_check_http)] = HTTP_ADDRESS
    state_dir: FilePath = Field(default_factory=lambda: default_state_dir("controller"))
    topology: FilePath | None = None
    period_ms: int = Field(default=1000, ge=50, le=1500)
    queue_bytes: int = Field(default=DEFAULT_QUEUE_BYTES, ge=1)
    remember_s: int = Field(default=REMEMBER_S, ge=5, le=3600)
    lossless: bool = False
    plan: bool = True
    plan_lifetime_s: int = Field(default=PLAN_LIFETIME_S, ge=4, le=600)
    access: AccessSettings = Field(default_factory=AccessSettings)
    etcd: EtcdSettings = Field(default_factory=EtcdSettings)
    gauges: GaugeSettings = Field(default_factory=GaugeSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    isolation: IsolationSettings = Field(default_factory=IsolationSettings)
    placement: PlacementSettings = Field(default_factory=PlacementSettings)
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    influxdb: InfluxSettings = Field(default_factory=InfluxSettings)

    @model_validator(mode="after")
    def _protect_tokens(self) -> Self:
        self.require_tls_beyond_loopback(self.grpc, *[self.http] * (self.http != HTTP_OFF))
        return self
