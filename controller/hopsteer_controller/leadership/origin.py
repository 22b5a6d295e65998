"""The key `format`: which version of the layout is under the prefix, and where its state came from."""

import json
from typing import NamedTuple

from hopsteer_controller.store import etcd_link as etcd
from hopsteer_controller.store.etcd_link import EtcdLink
from hopsteer_runtime.errors import BadInputError

KEY, VERSION = "format", 1


class Origin(NamedTuple):
    """`moved_from` is the digest of the SQLite state, if there was one. Until `is_whole`, nobody may lead."""

    moved_from: str | None = None
    is_whole: bool = True

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION} | self._asdict()).encode()


async def read_origin(link: EtcdLink) -> Origin | None:
    """`None` if the prefix has never been used."""
    record = await link.get(link.key(KEY))
    if record is None:
        return None
    place = f"{link.settings.prefix}{KEY} in etcd"
    try:
        fields = json.loads(record.value)
        if fields["version"] > VERSION:
            raise BadInputError(
                f"{place}: version {fields['version']} needs a newer release; this one reads {VERSION}"
            )
        return Origin(fields["moved_from"], fields["is_whole"])
    except (ValueError, LookupError, TypeError):
        raise BadInputError(f"{place} is not Hopsteer's; choose another etcd.prefix") from None


async def begin_empty(link: EtcdLink) -> None:
    key = link.key(KEY)
    await link.transact([etcd.last_written_at(key, 0)], [etcd.put(key, Origin().to_bytes())])
