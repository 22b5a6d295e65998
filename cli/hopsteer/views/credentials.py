"""What the credentials commands print. No token is ever among it."""

import shlex
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from hopsteer.views.output import print_json, warn
from hopsteer_controller.access.issuing import Outcome
from hopsteer_controller.access.register import Credential
from hopsteer_controller.access.roles import Role
from hopsteer_controller.access.tls import OwnFiles
from hopsteer_proto.defaults import CONTROLLER_ADDRESS
from hopsteer_runtime.addresses import is_local, parse_endpoint
from hopsteer_runtime.units import SECOND_NS, count_of

_PUBLIC_FIELDS = (
    *("name", "role", "addresses", "networks", "issued_ns", "issued_by"),
    *("certified_until_ns", "earlier_until_ns", "revoked_ns"),
)
_SHOWN_ADDRESSES = 2


def print_issued(outcome: Outcome, out: Path, *, as_json: bool) -> None:
    issued = outcome.issued
    if issued and is_local(outcome.address):
        warn(f"{outcome.address} is on this machine only; for others, listen beyond loopback with TLS")
    if as_json:
        items = [_to_json(item) | {"folder": str((out / item.name).absolute())} for item in issued]
        print_json({"issued": items, "skipped": outcome.skipped, "controller": outcome.address})
        return
    if outcome.skipped:
        print(f"Passed over {count_of(len(outcome.skipped), 'name')} with credentials.")
    if not issued:
        return
    first, is_one = issued[0], len(issued) == 1
    folder = out / (first.name if is_one else "NAME")
    print(f"Issued {first.role} credentials for {_names(issued)}, in {folder}. They dial {outcome.address}.")
    which = "that folder" if is_one else "each folder"
    if first.role is Role.AGENT:
        print(f"Move {which} to its host as /etc/hopsteer/credentials, and there run:")
        print("  hopsteer agent --credentials /etc/hopsteer/credentials")
    elif first.role is Role.COLLECTOR:
        print(f"Move {which} to its machine as /etc/hopsteer/collector-credentials, and there run:")
        print("  hopsteer collector --config FILE --credentials /etc/hopsteer/collector-credentials")
        print("For a collector in an agent, name the folder in the agent's collector.credentials.")
    elif first.role is Role.SHARD:
        print(f"Move {which} to its machine as /etc/hopsteer/shard-credentials, and there run:")
        print("  hopsteer shard --config FILE --credentials /etc/hopsteer/shard-credentials")
    else:
        print(f"Move {which} to its holder's ~/.config/hopsteer, or name it with --credentials.")


def print_list(credentials: Sequence[Credential], *, as_json: bool) -> None:
    from hopsteer.views.tables import make_console, print_table

    if as_json:
        print_json({"credentials": list(map(_to_json, credentials))})
    elif not credentials:
        print("None has been issued. The shared tokens are the .token files in the state folder.")
    else:
        rows = [
            (
                c.name,
                c.role,
                _standing(c),
                _day(c.issued_ns),
                c.issued_by,
                _day(c.certified_until_ns),
                _addresses(c),
            )
            for c in credentials
        ]
        print_table(
            make_console(), ("Name", "Role", "State", "Issued", "By", "Certified to", "Addresses"), rows
        )


def print_revoked(changed: Sequence[Credential], *, as_json: bool) -> None:
    if as_json:
        print_json({"revoked": [credential.name for credential in changed]})
    else:
        print(f"Revoked the credentials of {_names(changed)}." if changed else "They were already revoked.")


def print_certified(state_dir: Path, names: Sequence[str], expiry: datetime, *, as_json: bool) -> None:
    files = OwnFiles.under(state_dir.absolute())
    paths = {"tls_cert": str(files.cert), "tls_key": str(files.key), "tls_client_ca": str(files.ca)}
    if as_json:
        print_json(paths | {"names": names, "certified_until_ns": int(expiry.timestamp()) * SECOND_NS})
        return
    print(f"Certified {', '.join(names)} and loopback until {expiry:%Y-%m-%d}. Start the controller with:")
    print(f"  --grpc '[::]:{parse_endpoint(CONTROLLER_ADDRESS).port}'")
    for key, path in paths.items():
        remark = "    (optional: every caller then needs a certificate)" if key == "tls_client_ca" else ""
        print(f"  --{key.replace('_', '-')} {shlex.quote(path)}{remark}")


def _to_json(credential: Credential) -> dict[str, object]:
    return {field: getattr(credential, field) for field in _PUBLIC_FIELDS}


def _names(credentials: Sequence[Credential]) -> str:
    return credentials[0].name if len(credentials) == 1 else count_of(len(credentials), "name")


def _day(time_ns: int | None) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(time_ns // SECOND_NS)) if time_ns else "-"


def _standing(credential: Credential) -> str:
    if credential.is_revoked:
        return f"revoked {_day(credential.revoked_ns)}"
    if (credential.earlier_until_ns or 0) > time.time_ns():
        return f"valid, with the last to {_day(credential.earlier_until_ns)}"
    return "valid"


def _addresses(credential: Credential) -> str:
    places = credential.addresses or credential.networks
    more = len(places) - _SHOWN_ADDRESSES
    return ", ".join(places[:_SHOWN_ADDRESSES]) + (f" and {more} more" if more > 0 else "")
