"""A shard's settings. docs/scale.md explains each."""

import socket
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from hopsteer_proto.defaults import check_name
from hopsteer_proto.link_settings import ControllerLinkSettings
from hopsteer_runtime.addresses import check_grpc_target, is_local
from hopsteer_runtime.settings import FilePath, Settings

SHARD_ADDRESS = "127.0.0.1:7475"


class ShardSettings(Settings):
    name: Annotated[str, AfterValidator(check_name)] = Field(default_factory=socket.gethostname)
    grpc: Annotated[str, AfterValidator(check_grpc_target)] = SHARD_ADDRESS
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_client_ca: FilePath | None = None
    controller: ControllerLinkSettings = Field(default_factory=ControllerLinkSettings)

    @model_validator(mode="after")
    def _protect_tokens(self) -> Self:
        self.require_together("tls_cert", "tls_key")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("tls_client_ca needs tls_cert and tls_key")
        if self.tls_cert is None and not is_local(self.grpc):
            raise ValueError(
                f"listening on {self.grpc} needs tls_cert and tls_key; only loopback may go without"
            )
        if not self.controller.address:
            raise ValueError(
                "a shard needs its controller: give --credentials, or --controller and --token-file"
            )
        return self
