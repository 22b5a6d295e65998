"""The controller's settings. docs/controller.md explains each."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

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
from hopsteer_runtime.addresses import check_grpc_target, is_local, parse_endpoint
from hopsteer_runtime.folders import default_state_dir
from hopsteer_runtime.settings import FilePath, Settings

HTTP_OFF = "off"


def _check_http(text: str) -> str:
    return HTTP_OFF if text.strip().lower() == HTTP_OFF else str(parse_endpoint(text))


class ControllerSettings(Settings):
    grpc: Annotated[str, AfterValidator(check_grpc_target)] = CONTROLLER_ADDRESS
    http: Annotated[str, AfterValidator(_check_http)] = HTTP_ADDRESS
    state_dir: FilePath = Field(default_factory=lambda: default_state_dir("controller"))
    topology: FilePath | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_client_ca: FilePath | None = None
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
        self.require_together("tls_cert", "tls_key")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("tls_client_ca needs tls_cert and tls_key")
        for address in (self.grpc, self.http):
            if self.tls_cert is None and address != HTTP_OFF and not is_local(address):
                raise ValueError(
                    f"listening on {address} needs tls_cert and tls_key; only loopback may go without"
                )
        return self
