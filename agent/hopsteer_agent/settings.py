"""The agent's and the collector's settings. docs/agent.md and docs/collector.md explain each."""

import ipaddress
import socket
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hopsteer_agent.defaults import RUN_DIR, SUMMARIES_PER_S
from hopsteer_agent.host.settings import HostSettings
from hopsteer_agent.steering.settings import Mode, PolicySettings
from hopsteer_proto.defaults import MAX_RULES, check_name, check_pattern
from hopsteer_proto.link_settings import ControllerLinkSettings as ControllerLinkSettings
from hopsteer_runtime.addresses import (
    canonical_ip,
    canonical_network,
    is_local,
    parse_ip_endpoint,
)
from hopsteer_runtime.folders import default_state_dir
from hopsteer_runtime.settings import ANY_CASE, ONE_OR_MANY, FilePath, Settings
from hopsteer_telemetry import DecoderOptions, Device, check_devices


def _address_or_network(text: str) -> str:
    return str(ipaddress.ip_network(text.strip(), strict=False)) if "/" in text else canonical_ip(text)


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


_IpEndpoint = Annotated[str, AfterValidator(lambda text: str(parse_ip_endpoint(text)))]
_Name = Annotated[str, AfterValidator(check_name)]


class CaptureSettings(Settings):
    enabled: bool = True
    interfaces: Annotated[list[str], ONE_OR_MANY, Field(max_length=128)] = []
    snap_bytes: int = Field(default=512, ge=128, le=16_384)
    ring_mb: int = Field(default=8, ge=1, le=1024)


class PeerSettings(Settings):
    addresses: Annotated[list[Annotated[str, AfterValidator(_address_or_network)]], ONE_OR_MANY]
    agent: _IpEndpoint | None = None


class RelaySettings(Settings):
    listen: _IpEndpoint | None = None
    key_file: FilePath | None = None
    peers: list[PeerSettings] = []


class FeedbackSettings(RelaySettings):
    advertise: _IpEndpoint | None = None
    summaries_per_s: int = Field(default=SUMMARIES_PER_S, ge=100, le=100_000)


class CollectorSettings(Settings):
    exporters: Annotated[
        list[Annotated[str, AfterValidator(canonical_network)]],
        ONE_OR_MANY,
        Field(min_length=1, max_length=16_384),
    ]
    listen: Annotated[list[_IpEndpoint], ONE_OR_MANY, Field(min_length=1, max_length=16)] = [
        "0.0.0.0:4739",
        "0.0.0.0:6343",
    ]
    buffer_mb: int = Field(default=32, ge=1, le=1000)
    summaries_per_s: int = Field(default=10_000, ge=100, le=100_000)
    queue_bytes: int = Field(default=PolicySettings.model_fields["queue_bytes"].default, ge=1, le=1 << 30)
    devices: Annotated[list[Device], ONE_OR_MANY, Field(max_length=16_384)] = []

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        check_devices(self.devices)
        hears_ipv6 = any(endpoint.startswith("[") for endpoint in self.listen)
        if not hears_ipv6 and (unheard := [network for network in self.exporters if ":" in network]):
            raise ValueError(
                f'the exporter {unheard[0]} needs an IPv6 address in listen, such as "[::]:4739"'
            )
        return self


class EmbeddedCollectorSettings(CollectorSettings):
    credentials: FilePath | None = None


class ProbeSettings(Settings):
    format: Annotated[Literal["auto", "ioam", "ifa", "hpcc", "plain"], ANY_CASE] = "auto"
    dscp: int = Field(default=0, ge=0, le=63)
    ioam_hops: int = Field(default=5, ge=1, le=12)
    backend: Annotated[Literal["auto", "verbs", "raw"], ANY_CASE] = "auto"
    verbs_library: str = Field(default="libibverbs.so.1", pattern=r"^[^\x00]+$")

    @model_validator(mode="after")
    def _need_raw_for_headers(self) -> Self:
        if self.backend == "verbs" and self.format not in ("auto", "plain"):
            raise ValueError(f'a NIC cannot write the {self.format} header; use backend = "raw"')
        return self


class MetricsSettings(Settings):
    listen: _IpEndpoint | None = None
    token_file: FilePath | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    public: bool = False

    @model_validator(mode="after")
    def _keep_private(self) -> Self:
        self.require_together("tls_cert", "tls_key")
        if self.public and self.token_file:
            raise ValueError("public means that no token is needed; set it or token_file, and not both")
        if self.listen and not (is_local(self.listen) or self.public or (self.tls_cert and self.token_file)):
            raise ValueError(
                f"listening on {self.listen} needs token_file, tls_cert and tls_key;"
                " or set metrics.public = true, and anyone who can connect may read the metrics"
            )
        return self


class AgentSettings(Settings):
    name: _Name = Field(default_factory=socket.gethostname, validate_default=True)
    mode: Mode = "shadow"
    canary_jobs: Annotated[
        list[Annotated[str, BeforeValidator(_number_as_text), AfterValidator(check_pattern)]],
        ONE_OR_MANY,
        Field(max_length=MAX_RULES),
    ] = []
    addresses: Annotated[
        list[Annotated[str, AfterValidator(canonical_ip)]], ONE_OR_MANY, Field(max_length=256)
    ] = []
    tick_ms: int = Field(default=10, ge=1, le=1000)
    run_dir: FilePath = RUN_DIR
    state_dir: FilePath = Field(default_factory=lambda: default_state_dir("agent"))
    seed: int | None = None
    capture: CaptureSettings = CaptureSettings()
    telemetry: Annotated[DecoderOptions, ANY_CASE] = DecoderOptions()
    feedback: FeedbackSettings = FeedbackSettings()
    probes: ProbeSettings = ProbeSettings()
    host: HostSettings = HostSettings()
    policy: PolicySettings = PolicySettings()
    controller: ControllerLinkSettings = ControllerLinkSettings()
    metrics: MetricsSettings = MetricsSettings()
    collector: EmbeddedCollectorSettings | None = None

    @model_validator(mode="after")
    def _need_controller(self) -> Self:
        if self.collector and self.collector.credentials and not self.controller.address:
            raise ValueError("collector.credentials needs a controller.address for the agent too")
        return self


class LoneCollectorSettings(Settings):
    name: _Name = Field(default_factory=socket.gethostname, validate_default=True)
    state_dir: FilePath = Field(default_factory=lambda: default_state_dir("collector"))
    collector: CollectorSettings
    telemetry: Annotated[DecoderOptions, ANY_CASE] = DecoderOptions()
    feedback: RelaySettings = RelaySettings()
    controller: ControllerLinkSettings = ControllerLinkSettings()
    metrics: MetricsSettings = MetricsSettings()
