"""Listening Unix sockets in the agent's run folder."""

import socket
from pathlib import Path

from hopsteer_runtime.errors import HopsteerError


def listen_on(path: Path, kind: socket.SocketKind, *, mode: int, flag: str = "--run-dir") -> socket.socket:
    """The caller holds the folder's lock, so a socket already there is a dead process's."""
    sock = socket.socket(socket.AF_UNIX, kind)
    try:
        path.unlink(missing_ok=True)
        sock.bind(str(path))
        path.chmod(mode)  # before listening, so that nobody connects under the looser mode
        sock.listen(128)
    except OSError as error:
        sock.close()
        raise HopsteerError(f"cannot listen on {path}: {error.strerror or error}; change {flag}") from None
    sock.setblocking(False)
    return sock
