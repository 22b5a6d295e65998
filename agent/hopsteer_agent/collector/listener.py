"""The UDP sockets that switches export to."""

import logging
import socket
from collections.abc import Sequence
from contextlib import ExitStack

from hopsteer_runtime.addresses import Endpoint, parse_ip_endpoint
from hopsteer_runtime.errors import HopsteerError
from hopsteer_runtime.units import format_bytes
from hopsteer_telemetry import DatagramReader, ExportDecoder

log = logging.getLogger(__name__)

# A few milliseconds of work, so that a flood on one socket holds up nothing else.
_DATAGRAMS_PER_READ = 1024
_SO_RCVBUFFORCE = 33  # Linux's; Python does not name it


class Listener:
    def __init__(self, endpoints: Sequence[str], *, buffer_bytes: int) -> None:
        """It binds at once, and raises HopsteerError if it cannot."""
        with ExitStack() as stack:
            sockets = [stack.enter_context(_bind(parse_ip_endpoint(text))) for text in endpoints]
            self.buffer_bytes = min(_enlarge(sock, buffer_bytes) for sock in sockets)
            self._readers = [DatagramReader(sock) for sock in sockets]
            self.close = stack.pop_all().close
        self.endpoints = [str(Endpoint(*sock.getsockname()[:2])) for sock in sockets]
        self.is_behind = False
        if self.buffer_bytes < buffer_bytes:
            log.warning(
                "the kernel gave exports a buffer of only %s, so bursts may overflow it;"
                " run `sysctl -w net.core.rmem_max=%d`",
                format_bytes(self.buffer_bytes),
                buffer_bytes,
            )

    @property
    def overflowed(self) -> int:
        return sum(reader.overflowed for reader in self._readers)

    def read_into(self, decoder: ExportDecoder, now_ns: int) -> int:
        counts = [reader.read_into(decoder, now_ns, _DATAGRAMS_PER_READ) for reader in self._readers]
        self.is_behind = max(counts) >= _DATAGRAMS_PER_READ
        return sum(counts)


def _bind(endpoint: Endpoint) -> socket.socket:
    try:
        with ExitStack() as stack:
            family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
            sock = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            if family == socket.AF_INET6:
                sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            sock.setblocking(False)
            sock.bind(endpoint)
            stack.pop_all()
    except OSError as error:
        raise HopsteerError(
            f"cannot listen for exports on {endpoint}: {error.strerror}; change collector.listen"
        ) from None
    return sock


def _enlarge(sock: socket.socket, size_bytes: int) -> int:
    """Returns the size that was granted. With CAP_NET_ADMIN, the system's limit does not apply."""
    try:
        sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, size_bytes)
    except OSError:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size_bytes)
    return sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2  # Linux doubles it, for its own records
