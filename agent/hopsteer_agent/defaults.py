"""Where jobs and operators find a running agent."""

from pathlib import Path

RUN_DIR = Path("/run/hopsteer")
ACTUATOR_SOCKET_NAME = "actuator.sock"
STATUS_SOCKET_NAME = "status.sock"
MOVE_LOG_NAME = "moves.jsonl"
SUMMARIES_PER_S = 1200
RDMA_SYSFS = Path("/sys/class/infiniband")
