"""Network addresses as people type them."""

import ipaddress
import socket
from typing import NamedTuple

MAX_CONTROLLERS = 8


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def canonical_ip(text: str) -> str:
    """Spells an address as the decoder does, so that the two compare equal."""
    family = socket.AF_INET6 if ":" in text else socket.AF_INET
    try:
        return socket.inet_ntop(family, socket.inet_pton(family, text.strip()))
    except (OSError, ValueError):
        raise ValueError(f"{text!r:.60} is not an IP address") from None


def canonical_network(text: str) -> str:
    """A lone address is a network of one."""
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError(f"{text!r:.60} is not an IP address or network") from None


def is_canonical_ip(text: str) -> bool:
    try:
        return canonical_ip(text) == text
    except ValueError:
        return False


def parse_endpoint(text: str) -> Endpoint:
    host, _, port = text.strip().rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    if (
        not host
        or (":" in host and not bracketed)
        or not port.isdecimal()
        or len(port) > 5
        or int(port) > 65535
    ):
        raise ValueError(f"{text!r:.60} is not HOST:PORT (write IPv6 as [::1]:4792)")
    return Endpoint(host[1:-1] if bracketed else host, int(port))


def parse_ip_endpoint(text: str) -> Endpoint:
    """For addresses used in the steering loop, which must never wait for a name look-up."""
    host, port = parse_endpoint(text)
    return Endpoint(canonical_ip(host), port)


def check_grpc_target(text: str) -> str:
    """Accepts HOST:PORT or unix:PATH."""
    if text.strip() == "unix:":
        raise ValueError("unix: needs a path after it")
    return text if text.startswith("unix:") else str(parse_endpoint(text))


def split_grpc_targets(text: str) -> list[str]:
    """Of one target, or several with commas between them."""
    parts = [part.strip() for part in text.split(",") if part.strip()] if "," in text else [text]
    try:
        targets = list(dict.fromkeys(map(check_grpc_target, parts or [text])))
    except ValueError:
        if not text.startswith("unix:") or "," not in text:
            raise
        return [text]  # the comma is part of a path
    if len(targets) > MAX_CONTROLLERS:
        raise ValueError(f"{len(targets)} addresses are given, and the limit is {MAX_CONTROLLERS}")
    return targets


def check_grpc_targets(text: str) -> str:
    return ",".join(split_grpc_targets(text))


def joined(value: object) -> object:
    """Lets several targets be written as a list."""
    is_list = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return ",".join(value) if is_list else value  # type: ignore[arg-type]


def is_local(grpc_targets: str) -> bool:
    """Whether traffic to these targets stays on the machine."""
    return all(map(_is_local, split_grpc_targets(grpc_targets)))


def _is_local(grpc_target: str) -> bool:
    if grpc_target.startswith("unix:"):
        return True
    host = parse_endpoint(grpc_target).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
