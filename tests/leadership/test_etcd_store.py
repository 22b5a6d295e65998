"""The store and the election against a real etcd, with its default limits."""

import asyncio
import random
from contextlib import asynccontextmanager

import pytest
from aetcd import rpc

from hopsteer_controller.access.authority import Authority
from hopsteer_controller.leadership.election import Election
from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_controller.store.etcd_link import EtcdAwayError, EtcdLink, delete, end_of
from hopsteer_controller.store.interface import Change, StoreError
from tests.support.daemons import free_port
from tests.support.etcd import QUICK, EtcdCluster, needs_etcd
from tests.support.loops import in_a_loop
from tests.support.store_contract import StoreContract, keys_in, puts

pytestmark = needs_etcd


@pytest.fixture
def settings(etcd, prefix):
    return EtcdSettings(endpoints=etcd.addresses, prefix=prefix, lease_s=60)


@asynccontextmanager
async def leading(settings):
    async with EtcdLink(settings, timeout_s=20) as link:
        election = Election(link, "a")
        while not (office := await election.stand()):  # a resignation is not waited for to its end
            await asyncio.sleep(0.05)
        async with election.holding(office):
            yield link, office


class Reopened:
    """It is elected on its first call, and resigns when it is closed."""

    def __init__(self, settings):
        self._leading, self._entering = leading(settings), None

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self._entering = self._entering or asyncio.ensure_future(self._leading.__aenter__())
            return await getattr((await self._entering)[1].store, name)(*arguments, **options)

        return call

    async def close(self):
        await self._leading.__aexit__(None, None, None)


class TestEtcd(StoreContract):
    @pytest.fixture
    def open_store(self, settings):
        return lambda: Reopened(settings)


@in_a_loop
async def test_a_deposed_leader_that_does_not_know_it_is_fenced_off(settings):
    async with EtcdLink(settings) as link:
        old, rival = await Election(link, "a").stand(), Election(link, "b")
        assert (await rival.stand(), rival.leader) == (None, "a")
        await link.revoke(old.lease)
        new = await rival.stand()
        assert (old.tenure.is_held(), new.tenure.term > old.tenure.term) == (True, True)
        with pytest.raises(StoreError, match="no longer leads"):
            await old.store.commit(puts("t", "a"))
        assert (old.tenure.is_held(), await keys_in(new.store, "t")) == (False, [])
        assert not await link.renew(old.lease)


@in_a_loop
async def test_a_renewal_that_cannot_be_sent_does_not_cancel_its_caller(settings):
    async with EtcdLink(settings) as link:
        leases = link._members[0].lease
        keep_alive = leases.LeaseKeepAlive
        leases.LeaseKeepAlive = lambda _, **options: keep_alive((1 / 0 for _ in "x"), **options)
        with pytest.raises(EtcdAwayError):
            await link.renew(await link.grant(60))


@in_a_loop
async def test_the_term_rises_even_after_etcd_has_lost_everything(settings):
    async with leading(settings) as (link, first):
        await link.transact([], [delete(link.key(""), end_of(link.key("")))])
    async with leading(settings) as (_, second):
        assert second.tenure.term > first.tenure.term


@in_a_loop
async def test_a_write_whose_answer_is_lost_is_made_once_and_acknowledged(settings):
    async with leading(settings) as (link, office):
        transact, lost = link.transact, []

        async def lose_first_answer(*arguments):
            answer = await transact(*arguments)
            if not lost:
                lost.append(answer)
                raise EtcdAwayError("lost")
            return answer

        link.transact = lose_first_answer
        await office.store.commit(puts("t", "a"))
        await office.store.commit(puts("t", "b"))
        assert (await link.get(link.key("records/t/a"))).version == 1


@pytest.mark.parametrize("writes", range(1, 6))
@in_a_loop
async def test_a_large_batch_is_whole_or_absent_wherever_its_leader_dies(settings, writes):
    keys = [f"{number:03d}" for number in range(300)]
    async with leading(settings) as (link, office):
        transact, left = link.transact, iter(range(writes - 1, -1, -1))

        async def die_in_the_end(*arguments):
            answer = await transact(*arguments)
            if not next(left):
                office.tenure.end("it died")
            return answer

        link.transact = die_in_the_end
        (failure,) = await asyncio.gather(office.store.commit(puts("t", keys)), return_exceptions=True)
    async with leading(settings) as (_, office):
        assert await keys_in(office.store, "t") == ([] if failure else keys)
        assert bool(failure) == (writes < 3)


@in_a_loop
async def test_a_batch_may_pass_the_request_limit_but_one_record_may_not(settings):
    noise = random.Random(1).randbytes(1_500_000).hex()
    async with leading(settings) as (_, office):
        await office.store.commit([Change("t", key, {"x": noise[:1_500_000]}) for key in "ab"])
        with pytest.raises(StoreError, match="over etcd's limit"):
            await office.store.commit([*puts("t", "c"), Change("t", "d", {"x": noise})])
        assert await office.store.scan("t") == [(key, {"x": noise[:1_500_000]}) for key in "ab"]


@in_a_loop
async def test_tls_a_password_and_a_member_that_is_down(tmp_path):
    authority, files = Authority.create(), {}
    pairs = (
        authority.pair,
        authority.for_server(["localhost"], 1),
        authority.for_client("c", 1, is_host=False),
    )
    for name, pair in zip(("ca", "server", "client"), pairs, strict=True):
        for suffix, text in (("pem", pair.certificate), ("key", pair.key)):
            files[f"{name}.{suffix}"] = tmp_path / f"{name}.{suffix}"
            files[f"{name}.{suffix}"].write_text(text)
    flags = ("--cert-file", files["server.pem"], "--key-file", files["server.key"], "--client-cert-auth")
    flags += ("--trusted-ca-file", files["ca.pem"], "--bcrypt-cost", 4, *QUICK)
    (tmp_path / "password").write_bytes(b"sesame\r\n")
    with EtcdCluster(tmp_path / "etcd", 1, flags=flags, scheme="https") as cluster:
        anonymous = EtcdSettings(
            endpoints=f"127.0.0.1:{free_port()}, https://{cluster.addresses[0]}/",
            ca_file=files["ca.pem"],
            cert_file=files["client.pem"],
            key_file=files["client.key"],
        )
        async with EtcdLink(anonymous, timeout_s=20) as link:
            auth = link._members[1].auth
            for name in ("root", "hopsteer"):
                await auth.UserAdd(rpc.AuthUserAddRequest(name=name, password="sesame"))
                await auth.RoleAdd(rpc.AuthRoleAddRequest(name=name))
                await auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user=name, role=name))
            own = rpc.Permission(
                permType=rpc.Permission.READWRITE, key=b"/hopsteer/", range_end=b"/hopsteer0"
            )
            await auth.RoleGrantPermission(rpc.AuthRoleGrantPermissionRequest(name="hopsteer", perm=own))
            await auth.AuthEnable(rpc.AuthEnableRequest())
            with pytest.raises(StoreError, match="refused: permission denied"):
                await link.get(link.key("leader"))
        known = anonymous.model_copy(update={"username": "hopsteer", "password_file": tmp_path / "password"})
        async with leading(known) as (link, office):
            link._members[1].token = "expired.1"
            await office.store.commit(puts("t", "a"))
            assert await keys_in(office.store, "t") == ["a"]
