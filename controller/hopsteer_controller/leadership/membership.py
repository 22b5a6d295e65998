"""`etcd.json`, which says that a state folder belongs to a set of controllers on etcd."""

from pathlib import Path

from pydantic import field_validator

from hopsteer_controller.access.register_file import ETCD_FILE, write_for_controller
from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.stored_file import StoredFile


class Membership(StoredFile):
    """`etcd` is for `hopsteer credentials`. `agreed` has each file's digest when it last was as etcd's."""

    etcd: EtcdSettings
    agreed: dict[str, str]

    @field_validator("etcd")
    @classmethod
    def _need_members(cls, settings: EtcdSettings) -> EtcdSettings:
        if not settings.endpoints:
            raise ValueError("it has no endpoints")
        return settings


def read_membership(state_dir: Path) -> Membership | None:
    path = state_dir / ETCD_FILE
    try:
        return Membership.read(path) if path.exists() else None
    except BadInputError as error:
        raise BadInputError(f"{error}; a controller that starts without this file writes it again") from None


def write_membership(state_dir: Path, settings: EtcdSettings, agreed: dict[str, str]) -> None:
    paths = {key: value.absolute() for key, value in settings if isinstance(value, Path)}
    membership = Membership(etcd=settings.model_copy(update=paths), agreed=agreed)
    write_file(state_dir / ETCD_FILE, membership.model_dump_json(indent=1) + "\n")


def write_file(path: Path, text: str) -> None:
    try:
        write_for_controller(path, text)
    except OSError as error:
        raise HopsteerError(f"cannot write {path}: {error.strerror}") from None
