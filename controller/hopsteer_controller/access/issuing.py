"""Issues credentials: for each name a folder to copy, and its token's hash in the register."""

import os
import pwd
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hopsteer_controller.access.register import Credential, check_credential_name, digest_of
from hopsteer_controller.access.register_file import locked, open_register
from hopsteer_controller.access.roles import Role
from hopsteer_controller.access.tls import OwnFiles
from hopsteer_runtime.addresses import canonical_ip, check_grpc_targets, is_canonical_ip, is_local
from hopsteer_runtime.connection_file import CONNECTION_FILE, Directions, read_directions
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.textfile import read_text
from hopsteer_runtime.tls_files import read_authorities
from hopsteer_runtime.units import SECOND_NS

if TYPE_CHECKING:
    from hopsteer_controller.access.authority import Authority

MAX_NAMES_AT_ONCE = 65_536

_MAX_NETWORKS = 256
_HEADINGS = ("name", "host", "hostname", "hostnames", "node", "nodelist")
_FILES = {"token_file": "token", "ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}


@dataclass(frozen=True, kw_only=True)
class Order:
    """`holders` gives each name its NIC addresses, if it is to be held to some."""

    holders: Mapping[str, Sequence[str]]
    role: Role
    out: Path
    networks: Sequence[str] = ()
    address: str | None = None
    ca_file: Path | None = None
    days: int
    may_replace: bool = False
    skips_existing: bool = False
    overlap_ns: int = 0


class Outcome(NamedTuple):
    issued: list[Credential]
    skipped: list[str]
    address: str


class _Way(NamedTuple):
    """How the holders reach the controller."""

    address: str
    ca: str | None
    authority: "Authority | None"


def account_name() -> str:
    """Whoever runs this command, by the kernel's word. It remembers who logged in, even under sudo."""
    uids, names = [os.geteuid()], []
    with suppress(OSError, ValueError):
        uids.insert(0, int(Path("/proc/self/loginuid").read_text()))
    for uid in uids:
        with suppress(KeyError):
            names.append(ascii(pwd.getpwuid(uid).pw_name).strip("'"))
    return " as ".join(dict.fromkeys(names)) or f"uid {os.geteuid()}"


def read_holders(path: Path, role: Role) -> dict[str, list[str]]:
    """A name to a line, and after it any addresses, as typed or as a spreadsheet saves them."""
    holders: dict[str, list[str]] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if words := [word for word in map(_unquoted, re.split(r"[\s,;]+", line.partition("#")[0])) if word]:
            try:
                if not holders and words[0].lower() in _HEADINGS:
                    raise ValueError(f"{words[0]} looks like a heading; put # before it")
                if is_canonical_ip(words[0].lower()):
                    raise ValueError(f"it starts with the address {words[0]}, and needs a name before that")
                check_credential_name(words[0], role)
                holders.setdefault(words[0], []).extend(map(canonical_ip, words[1:]))
            except (ValueError, BadInputError) as error:
                raise BadInputError(f"{path}: line {number}: {error}") from None
    if not holders:
        raise BadInputError(f"{path}: holds no name")
    return holders


def _unquoted(word: str) -> str:
    return word.strip("\"'")


def issue(state_dir: Path, order: Order) -> Outcome:
    """If anything is refused, nothing is issued and no earlier folder is touched."""
    _check(order)
    with locked(state_dir):
        (register, save), way = open_register(state_dir), _find_way(state_dir, order)
        valid = {key for key, credential in register.by_name().items() if not credential.is_revoked}
        skipped = [name for name in order.holders if order.skips_existing and name.lower() in valid]
        names = [name for name in order.holders if not (order.skips_existing and name.lower() in valid)]
        if not names:
            return Outcome([], skipped, way.address)
        actor, now_ns = account_name(), time.time_ns()
        tokens = {name: secrets.token_hex(32) for name in names}
        credentials = [
            Credential(
                name=name,
                role=order.role,
                sha256=digest_of(token),
                issued_ns=now_ns,
                issued_by=actor,
                addresses=tuple(dict.fromkeys(order.holders[name])),
                networks=tuple(dict.fromkeys(order.networks)),
                certified_until_ns=now_ns + order.days * 86_400 * SECOND_NS if way.authority else None,
            )
            for name, token in tokens.items()
        ]
        register.issue(credentials, may_replace=order.may_replace, overlap_ns=order.overlap_ns)
        _check_places(order.out, names, state_dir)
        order.out.mkdir(mode=0o700, parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=order.out, prefix=".issuing-"))
        try:
            for name, token in tokens.items():
                _write_folder(staging / name, token, order, way)
            save(register)
        except BaseException:
            shutil.rmtree(staging)
            raise
        # From here on the tokens are in force, so a failure must leave their only copies in place.
        for name in names:
            _move_folder(staging / name, order.out / name)
        staging.rmdir()
        held = register.by_name()
        return Outcome([held[name.lower()] for name in names], skipped, way.address)


def revoke(state_dir: Path, names: Sequence[str], *, forget: bool) -> list[Credential]:
    with locked(state_dir):
        register, save = open_register(state_dir)
        if changed := register.revoke(names, forget=forget, actor=account_name(), now_ns=time.time_ns()):
            save(register)
        return changed


def _check(order: Order) -> None:
    if not 0 < len(order.holders) <= MAX_NAMES_AT_ONCE:
        raise BadInputError(f"give 1 to {MAX_NAMES_AT_ONCE:,} names, not {len(order.holders):,}")
    if order.networks and order.role is not Role.COLLECTOR:
        raise BadInputError("only a collector's credential takes --network")
    if len(order.networks) > _MAX_NETWORKS:
        raise BadInputError(f"give {_MAX_NETWORKS} networks at most")
    spellings: dict[str, str] = {}
    for name, addresses in order.holders.items():
        check_credential_name(name, order.role)
        if spellings.setdefault(name.lower(), name) != name:
            raise BadInputError(f"{spellings[name.lower()]} and {name} differ only in case")
        if addresses and order.role is not Role.AGENT:
            raise BadInputError(f"{name}: only an agent's credential takes addresses")


def _find_way(state_dir: Path, order: Order) -> _Way:
    known = read_directions(state_dir) if (state_dir / CONNECTION_FILE).exists() else Directions()
    address = order.address or known.public_address or known.address
    if not address:
        raise BadInputError(
            f"no controller has run in {state_dir}; start it, or pass --controller or --state-dir"
        )
    try:
        address = check_grpc_targets(address)
    except ValueError as error:
        raise BadInputError(f"controller address: {error}") from None
    own = OwnFiles.under(state_dir)
    has_authority = own.ca.exists()
    # A controller that has yet to listen beyond loopback will presumably do so with our own certificate.
    presumed = own.ca if has_authority and not (known.public_address or is_local(address)) else None
    ca_file = order.ca_file or known.ca_file or presumed
    authority = None
    if has_authority and (ca_file or not is_local(address)):
        from hopsteer_controller.access.authority import Authority

        authority = Authority.load(own)
    return _Way(address, read_authorities(ca_file).decode() if ca_file else None, authority)


def _check_places(out: Path, names: Sequence[str], state_dir: Path) -> None:
    """A folder is written over only if it holds earlier credentials, or nothing."""
    for folder in (out / name for name in names):
        if folder.exists() and not (
            folder.is_dir()
            and not folder.samefile(state_dir)
            and {path.name for path in folder.iterdir()} <= {CONNECTION_FILE, *_FILES.values()}
        ):
            raise HopsteerError(f"{folder} is in the way, and is not a folder of credentials; change --out")


def _write_folder(folder: Path, token: str, order: Order, way: _Way) -> None:
    is_daemon = order.role.is_daemon
    texts = {"token_file": f"{token}\n"} | ({"ca_file": way.ca} if way.ca else {})
    if way.authority:
        pair = way.authority.for_client(folder.name, order.days, is_host=is_daemon)
        texts |= {"cert_file": pair.certificate, "key_file": pair.key}
    paths = {key: Path(_FILES[key]) for key in texts}
    directions = Directions(folder.name if is_daemon else None, way.address, None, **paths)
    files = {_FILES[key]: text for key, text in texts.items()} | {CONNECTION_FILE: directions.to_text()}
    folder.mkdir(mode=0o700)
    for name, text in files.items():
        with open(folder / name, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(text)


def _move_folder(new: Path, place: Path) -> None:
    if not place.exists():
        new.rename(place)
        return
    for name in (CONNECTION_FILE, *_FILES.values()):
        if (new / name).exists():
            (new / name).replace(place / name)
        else:
            (place / name).unlink(missing_ok=True)
    new.rmdir()
