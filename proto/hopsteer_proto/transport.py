"""gRPC settings that the controller and everything that calls it must agree on."""

import re
from pathlib import Path

import grpc

from hopsteer_runtime.addresses import check_grpc_target, is_local
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.tls_files import read_authorities, read_pair

MAX_RIDERS = 16
# A reply costs the server about as much as the report did, so receipts are occasional.
REPORTS_PER_RECEIPT, SLOWED_REPORTS_PER_RECEIPT = 4, 16

_KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    # Without this, a frozen peer goes unnoticed for a minute whatever the keepalive timeout.
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]
CHANNEL_OPTIONS = [*_KEEPALIVE_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
# For a channel that is kept. By default gRPC would soon wait two minutes before it tried a peer again.
REDIAL_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 1000)]
# A call's ID, which is the same for each attempt, and the mark of every attempt but the first.
CALL_HEADER, RETRY_HEADER = "hopsteer-call", "hopsteer-retry"
# How a standby's refusal begins.
STANDBY = "it is a standby"
SERVER_OPTIONS = [
    *_KEEPALIVE_OPTIONS,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Keepalive covers only connections with a call open, so an idle one whose host died would stay for ever.
    # It is closed after once to twice this long. A live client dials again at its next call.
    ("grpc.max_connection_idle_ms", 30_000),
    # Otherwise a second controller binds the same port with no error, and they split the agents.
    ("grpc.so_reuseport", 0),
    # Probing would grow each stream's window to megabytes, and all of that fills when the server is behind.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_channelz", 0),
    # Otherwise one long message leaves its connection reading into blocks of 64 kB, which trebles its memory.
    ("grpc.experimental.tcp_max_read_buffer_size", 8192),
    # A whole fleet reconnects after a restart; the defaults refuse streams past 1,000.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]
# The first that matches counts. A server that dislikes a client's certificate gives it no reason.
_HANDSHAKE_FAILURES = {
    "certificate has expired": "its TLS certificate has expired, or this host's clock is wrong",
    "certificate is not yet valid": "its TLS certificate is not yet valid, or this host's clock is wrong",
    "certificate purpose": "its TLS certificate is not one for a server",
    "CERTIFICATE_VERIFY_FAILED": "its TLS certificate is not signed by a CA trusted here; check --ca-file",
    "Hostname Verification|not in peer certificate": (
        "its TLS certificate is not for this name; dial a name that the certificate has"
    ),
    "WRONG_VERSION_NUMBER": "it does not use TLS; give it a certificate, or on loopback leave out --ca-file",
    "Socket closed|Connection reset|Broken pipe|ALERT|End of TCP stream|(Handshake read|Unwrap) failed": (
        "it hung up on the handshake; it may need TLS (--ca-file), "
        "or an unexpired client certificate from its own CA (--cert-file and --key-file)"
    ),
}


def channel_credentials(
    target: str, ca_file: Path | None, cert_file: Path | None = None, key_file: Path | None = None
) -> grpc.ChannelCredentials | None:
    """Gives `None`, for no TLS, only where the token would not leave this machine."""
    try:
        check_grpc_target(target)
    except ValueError as error:
        raise BadInputError(f"controller address: {error}") from None
    if (cert_file is None) != (key_file is None):
        raise BadInputError("a client certificate and its key must be given together")
    if not (ca_file or cert_file) and is_local(target):
        return None
    key, chain = read_pair(cert_file, key_file) if cert_file and key_file else (None, None)
    return grpc.ssl_channel_credentials(read_authorities(ca_file) if ca_file else None, key, chain)


def explain_failure(details: str | None) -> str:
    """Puts gRPC's account of a failed handshake into words that say what to change. Other text is kept."""
    details = details or ""
    if "failed to connect" in details:
        for sign, meaning in _HANDSHAKE_FAILURES.items():
            if re.search(sign, details):
                return meaning
    return details


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token}"),)
