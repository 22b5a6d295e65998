"""What keeps etcd from filling up, and a controller from joining it by mistake."""

import asyncio

import pytest

from hopsteer_controller.access.register import Register
from hopsteer_controller.access.register_file import REGISTER_FILE, write_register
from hopsteer_controller.leadership import candidacy
from hopsteer_controller.leadership.candidacy import Candidacy
from hopsteer_controller.leadership.membership import read_membership
from hopsteer_controller.leadership.move import move_state
from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_controller.leadership.shared_files import FILES, SharedFiles
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.store import receipts
from hopsteer_controller.store.etcd_link import EtcdLink, put
from hopsteer_controller.store.interface import StoreError, time_key
from hopsteer_controller.store.sqlite import DATABASE_FILE, SqliteStore
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.settings import load_settings
from hopsteer_runtime.units import SECOND_NS
from tests.support.daemons import eventually
from tests.support.etcd import needs_etcd
from tests.support.loops import in_a_loop
from tests.support.store_contract import keys_in, puts


def link_to(etcd, prefix, **settings):
    return EtcdLink(EtcdSettings(endpoints=etcd.addresses, prefix=prefix, **settings), timeout_s=20)


@pytest.fixture
def compact(monkeypatch, tmp_path):
    """Runs three whole rounds."""
    monkeypatch.setattr(candidacy, "_COMPACT_EVERY_S", 0)

    async def run(link):
        read, reads = link.range, [0]

        async def counted(key):
            reads[0] += 1
            if reads[0] > 3:
                raise EOFError
            return await read(key)

        link.range = counted
        with pytest.raises(EOFError):
            await Candidacy(link, "a", tmp_path).compact_for_ever()
        link.range = read

    return run


@needs_etcd
@in_a_loop
async def test_old_revisions_are_dropped_unless_that_is_turned_off(etcd, prefix, compact, caplog):
    async with link_to(etcd, prefix) as link, link_to(etcd, prefix, compact=False) as keeping:
        key = link.key("k")
        old, _ = [(await link.transact([], [put(key, value)])).header.revision for value in (b"1", b"2")]
        await compact(keeping)
        assert (await link.range(key, revision=old)).kvs[0].value == b"1"
        await compact(link)
        with pytest.raises(StoreError, match="has been compacted"):
            await link.range(key, revision=old)
        assert ((await link.get(key)).value, caplog.text) == (b"2", "")


@needs_etcd
@in_a_loop
async def test_a_refusal_to_compact_is_logged(etcd, prefix, compact, caplog):
    async with link_to(etcd, prefix) as link:
        really_compact = link.compact
        link.compact = lambda revision: really_compact(revision + 10**6)
        await compact(link)
    assert "cannot compact etcd" in caplog.text


@in_a_loop
async def test_receipts_last_a_day(tmp_path):
    state = State(ControllerSettings(state_dir=tmp_path, plan=False), None)
    keys = [time_key(state.clock_ns() - hours * 3600 * SECOND_NS) for hours in (25, 23)]
    await state.store.commit(puts(receipts.TABLE, keys))
    await state.audit.on_period(state.clock_ns())
    await state.audit.stop()
    assert await keys_in(state.store, receipts.TABLE) == keys[1:]
    await state.store.close()


@needs_etcd
@pytest.mark.parametrize("kept", ["isolations", "rules", "rules.json"])
@in_a_loop
async def test_what_was_never_moved_is_not_forgotten_for_want_of_an_audit_record(etcd, prefix, folder, kept):
    if kept.endswith(".json"):
        (folder / kept).write_text("{}")
    else:
        store = SqliteStore(folder / DATABASE_FILE)
        await store.commit(puts(kept, "a"))
        await store.close()
    async with link_to(etcd, prefix) as link:
        with pytest.raises(BadInputError, match="hopsteer move-state"):
            await asyncio.wait_for(Candidacy(link, "a", folder).win(), 30)


@needs_etcd
@in_a_loop
async def test_a_mistyped_prefix_does_not_make_a_second_leader(etcd, prefix, folder):
    async with link_to(etcd, prefix) as link, link_to(etcd, f"{prefix}typo") as other:
        await Candidacy(link, "a", folder).win()
        with pytest.raises(BadInputError, match=f"last used {prefix}; correct etcd.prefix"):
            await Candidacy(other, "a", folder).win()


@needs_etcd
@in_a_loop
async def test_a_request_that_reaches_etcd_late_does_not_empty_a_moved_state(
    etcd, prefix, folder, monkeypatch
):
    transact, sent = EtcdLink.transact, []

    async def repeat_earlier_ones(link, checks, operations):
        if any(b'"is_whole": true' in each.request_put.value for each in operations):
            await transact(link, *sent[1])  # the first after the election
        sent.append((checks, operations))
        return await transact(link, checks, operations)

    source = SqliteStore(folder / DATABASE_FILE)
    await source.commit(puts("isolations", "a"))
    await source.close()
    monkeypatch.setattr(EtcdLink, "transact", repeat_earlier_ones)
    async with link_to(etcd, prefix, lease_s=60) as link:
        await move_state(folder, link.settings)
        assert await link.get(link.key("records/isolations/a"))


@needs_etcd
@pytest.mark.parametrize("damaged", ["journal/whole", "records/audit/x", "records/audit/01"])
@in_a_loop
async def test_damage_in_etcd_is_named(etcd, prefix, folder, damaged):
    async with link_to(etcd, prefix, lease_s=60) as link:
        await link.transact([], [put(link.key(damaged), b"{}" if "x" in damaged else b"{")])
        office = await Candidacy(link, "a", folder).win()
        state = State(ControllerSettings(state_dir=folder, plan=False), None, shared_store=office.store)
        with pytest.raises(StoreError, match=r"(journal|audit).* is damaged"):
            await state.audit.start()
        await state.store.close()


@needs_etcd
@in_a_loop
async def test_a_register_that_etcd_lost_as_soon_as_it_was_written_is_put_back(etcd, prefix, folder):
    async with link_to(etcd, prefix) as link:
        files = SharedFiles(link, folder)
        await files.agree()
        write_register(folder, Register())
        await files.agree()
        assert await link.get(link.key(FILES + REGISTER_FILE))


@needs_etcd
@pytest.mark.parametrize(
    ("value", "logged"),
    [(b"n" * 32, "has changed in etcd; restart this controller"), (b"\xff", "in etcd is damaged")],
    ids=["rotated", "damaged"],
)
@in_a_loop
async def test_a_leader_says_that_etcd_has_a_secret_which_it_does_not_use(
    etcd, prefix, folder, caplog, value, logged
):
    async with link_to(etcd, prefix, lease_s=60) as link:
        leader = Candidacy(link, "a", folder)
        await leader.win()
        await link.transact([], [put(link.key(FILES + "operator.token"), value)])
        following = asyncio.create_task(leader.follow_files())
        await asyncio.to_thread(eventually, lambda: f"operator.token {logged}" in caplog.text)
        following.cancel()
    assert len(caplog.records) == 1


def test_a_membership_with_no_members_is_refused(folder):
    (folder / "etcd.json").write_text('{"version": 1, "etcd": {}, "agreed": {}}')
    with pytest.raises(BadInputError, match=r"etcd\.json: etcd: it has no endpoints"):
        read_membership(folder)


@pytest.mark.parametrize("typed", ["", " , "])
def test_blank_endpoints_do_not_mean_sqlite(typed):
    with pytest.raises(BadInputError, match=r"etcd\.endpoints: it is empty"):
        load_settings(ControllerSettings, None, {"etcd.endpoints": typed})
