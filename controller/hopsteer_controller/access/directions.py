"""Tells commands on the controller's own machine how to reach it, and how other machines would."""

import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from hopsteer_controller.access.roles import Role
from hopsteer_controller.access.tls import OwnFiles, ServerTls
from hopsteer_runtime.addresses import Endpoint, is_local, parse_endpoint
from hopsteer_runtime.connection_file import CONNECTION_FILE, Directions
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import write_private
from hopsteer_runtime.tls_files import read_certificate

if TYPE_CHECKING:
    from cryptography import x509

log = logging.getLogger(__name__)

_WILDCARDS = ("::", "0.0.0.0")
_WARN_OF_EXPIRY = timedelta(days=30)


def leave_directions(
    state_dir: Path, grpc_address: str, tls: ServerTls | None, controllers: str | None = None
) -> None:
    """Call it once the server has its port. `controllers` are the addresses of all that share its etcd."""
    is_unix = grpc_address.startswith("unix:")
    directions = Directions(
        address=f"unix:{Path(grpc_address.removeprefix('unix:')).resolve()}" if is_unix else grpc_address,
        token_file=Path(Role.OPERATOR.token_file),
    )
    if tls:
        certificate, own = read_certificate(tls.cert), OwnFiles.under(state_dir)
        if (expiry := certificate.not_valid_after_utc) < datetime.now(UTC) + _WARN_OF_EXPIRY:
            log.warning("%s expires on %s", tls.cert, f"{expiry:%Y-%m-%d}")
        signers = (path for path in (own.ca, tls.cert, tls.client_ca) if path and _signed(path, certificate))
        directions = directions._replace(ca_file=next((path.absolute() for path in signers), None))
        if tls.client_ca and own.local.exists():
            directions = directions._replace(
                cert_file=Path(own.local.name), key_file=Path(own.local_key.name)
            )
        if not is_unix:
            directions = _with_certified_names(directions, parse_endpoint(grpc_address), certificate)
    if controllers:
        directions = directions._replace(address=controllers, public_address=None)
    try:
        write_private(state_dir / CONNECTION_FILE, directions.to_text())
    except OSError as error:
        log.warning("cannot write %s: %s", state_dir / CONNECTION_FILE, error.strerror)


def _with_certified_names(
    directions: Directions, listen: Endpoint, certificate: "x509.Certificate"
) -> Directions:
    """A client must dial a name that the certificate has."""
    from cryptography import x509

    names = [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress) and "*" not in str(name.value)
    ]
    targets = [str(Endpoint(name, listen.port)) for name in names]
    public = None if is_local(str(listen)) else next((t for t in targets if not is_local(t)), None)
    # To a client, loopback with no CA file means no TLS.
    takes_loopback = directions.ca_file and (listen.host in _WILDCARDS or is_local(str(listen)))
    choices = [
        *(target for target in targets if target == str(listen)),
        *(filter(is_local, targets) if takes_loopback else ()),
        *targets,
        str(listen),
    ]
    return directions._replace(address=choices[0], public_address=public)


def _signed(path: Path, certificate: "x509.Certificate") -> bool:
    from cryptography.exceptions import InvalidSignature

    try:
        certificate.verify_directly_issued_by(read_certificate(path))
    except (BadInputError, ValueError, TypeError, InvalidSignature):
        return False
    return True
