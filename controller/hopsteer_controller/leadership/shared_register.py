"""How commands change the register: in etcd first, so that no takeover can undo a revocation."""

import asyncio
from pathlib import Path
from typing import Any

from hopsteer_controller.access.register_file import REGISTER_FILE
from hopsteer_controller.leadership.membership import read_membership, write_file
from hopsteer_controller.leadership.shared_files import FILES, publish
from hopsteer_controller.store import etcd_link as etcd
from hopsteer_controller.store.etcd_link import EtcdLink
from hopsteer_controller.store.interface import StoreError


class SharedRegister:
    def __init__(self, state_dir: Path) -> None:
        membership = read_membership(state_dir)
        assert membership
        self._path, self._settings = state_dir / REGISTER_FILE, membership.etcd
        self._record: Any = None

    def fetch(self) -> None:
        async def get() -> Any:
            async with EtcdLink(self._settings) as link:
                return await link.get(link.key(FILES + REGISTER_FILE))

        self._record = asyncio.run(get())
        if self._record:
            write_file(self._path, etcd.unpack(self._record))

    def store(self, text: str) -> None:
        async def put() -> int:
            async with EtcdLink(self._settings) as link:
                return await publish(link, REGISTER_FILE, text, self._record)

        if not asyncio.run(put()):
            raise StoreError("another command changed the credentials meanwhile; run this one again")
