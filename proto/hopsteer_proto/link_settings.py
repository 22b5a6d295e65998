"""The [controller] table of an agent, a collector or a shard. Importing this loads no gRPC."""

from typing import Self

from pydantic import model_validator

from hopsteer_runtime.settings import ControllerAddresses, FilePath, Settings


class ControllerLinkSettings(Settings):
    address: ControllerAddresses | None = None
    token_file: FilePath | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    @model_validator(mode="after")
    def _need_token(self) -> Self:
        if self.address and not self.token_file:
            raise ValueError("an address needs a token_file, which `hopsteer credentials issue` makes")
        self.require_together("cert_file", "key_file")
        return self
