"""A shard's settings. docs/scale.md explains each."""

import socket
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from hopsteer_controller.access.listener_settings import ListenerSettings
from hopsteer_proto.defaults import SHARD_ADDRESS, check_name
from hopsteer_proto.link_settings import ControllerLinkSettings
from hopsteer_runtime.addresses import check_grpc_target


class ShardSettings(ListenerSettings):
    name: Annotated[str, AfterValidator(check_name)] = Field(default_factory=socket.gethostname)
    grpc: Annotated[str, AfterValidator(check_grpc_target)] = SHARD_ADDRESS
    controller: ControllerLinkSettings = Field(default_factory=ControllerLinkSettings)

    @model_validator(mode="after")
    def _protect_tokens(self) -> Self:
        self.require_tls_beyond_loopback(self.grpc)
        if not self.controller.address:
            raise ValueError(
                "a shard needs its controller: give --credentials, or --controller and --token-file"
            )
        return self
