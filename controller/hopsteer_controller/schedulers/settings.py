"""The settings that every adapter has. docs/schedulers.md explains each."""

from typing import Annotated

from pydantic import AfterValidator, Field

from hopsteer_proto.defaults import check_name
from hopsteer_runtime.settings import ControllerAddresses, FilePath, Settings


class ConnectionSettings(Settings):
    """`credentials` is an issued folder, and supplies what the others leave out."""

    credentials: FilePath | None = None
    address: ControllerAddresses | None = None
    token_file: FilePath | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None


class AdapterSettings(Settings):
    """With no `name`, it goes by its scheduler's kind."""

    name: Annotated[str, AfterValidator(check_name)] | None = None
    interval_s: float = Field(default=10, ge=0.1, le=3600)
    dry_run: bool = False
    controller: ConnectionSettings = Field(default_factory=ConnectionSettings)
