"""Asks a running agent for its status."""

import json
import socket
from pathlib import Path
from typing import Any

from hopsteer_agent.defaults import STATUS_SOCKET_NAME
from hopsteer_runtime.errors import HopsteerError

_TIMEOUT_S = 5


def read_status(run_dir: Path) -> dict[str, Any]:
    path = run_dir / STATUS_SOCKET_NAME
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(_TIMEOUT_S)
        try:
            sock.connect(str(path))
            sock.sendall(b"status\n")
            with sock.makefile("rb") as stream:
                return dict(json.load(stream))
        except PermissionError:
            raise HopsteerError(f"{path} is open only to the user that the agent runs as") from None
        except (FileNotFoundError, ConnectionRefusedError):
            raise HopsteerError(
                f"no agent is running in {run_dir}; start one, or pass its --run-dir"
            ) from None
        except (OSError, ValueError) as error:
            raise HopsteerError(f"the agent in {run_dir} did not answer: {error}") from None
