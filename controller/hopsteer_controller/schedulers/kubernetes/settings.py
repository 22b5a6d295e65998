"""The Kubernetes adapter's settings. docs/kubernetes.md explains each."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from hopsteer_controller.access.listener_settings import ListenerSettings
from hopsteer_controller.schedulers.settings import AdapterSettings
from hopsteer_proto.defaults import check_pattern
from hopsteer_runtime.addresses import parse_endpoint
from hopsteer_runtime.settings import ONE_OR_MANY, FilePath, Settings

OFF = "off"

_DAY_S = 86_400


def _check_listen(text: str) -> str:
    return OFF if text.strip().lower() == OFF else str(parse_endpoint(text))


class LabelSettings(Settings):
    topology: bool = True
    health: bool = True
    settle_s: float = Field(default=120, ge=0, le=_DAY_S)


class GateSettings(Settings):
    gather_s: float = Field(default=5, ge=0, le=_DAY_S)
    incomplete_s: float = Field(default=300, ge=0, le=_DAY_S)
    patience_s: float = Field(default=15, ge=0, le=_DAY_S)
    wait_s: float = Field(default=0, ge=0)


class ExtenderSettings(ListenerSettings):
    listen: Annotated[str, AfterValidator(_check_listen)] = "127.0.0.1:7473"
    timeout_s: float = Field(default=0.5, ge=0.01, le=5)

    @model_validator(mode="after")
    def _keep_private(self) -> Self:
        self.require_tls_beyond_loopback(*[self.listen] * (self.listen != OFF))
        return self


class KubernetesSettings(AdapterSettings):
    kubeconfig: FilePath | None = None
    context: str | None = None
    accelerators: Annotated[
        list[Annotated[str, AfterValidator(check_pattern)]], ONE_OR_MANY, Field(max_length=64)
    ] = ["*/gpu", "gpu.intel.com/*", "huawei.com/Ascend*", "habana.ai/gaudi", "aws.amazon.com/neuron*"]
    labels: LabelSettings = Field(default_factory=LabelSettings)
    gates: GateSettings = Field(default_factory=GateSettings)
    extender: ExtenderSettings = Field(default_factory=ExtenderSettings)
