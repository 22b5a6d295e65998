"""Keeps dialling the controller. It reads its files each time, so credentials rotate with no restart."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import grpc

from hopsteer_proto.link_settings import ControllerLinkSettings
from hopsteer_proto.succession import DeposedError, Succession
from hopsteer_proto.transport import CHANNEL_OPTIONS, channel_credentials, explain_failure
from hopsteer_runtime.addresses import split_grpc_targets
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.errors import BadInputError

log = logging.getLogger(__name__)

_Call = grpc.aio.StreamStreamCall[Any, Any]


class Dialler:
    def __init__(self, settings: ControllerLinkSettings) -> None:
        """Raises BadInputError, so that a bad file stops the agent while someone is watching."""
        assert settings.address
        self._addresses = split_grpc_targets(settings.address)
        self.succession = Succession(self._addresses, self._open)
        self._settings = settings
        self._token, self._tls = self._read()
        self._problem: str | None = None
        # How the last stream to each controller ended, since the last that was welcomed or the last takeover.
        self._endings: dict[str, str] = {}
        self._term = 0

    async def dial(self) -> tuple[grpc.aio.Channel, str]:
        """A channel to the likely leader, and the token to present. Half-copied files leave the last ones."""
        try:
            # Steering shares this event loop, and must not wait on a slow file system.
            self._token, self._tls = await asyncio.to_thread(self._read)
            self._problem = None
        except BadInputError as error:
            if str(error) != self._problem:
                log.warning("%s; going on with the credentials that were read before", error)
            self._problem = str(error)
        return self._open(self.succession.address), self._token

    async def converse(self, call: _Call, *jobs: Coroutine[Any, Any, None]) -> str:
        """Runs the stream's jobs until one ends, and returns why the stream did."""
        try:
            with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await run_together(*jobs)
        except DeposedError as error:
            return str(error)
        if self.succession.has_successor:
            return "another controller leads"
        # A refusal's reason is often lost, and the last one is then the best guess.
        return await _why_ended(call) or self._endings.get(self.succession.address, "the stream broke")

    def admit(self, term: int) -> None:
        """Takes the term in a Welcome. For a deposed leader's it raises what ends `converse`."""
        if refusal := self.succession.admit(term):
            raise DeposedError(refusal)
        self._forget_endings()

    async def move_on(self, ending: str, *, meanwhile: str, delay_s: float) -> None:
        """It logs each controller's ending once."""
        address = self.succession.address
        if ending != self._endings.get(address):
            log.warning("controller %s: not connected: %s; %s", address, ending, meanwhile)
        self._endings[address] = ending
        await self.succession.move_on(delay_s)
        if self.succession.term != self._term:
            self._forget_endings()

    def _forget_endings(self) -> None:
        self._endings, self._term = {}, self.succession.term

    def _open(self, address: str) -> grpc.aio.Channel:
        if tls := self._tls[address]:
            return grpc.aio.secure_channel(address, tls, CHANNEL_OPTIONS)
        return grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)

    def _read(self) -> tuple[str, dict[str, grpc.ChannelCredentials | None]]:
        settings = self._settings
        assert settings.token_file
        token = read_secrets(settings.token_file)[0]
        files = settings.ca_file, settings.cert_file, settings.key_file
        return token, {address: channel_credentials(address, *files) for address in self._addresses}


async def _why_ended(call: _Call) -> str | None:
    # gRPC puts that in place of the real status when a write meets a call that has just ended.
    if not call.done() or await call.details() == "Internal error from Core":
        return None
    if await call.code() is grpc.StatusCode.UNIMPLEMENTED:
        return "it is of a release that does not take this stream; upgrade it"
    return explain_failure(await call.details())
