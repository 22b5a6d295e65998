"""The store in etcd, for the one controller that leads.

Each write is a transaction that checks two things: that the leader's key is still this tenure's, and that no
write has come since this store's last. The first fences off a deposed leader. The second makes a write safe
to send again, so one that went unanswered is repeated until its fate is known or the tenure ends.

A batch that is too large for one transaction goes into a journal first. One last key commits the journal, and
whoever leads then carries it out before anything is read.
"""

import asyncio
import json
import secrets
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from aetcd import rpc

from hopsteer_controller.leadership.tenure import DEPOSED, Tenure
from hopsteer_controller.store import etcd_link as etcd
from hopsteer_controller.store.documents import encode_document
from hopsteer_controller.store.etcd_link import EtcdAwayError, EtcdLink
from hopsteer_controller.store.interface import MAX_WAITING_CALLS, Change, Document, Store, StoreError
from hopsteer_runtime.daemon import run_together, to_its_end

_Result = TypeVar("_Result")
# A key's name under the prefix, and its text, or `None` to delete it.
_Write = tuple[str, str | None]

RECORDS, JOURNAL, LAST_WRITE = "records/", "journal/", "last_write"
_JOURNAL_PARTS, _JOURNAL_IS_WHOLE = f"{JOURNAL}parts/", f"{JOURNAL}whole"
_TRIM_STEP_KEYS = 2000
_AGAIN_AFTER_S = 0.1
_READ_TIMEOUT_S, _LONGEST_READ_TIMEOUT_S = 2, 30


class EtcdStore(Store):
    """`fence` is the check that holds while `tenure` does, and `revision` that of the election."""

    def __init__(self, link: EtcdLink, tenure: Tenure, fence: Any, revision: int) -> None:
        self._link, self._tenure, self._fence, self._revision = link, tenure, fence, revision
        self._turn = asyncio.Lock()
        self._calls: set[asyncio.Task[Any]] = set()
        self._may_have_journal = True

    async def scan(
        self,
        table: str,
        *,
        start: str = "",
        end: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> list[tuple[str, Document]]:
        if limit == 0 or (end is not None and end <= start):
            return []
        base = self._link.key(_name_of(table, ""))
        bounds = base + start.encode(), etcd.end_of(base) if end is None else base + end.encode()
        order = rpc.RangeRequest.DESCEND if reverse else rpc.RangeRequest.NONE
        found = await self._in_turn(lambda: self._read(*bounds, limit=limit or 0, sort_order=order))
        try:
            return [(row.key[len(base) :].decode(), json.loads(etcd.unpack(row))) for row in found.kvs]
        except ValueError as error:
            raise StoreError(f"a record of {table} in etcd is damaged: {error}") from None

    async def trim(self, table: str, *, before: str = "", keep: int | None = None) -> int:
        base, total = self._link.key(_name_of(table, "")), 0
        while deleted := await self._in_turn(lambda: self._delete_some(base, before, keep)):
            total += deleted
        return total

    async def close(self) -> None:
        await asyncio.gather(*self._calls, return_exceptions=True)

    async def write(self, *operations: Any) -> None:
        """For keys that are not records. They are fenced, and made once, as a commit is."""
        await self._in_turn(lambda: self._write(operations))

    async def _commit(self, changes: list[Change]) -> None:
        # etcd refuses a transaction that names a key twice.
        writes = {_name_of(table, key): _text_of(document) for table, key, document in changes}
        await self._in_turn(lambda: self._write_all(list(writes.items())))

    async def _in_turn(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        async def take_turn() -> _Result:
            async with self._turn:
                if self._may_have_journal:
                    await self._carry_out_journal()
                return await work()

        if len(self._calls) >= MAX_WAITING_CALLS:
            raise StoreError(f"{MAX_WAITING_CALLS:,} calls are waiting for etcd")
        # A write that was dropped halfway would leave its fate unknown.
        call = asyncio.create_task(take_turn())
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await to_its_end(call)

    async def _persist(self, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        """Tries until etcd answers, but no longer than the tenure lasts."""
        answers: list[_Result] = []

        async def until_answered() -> None:
            while not answers:
                try:
                    answers.append(await attempt())
                except EtcdAwayError:
                    await asyncio.sleep(_AGAIN_AFTER_S)

        if self._tenure.is_held():
            await run_together(until_answered(), self._tenure.ended())
        if not answers:
            raise StoreError(f"cannot use etcd: {DEPOSED}")
        return answers[0]

    async def _read(self, key: bytes, end: bytes = b"", **options: Any) -> Any:
        """A long read needs time, and a member that has frozen must not be given it."""
        timeouts_s = iter(range(_READ_TIMEOUT_S, _LONGEST_READ_TIMEOUT_S, 4))
        return await self._persist(
            lambda: self._link.range(key, end, timeout_s=next(timeouts_s, _LONGEST_READ_TIMEOUT_S), **options)
        )

    async def _write(self, operations: Sequence[Any]) -> None:
        key, mark = self._link.key(LAST_WRITE), secrets.token_hex(8).encode()
        checks = [self._fence, etcd.last_written_at(key, self._revision)]
        refusal = None
        try:
            done = await self._persist(
                lambda: self._link.transact(checks, [*operations, etcd.put(key, mark)])
            )
            if done.succeeded:
                self._revision = done.header.revision
                return
        except StoreError as error:
            refusal = error
        # An earlier attempt may have got through, and etcd carries out the write that exhausts its quota.
        try:
            last = next(iter((await self._read(key)).kvs), None)
        except StoreError as error:
            self._tenure.end(f"the fate of a write is unknown: {error}")
            raise
        if last and last.value == mark:
            self._revision = last.mod_revision
            return
        if refusal is None:
            self._tenure.end("etcd has fenced off its writes")
        raise refusal or StoreError(f"cannot write to etcd: {DEPOSED}")

    async def _write_all(self, writes: list[_Write]) -> None:
        steps = list(self._steps(writes))
        if len(steps) == 1:
            await self._write(steps[0])
            return
        journal, size = zlib.compress(json.dumps(writes).encode(), 1), etcd.MAX_REQUEST_BYTES
        await self._write(self._without_journal())
        for start in range(0, len(journal), size):
            key = self._link.key(f"{_JOURNAL_PARTS}{start:012d}")
            await self._write([etcd.put(key, journal[start : start + size])])
        await self._write([etcd.put(self._link.key(_JOURNAL_IS_WHOLE), b"")])
        self._may_have_journal = True
        with suppress(StoreError):  # it is committed, and the next call or the next leader goes on with it
            await self._carry_out(steps)

    async def _carry_out_journal(self) -> None:
        if (await self._read(self._link.key(_JOURNAL_IS_WHOLE))).kvs:
            base = self._link.key(_JOURNAL_PARTS)
            parts = (await self._read(base, etcd.end_of(base))).kvs
            try:
                steps = list(self._steps(json.loads(zlib.decompress(b"".join(p.value for p in parts)))))
            except (zlib.error, ValueError, TypeError, AttributeError):
                raise StoreError(f"{base.decode()} in etcd is damaged") from None
            await self._carry_out(steps)
        self._may_have_journal = False

    async def _carry_out(self, steps: list[list[Any]]) -> None:
        for step in [*steps, self._without_journal()]:
            await self._write(step)
        self._may_have_journal = False

    def _without_journal(self) -> list[Any]:
        base = self._link.key(JOURNAL)
        return [etcd.delete(base, etcd.end_of(base))]

    def _steps(self, writes: Sequence[_Write]) -> Iterator[list[Any]]:
        """Each fits in one transaction."""
        step: list[Any] = []
        size = 0
        for name, text in writes:
            key = self._link.key(name)
            operation = etcd.delete(key) if text is None else etcd.put(key, etcd.pack(text, name))
            size += operation.ByteSize()
            if step and (len(step) == etcd.MAX_OPERATIONS or size > etcd.MAX_REQUEST_BYTES):
                yield step
                step, size = [], operation.ByteSize()
            step.append(operation)
        yield step

    async def _delete_some(self, base: bytes, before: str, keep: int | None) -> int:
        oldest = await self._read(base, etcd.end_of(base), limit=_TRIM_STEP_KEYS, keys_only=True)
        surplus, bound = 0 if keep is None else oldest.count - keep, base + before.encode()
        keys = [row.key for number, row in enumerate(oldest.kvs) if number < surplus or row.key < bound]
        if keys:
            await self._write([etcd.delete(keys[0], keys[-1] + b"\0")])
        return len(keys)


def _name_of(table: str, key: str) -> str:
    return f"{RECORDS}{table.replace('%', '%25').replace('/', '%2F')}/{key}"


def _text_of(document: Document | None) -> str | None:
    try:
        return None if document is None else encode_document(document)
    except ValueError as error:
        raise StoreError(f"cannot write to etcd: {error}") from None
