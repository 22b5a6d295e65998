"""The register's file. Commands change it and the controller only reads it, so neither needs the other."""

import fcntl
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hopsteer_controller.access.register import Issued, Register
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.textfile import MAX_TEXT_BYTES, write_private

log = logging.getLogger(__name__)

REGISTER_FILE = "credentials.json"
# It is in the state folder of a controller that uses etcd.
ETCD_FILE = "etcd.json"


def read_register(state_dir: Path) -> Register:
    return Register.read(state_dir / REGISTER_FILE) if _version_on_disk(state_dir) else Register()


def open_register(state_dir: Path) -> tuple[Register, Callable[[Register], None]]:
    """The register, and the way to save a change to it, which is through etcd if the controller uses that.

    Call it within `locked`.
    """
    if not (state_dir / ETCD_FILE).exists():
        return read_register(state_dir), partial(write_register, state_dir)
    from hopsteer_controller.leadership.shared_register import SharedRegister

    shared = SharedRegister(state_dir)
    shared.fetch()
    return read_register(state_dir), partial(write_register, state_dir, share=shared.store)


def write_register(state_dir: Path, register: Register, share: Callable[[str], None] | None = None) -> None:
    """Call it within `locked`."""
    text = register.to_text()
    if len(text) > MAX_TEXT_BYTES:
        raise HopsteerError(
            f"{REGISTER_FILE} would pass {MAX_TEXT_BYTES >> 20} MiB; use `revoke --forget` on old names"
        )
    if share:
        share(text)
    write_for_controller(state_dir / REGISTER_FILE, text)


def write_for_controller(path: Path, text: str) -> None:
    """What root writes under sudo must stay readable to a controller that runs as another user."""
    write_private(path, text)
    if os.geteuid() == 0:
        owner = path.parent.stat()
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


@contextmanager
def locked(state_dir: Path, *, creates: bool = False) -> Iterator[None]:
    """One command at a time changes credentials, and its changes outlast a power cut."""
    try:
        if creates:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise BadInputError(_no_folder(state_dir, error)) from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
        os.fsync(folder)
    except OSError as error:
        raise HopsteerError(f"cannot write {error.filename or state_dir}: {error.strerror}") from None
    finally:
        os.close(folder)


class RegisterWatch:
    """The register as it now stands. After a bad edit, the last good one stays in force."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        # One tuple, since a thread and the event loop both replace it.
        self._latest = _version_on_disk(state_dir), Issued(read_register(state_dir))

    @property
    def issued(self) -> Issued:
        return self._latest[1]

    def refresh(self) -> Issued:
        """Unless the file has changed, this costs one `stat`."""
        known, issued = self._latest
        version = None
        try:
            if (version := _version_on_disk(self._state_dir)) != known:
                issued = Issued(read_register(self._state_dir))
        except BadInputError as error:
            if version != known:
                log.error("%s; the credentials that were read before stay in force", error)
        self._latest = version, issued
        return issued


def _version_on_disk(state_dir: Path) -> tuple[int, ...] | None:
    """Empty if there is no file."""
    try:
        status = (state_dir / REGISTER_FILE).stat()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and state_dir.is_dir():
            return ()
        raise BadInputError(_no_folder(state_dir, error)) from None
    return status.st_ino, status.st_ctime_ns, status.st_size, status.st_uid


def _no_folder(state_dir: Path, error: OSError) -> str:
    return f"{state_dir}: {error.strerror}; run this as the controller's user, or pass --state-dir"
