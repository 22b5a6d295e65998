"""The `[host]` table of the agent's settings. docs/counters.md explains each."""

from pathlib import Path

from pydantic import Field

from hopsteer_agent.defaults import RDMA_SYSFS
from hopsteer_agent.host.jobs import PROC
from hopsteer_runtime.settings import FilePath, Settings


class HostSettings(Settings):
    sysfs: FilePath = RDMA_SYSFS
    proc: FilePath = PROC
    pod_logs: FilePath = Path("/var/log/pods")
    rdma_command: str = Field(default="rdma", pattern=r"^[^\x00]+$")
    counters_every_ms: int = Field(default=500, ge=10, le=2000)
    discover_every_ms: int = Field(default=5000, ge=50, le=600_000)
