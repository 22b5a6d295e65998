"""Where daemons keep their files, and the lock that gives a folder to one process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hopsteer_runtime.errors import HopsteerError

SYSTEM_STATE_ROOT = Path("/var/lib/hopsteer")


def default_state_dir(daemon: str) -> Path:
    if os.geteuid() == 0:
        return SYSTEM_STATE_ROOT / daemon
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "hopsteer" / daemon


@contextmanager
def own_folder(folder: Path, *, mode: int, flag: str) -> Iterator[None]:
    """Creates the folder, and refuses it while another process owns it."""
    with ExitStack() as stack:
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True)
                folder.chmod(mode)
            lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HopsteerError(f"another process is using {folder}; stop it, or change {flag}") from None
        except OSError as error:
            raise HopsteerError(f"cannot use {folder}: {error.strerror}; change {flag}") from None
        yield
