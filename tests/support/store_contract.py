"""What every store must do. A subclass gives the fixture `open_store`, which opens the same store anew."""

import asyncio

import pytest

from hopsteer_controller.store.interface import Change, StoreError, time_key
from tests.support.loops import in_a_loop


def puts(table, keys):
    return [Change(table, key, {"key": key}) for key in keys]


async def keys_in(store, table, **options):
    return [key for key, _ in await store.scan(table, **options)]


class StoreContract:
    @in_a_loop
    async def test_a_document_comes_back_as_it_went_in_after_reopening(self, open_store):
        document = {"text": "'; DROP TABLE documents; --\n\0é😀", "big": 2**64 - 1, "list": [0.1, None, True]}
        store = open_store()
        await store.commit([Change("a", "it's/%_", document), *puts("a", ["gone"]), *puts("a/b", ["c"])])
        await store.commit([Change("a", "gone", None), Change("a", "never there", None)])
        await store.close()
        store = open_store()
        assert await store.scan("a") == [("it's/%_", document)]
        assert [await store.get("a", key) for key in ("it's/%_", "it's", "b/c")] == [document, None, None]
        await store.close()

    @in_a_loop
    async def test_keys_sort_as_text_and_ranges_leave_out_their_end(self, open_store):
        store, keys = open_store(), ["10", "9", "Z", "a", "a/1", "ab", "é"]
        await store.commit(puts("t", reversed(keys)) + puts("u", ["a"]))
        assert await keys_in(store, "t") == keys
        assert await keys_in(store, "t", start="Z", end="ab") == ["Z", "a", "a/1"]
        assert await keys_in(store, "t", end="ab", reverse=True, limit=2) == ["a/1", "a"]
        assert await keys_in(store, "t", limit=0) == await keys_in(store, "t", end="") == []
        await store.close()

    @in_a_loop
    async def test_a_batch_that_fails_changes_nothing(self, open_store):
        store = open_store()
        await store.commit(puts("t", ["kept"]))
        with pytest.raises(StoreError):
            await store.commit(
                [Change("t", "kept", None), *puts("t", "a"), Change("t", "b", {"x": float("nan")})]
            )
        await store.commit(puts("t", ["later"]))
        assert await keys_in(store, "t") == ["kept", "later"]
        await store.close()

    @in_a_loop
    async def test_a_reader_sees_all_of_a_batch_or_none(self, open_store):
        async def write_and_read(number):
            await store.commit([Change("t", key, {"n": number}) for key in "abc"])
            return {document["n"] for _, document in await store.scan("t")}

        store = open_store()
        assert {len(seen) for seen in await asyncio.gather(*map(write_and_read, range(20)))} == {1}
        await store.close()

    @in_a_loop
    async def test_a_trim_goes_by_age_and_by_count_within_its_table(self, open_store):
        store, keys = open_store(), [time_key(n) for n in range(5000)]
        await store.commit(puts("t", keys) + puts("u", keys[:1]))
        assert await store.trim("t") == await store.trim("t", keep=5000) == 0
        assert await store.trim("t", before=keys[10], keep=4999) == 10
        assert await store.trim("t", before=keys[20], keep=3) == 4987
        assert await keys_in(store, "t") == keys[-3:]
        assert (await store.trim("t", keep=0), await keys_in(store, "u")) == (3, keys[:1])
        await store.close()
