"""The [access] table. docs/access.md explains each key."""

from pydantic import Field

from hopsteer_runtime.settings import Settings


class AccessSettings(Settings):
    shared_agent_token: bool = True
    agent_time_share: float = Field(default=0.25, ge=0.001, le=1)
    # A collector does the work of many agents.
    collector_time_share: float = Field(default=0.5, ge=0.001, le=1)
