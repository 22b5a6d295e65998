"""Asks a running agent or collector for its status, or to freeze."""

import json
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from hopsteer_agent.defaults import STATUS_SOCKET_NAME
from hopsteer_runtime.errors import HopsteerError

_TIMEOUT_S = 5


class OlderAgentError(HopsteerError):
    """It hangs up on any line but "status"."""


class NotPermittedError(HopsteerError):
    """The daemon may well be running."""


def read_status(run_dir: Path, *, with_queue_pairs: bool = True) -> dict[str, Any]:
    return _ask(run_dir, "status" if with_queue_pairs else "overview")


def read_collector_status(folder: Path, *, in_agent: bool) -> dict[str, Any]:
    """`folder` is an agent's run folder, or else a collector's state folder."""
    answer = _ask(folder, "overview") if in_agent else _ask(folder, "overview", "collector", "--state-dir")
    if not answer.get("collector"):
        raise HopsteerError(f"the agent in {folder} runs no collector; its settings need a [collector] table")
    return {"name": answer["name"], **answer["collector"]}


def change_freezes(
    run_dir: Path, verb: Literal["freeze", "unfreeze"], jobs: Sequence[str] | None
) -> dict[str, Any]:
    """Returns the agent's overview. `None` stands for every freeze."""
    try:
        answer = _ask(run_dir, f"{verb} {json.dumps(jobs)}")
    except OlderAgentError as error:
        raise HopsteerError(f"{error}; to stop its moves, restart it with --mode shadow") from None
    if "error" in answer:
        raise HopsteerError(answer["error"])
    return answer


def _ask(run_dir: Path, line: str, daemon: str = "agent", flag: str = "--run-dir") -> dict[str, Any]:
    path = run_dir / STATUS_SOCKET_NAME
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(_TIMEOUT_S)
        try:
            sock.connect(str(path))
            sock.sendall(f"{line}\n".encode())
            with sock.makefile("rb") as stream:
                answer = stream.read()
            if not answer and line != "status":
                raise OlderAgentError(f"the {daemon} in {run_dir} hung up, as one of an older release does")
            return dict(json.loads(answer))
        except PermissionError:
            raise NotPermittedError(
                f"{path} is open only to the user that the {daemon} runs as; use sudo"
            ) from None
        except (FileNotFoundError, ConnectionRefusedError):
            raise HopsteerError(
                f"no {daemon} is running in {run_dir}; start one, or pass its {flag}"
            ) from None
        except (OSError, ValueError) as error:
            raise HopsteerError(f"the {daemon} in {run_dir} did not answer: {error}") from None
