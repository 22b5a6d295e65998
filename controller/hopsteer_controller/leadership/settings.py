"""The [etcd] table. docs/high-availability.md explains each key."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hopsteer_runtime.addresses import is_local, parse_endpoint
from hopsteer_runtime.settings import PRINTABLE, ControllerAddresses, FilePath, Settings

_SCHEME = re.compile("^https?://", re.IGNORECASE)


def _as_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # As from a shell variable that is not set. The controller would lead on SQLite, beside etcd's leader.
    if not (parts := [part for part in value.split(",") if part.strip()]):
        raise ValueError("it is empty; give each member's HOST:PORT, or leave it out to use SQLite")
    return parts


def _check_endpoint(text: str) -> str:
    """It takes the URLs that etcd's own tools do. Only https needs remembering."""
    text = text.strip().rstrip("/")
    return "https://" * text.lower().startswith("https://") + str(parse_endpoint(_SCHEME.sub("", text)))


def _as_folder(prefix: str) -> str:
    return f"{prefix.rstrip('/')}/"


class EtcdSettings(Settings):
    endpoints: Annotated[
        list[Annotated[str, AfterValidator(_check_endpoint)]], BeforeValidator(_as_list), Field(max_length=16)
    ] = []
    prefix: Annotated[str, Field(min_length=1, max_length=200), PRINTABLE, AfterValidator(_as_folder)] = (
        "/hopsteer/"
    )
    name: Annotated[str, Field(min_length=1, max_length=253), PRINTABLE] | None = None
    controllers: ControllerAddresses | None = None
    # etcd grants no shorter lease with its default timers.
    lease_s: int = Field(default=5, ge=2, le=60)
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    username: Annotated[str, PRINTABLE] | None = None
    password_file: FilePath | None = None
    compact: bool = True

    @model_validator(mode="after")
    def _need_pairs(self) -> Self:
        self.require_together("cert_file", "key_file")
        self.require_together("username", "password_file")
        return self

    def uses_tls(self, endpoint: str) -> bool:
        """etcd holds the tokens, so only loopback may go without."""
        return bool(self.ca_file or self.cert_file or _SCHEME.match(endpoint)) or not is_local(endpoint)
