"""Who is calling. Importing this loads nothing heavy."""

from enum import StrEnum
from typing import NamedTuple


class Role(StrEnum):
    AGENT = "agent"
    COLLECTOR = "collector"
    SHARD = "shard"
    VIEWER = "viewer"
    SCHEDULER = "scheduler"
    OPERATOR = "operator"

    @property
    def token_file(self) -> str:
        """In the state folder. Whoever shares that token goes by this name."""
        return f"{self}.token"

    @property
    def is_daemon(self) -> bool:
        """Its holder states its name on a stream, and that must be its credential's and its certificate's."""
        return self in (Role.AGENT, Role.COLLECTOR, Role.SHARD)


class Caller(NamedTuple):
    """`name` is the credential's, and never something that the caller typed."""

    name: str
    role: Role

    @property
    def is_shared(self) -> bool:
        return self.name == self.role.token_file
