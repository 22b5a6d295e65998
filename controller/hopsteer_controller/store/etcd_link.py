"""Calls to etcd, through whichever member answers.

aetcd's own client knows neither TLS nor a second member, so only its messages and stubs are used.
"""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

import grpc
from aetcd import rpc

from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_controller.store.interface import StoreError
from hopsteer_proto.transport import CHANNEL_OPTIONS, REDIAL_OPTIONS, explain_failure
from hopsteer_runtime.credentials import read_password
from hopsteer_runtime.tls_files import read_authorities, read_pair

# Under etcd's defaults: --max-txn-ops is 128, and --max-request-bytes is 1.5 MiB.
MAX_OPERATIONS, MAX_REQUEST_BYTES = 120, 1_400_000

_COMPRESS_FROM_BYTES = 64_000
_OPTIONS = [*CHANNEL_OPTIONS, *REDIAL_OPTIONS, ("grpc.max_receive_message_length", -1)]
_Code = grpc.StatusCode
_UNANSWERED = (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED, _Code.UNKNOWN, _Code.INTERNAL)
# A member that is cut off from the others then refuses at once, where it would otherwise wait.
_NEEDS_LEADER = ("hasleader", "true")
_Call = Callable[..., Awaitable[Any]]


class EtcdAwayError(StoreError):
    """No member answered. What was asked may have been done all the same."""


class _Member:
    def __init__(self, settings: EtcdSettings, endpoint: str) -> None:
        self.address, self.token = endpoint.removeprefix("https://"), ""
        self.channel = (
            grpc.aio.secure_channel(self.address, _tls_of(settings), _OPTIONS)
            if settings.uses_tls(endpoint)
            else grpc.aio.insecure_channel(self.address, _OPTIONS)
        )
        self.kv, self.lease = rpc.KVStub(self.channel), rpc.LeaseStub(self.channel)
        self.auth = rpc.AuthStub(self.channel)

    async def renew(self, request: Any, **options: Any) -> Any:
        try:
            async for answer in self.lease.LeaseKeepAlive(iter([request]), **options):
                return answer
        except asyncio.CancelledError:
            # gRPC cancels a call whose request it could not finish sending. That must not stop a controller.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        raise EtcdAwayError(f"etcd at {self.address} did not answer")


class EtcdLink:
    """Keys are given whole; `key` puts the prefix before a name. Every call raises StoreError."""

    def __init__(self, settings: EtcdSettings, *, timeout_s: float = 5) -> None:
        """Raises BadInputError if a file of the settings is unusable. `timeout_s` is for each member."""
        self.settings, self._timeout_s = settings, timeout_s
        self._password = read_password(settings.password_file) if settings.password_file else None
        self._members = [_Member(settings, endpoint) for endpoint in settings.endpoints]
        self._current = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(member.channel.close() for member in self._members))

    def key(self, name: str) -> bytes:
        return (self.settings.prefix + name).encode()

    async def get(self, key: bytes) -> Any:
        """etcd's record of the key, or `None`."""
        return next(iter((await self.range(key)).kvs), None)

    async def range(self, key: bytes, end: bytes = b"", *, timeout_s: float = 0, **options: Any) -> Any:
        request = rpc.RangeRequest(key=key, range_end=end, **options)
        return await self._call(lambda member: member.kv.Range, request, timeout_s)

    async def transact(
        self, checks: Sequence[Any], then: Sequence[Any], otherwise: Sequence[Any] = ()
    ) -> Any:
        """It may reach etcd more than once, so the checks must keep a repeat from doing harm."""
        request = rpc.TxnRequest(compare=checks, success=then, failure=otherwise)
        return await self._call(lambda member: member.kv.Txn, request)

    async def grant(self, lease_s: int) -> int:
        granted = await self._call(lambda member: member.lease.LeaseGrant, rpc.LeaseGrantRequest(TTL=lease_s))
        return int(granted.ID)

    async def renew(self, lease: int) -> bool:
        """etcd answers for a lease that has expired too, with a lifetime of 0."""
        return bool((await self._call(lambda m: m.renew, rpc.LeaseKeepAliveRequest(ID=lease))).TTL > 0)

    async def revoke(self, lease: int) -> None:
        await self._call(lambda member: member.lease.LeaseRevoke, rpc.LeaseRevokeRequest(ID=lease))

    async def compact(self, revision: int) -> None:
        await self._call(lambda member: member.kv.Compact, rpc.CompactionRequest(revision=revision))

    async def _call(self, method: Callable[[_Member], _Call], request: Any, timeout_s: float = 0) -> Any:
        """Tries each member once, from the last that answered."""
        first, problem = self._current, ""
        for turn in range(len(self._members)):
            number = (first + turn) % len(self._members)
            member = self._members[number]
            try:
                answer = await self._ask(member, method(member), request, timeout_s or self._timeout_s)
            except grpc.aio.AioRpcError as error:
                cause = _cause(error)
                if error.code() not in _UNANSWERED:
                    raise StoreError(f"etcd at {member.address} refused: {cause}") from None
                problem = f"etcd at {member.address} did not answer: {cause}"
            else:
                self._current = number
                return answer
        raise EtcdAwayError(problem + "; nor did its other members" * (len(self._members) > 1))

    async def _ask(self, member: _Member, call: _Call, request: Any, timeout_s: float) -> Any:
        if self._password is None:
            return await call(request, timeout=timeout_s, metadata=(_NEEDS_LEADER,))
        if member.token:
            try:
                return await call(
                    request, timeout=timeout_s, metadata=(_NEEDS_LEADER, ("token", member.token))
                )
            except grpc.aio.AioRpcError as error:
                # Tokens expire, and any change to etcd's users or roles outdates them.
                if error.code() is not _Code.UNAUTHENTICATED and "auth store" not in str(error.details()):
                    raise
        login = rpc.AuthenticateRequest(name=self.settings.username, password=self._password)
        member.token = (await member.auth.Authenticate(login, timeout=max(timeout_s, 2))).token
        return await call(request, timeout=timeout_s, metadata=(_NEEDS_LEADER, ("token", member.token)))


def check_login(settings: EtcdSettings) -> None:
    """Raises BadInputError if a file of the settings is unusable."""
    _tls_of(settings)
    if settings.password_file:
        read_password(settings.password_file)


def _tls_of(settings: EtcdSettings) -> grpc.ChannelCredentials:
    cert_file, key_file, ca_file = settings.cert_file, settings.key_file, settings.ca_file
    key, chain = read_pair(cert_file, key_file) if cert_file and key_file else (None, None)
    return grpc.ssl_channel_credentials(read_authorities(ca_file) if ca_file else None, key, chain)


def _cause(error: grpc.aio.AioRpcError) -> str:
    cause = explain_failure(error.details()).removeprefix("etcdserver: ")
    for name in ("ca", "cert", "key"):
        cause = cause.replace(f"--{name}-file", f"etcd.{name}_file")
    return "the connection was refused" if "Connection refused" in cause else cause


def end_of(prefix: bytes) -> bytes:
    """The first key that does not begin with `prefix`."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def put(key: bytes, value: bytes, lease: int = 0) -> Any:
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value, lease=lease))


def delete(key: bytes, end: bytes = b"") -> Any:
    return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key, range_end=end))


def read(key: bytes) -> Any:
    return rpc.RequestOp(request_range=rpc.RangeRequest(key=key))


def last_written_at(key: bytes, revision: int) -> Any:
    """A check. A key that is not there has revision 0."""
    return rpc.Compare(key=key, target=rpc.Compare.MOD, result=rpc.Compare.EQUAL, mod_revision=revision)


def pack(text: str, place: str) -> bytes:
    """Small values stay text, so that etcdctl shows them. A large one is a zero byte and then zlib's form."""
    value = text.encode()
    if len(value) >= _COMPRESS_FROM_BYTES:
        value = b"\0" + zlib.compress(value, 1)
    if len(value) > MAX_REQUEST_BYTES:
        raise StoreError(f"{place} is over etcd's limit of {MAX_REQUEST_BYTES:,} bytes, even when compressed")
    return value


def unpack(record: Any) -> str:
    value: bytes = record.value
    try:
        return (zlib.decompress(value[1:]) if value.startswith(b"\0") else value).decode()
    except (zlib.error, UnicodeDecodeError):
        raise StoreError(f"{record.key.decode(errors='replace')} in etcd is damaged") from None
