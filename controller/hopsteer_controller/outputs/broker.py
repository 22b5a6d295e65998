"""Keeps a connection to the MQTT broker, and empties the outbox into it."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from random import Random

import aiomqtt

from hopsteer_controller.outputs.mqtt_client import MqttClient
from hopsteer_controller.outputs.outbox import Letter, Outbox
from hopsteer_controller.outputs.settings import MqttSettings
from hopsteer_controller.outputs.topics import payload_of
from hopsteer_runtime.addresses import parse_endpoint
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.credentials import read_password
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.tls_files import tls_context

log = logging.getLogger(__name__)
# The library logs each failure that it then raises, some with a traceback.
_MUTED = logging.Logger("mqtt", logging.CRITICAL)

# paho sends no more than this before an acknowledgement.
_IN_FLIGHT = 20
# A message costs about 0.3 ms, so publishing takes at most a sixth of the event loop for long.
_MESSAGES_PER_S, _BURST_MESSAGES = 500, 5000
_FAREWELL_S = 1
_STEADY_AFTER_S = 10
_MAX_SWEEPS = 1000


def read_login(settings: MqttSettings) -> tuple[str | None, ssl.SSLContext | None]:
    """It is read for each attempt, so a new password or certificate needs no restart."""
    password = read_password(settings.password_file) if settings.password_file else None
    files = {"ca_file": settings.ca_file, "cert_file": settings.cert_file, "key_file": settings.key_file}
    return password, tls_context(is_server=False, **files) if settings.uses_tls else None


class Broker:
    def __init__(
        self,
        settings: MqttSettings,
        outbox: Outbox,
        clock_ns: Callable[[], int],
        may_act: Callable[[], bool] = lambda: True,
    ) -> None:
        """Raises BadInputError if a file of the settings is unusable."""
        self.has_mail = asyncio.Event()
        self._settings = settings
        self._outbox = outbox
        self._clock_ns, self._may_act = clock_ns, may_act
        self._status_topic, self._state_root = f"{settings.prefix}/status", f"{settings.prefix}/state/"
        self._budget = TokenBucket(per_s=_MESSAGES_PER_S, burst=_BURST_MESSAGES)
        self._stale: set[str] = set()
        self._problem = ""
        self.is_connected = self._is_sending = False
        read_login(settings)

    async def run(self) -> None:
        backoff = Backoff(Random(), first_s=0.25, longest_s=15)
        while True:
            started_s = time.monotonic()
            try:
                # A client that is used again may send what failed on its last connection.
                async with self._new_client(*await asyncio.to_thread(read_login, self._settings)) as client:
                    await self._converse(client)
            except (aiomqtt.MqttError, BadInputError, OSError) as error:
                # A goodbye that fails takes the place of the cancellation that led to it.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                problem = "the connection broke" if "iteration" in str(error) else str(error)
                if problem != self._problem:
                    log.warning("MQTT broker %s: %s; control goes on", self._settings.broker, problem)
                self._problem = problem
            # Not on connecting: two controllers with one prefix are each let in, and then thrown off.
            if time.monotonic() - started_s > _STEADY_AFTER_S:
                backoff.reset()
            await asyncio.sleep(backoff.next_delay_s())

    async def flush(self) -> None:
        """Returns once everything has been sent, or the broker is away."""
        await asyncio.sleep(0.01)  # for events that have just been published
        while self.is_connected and (self._is_sending or self.has_mail.is_set()):
            await asyncio.sleep(0.01)

    def _require_lead(self) -> None:
        if not self._may_act():
            raise aiomqtt.MqttError("this controller no longer leads")

    def _new_client(self, password: str | None, context: ssl.SSLContext | None) -> aiomqtt.Client:
        self._require_lead()
        settings = self._settings
        return MqttClient(
            *parse_endpoint(settings.broker or ""),
            username=settings.username,
            password=password,
            tls_context=context,
            # Always the same, so that a dead connection's will cannot come after the next "online".
            identifier=f"hopsteer{sha256(settings.prefix.encode()).hexdigest()[:12]}",
            will=aiomqtt.Will(self._status_topic, self._status("offline"), qos=1, retain=True),
            keepalive=settings.keepalive_s,
            timeout=max(settings.keepalive_s, 5),
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_MUTED,
        )

    async def _converse(self, client: aiomqtt.Client) -> None:
        self._outbox.start_afresh()
        self.is_connected = self._is_sending = True
        try:
            await run_together(self._listen(client), self._talk(client))
        finally:
            self.is_connected = False
            # The broker drops the will when a client says goodbye, as this one is about to.
            with suppress(aiomqtt.MqttError):
                await self._say(client, "offline", timeout_s=_FAREWELL_S)

    async def _listen(self, client: aiomqtt.Client) -> None:
        """It is also what notices at once that the broker has gone."""
        async for message in client.messages:
            path = message.topic.value.removeprefix(self._state_root)
            if message.retain and message.payload and self._outbox.note_retained(path):
                self._stale.add(path)
                self.has_mail.set()

    async def _talk(self, client: aiomqtt.Client) -> None:
        await self._sweep(client)
        log.info("MQTT broker %s: connected", self._settings.broker)
        self._problem, told = "", None
        while True:
            if told != self._outbox.shed:
                told = self._outbox.shed.copy()
                await self._say(client, "online")
            self.has_mail.clear()
            if not await self._send(client, with_events=True):
                self._is_sending = False
                await self.has_mail.wait()
                self._is_sending = True

    async def _sweep(self, client: aiomqtt.Client) -> None:
        """Asks what the broker retains, and corrects it. It asks again, as brokers cut long answers short."""
        cleared: set[str] = set()
        for _ in range(_MAX_SWEEPS):
            self._stale = set()
            (granted,) = await client.subscribe(f"{self._state_root}#")
            if getattr(granted, "is_failure", False):
                log.warning("MQTT: may not read %s#, so an earlier run's state may linger", self._state_root)
            await self._say(client, "syncing")  # its acknowledgement comes after the retained messages
            while True:
                await asyncio.sleep(0.01)
                if not len(client.messages):
                    break
            for _ in range(0, self._outbox.states_due, _IN_FLIGHT):
                await self._send(client, with_events=False)
            if self._stale <= cleared:
                return
            cleared |= self._stale

    async def _send(self, client: aiomqtt.Client, *, with_events: bool) -> bool:
        while self._budget.available(self._clock_ns()) < _IN_FLIGHT:
            await asyncio.sleep(_IN_FLIGHT / _MESSAGES_PER_S)
        letters = self._outbox.take(_IN_FLIGHT, self._clock_ns(), with_events=with_events)
        self._budget.spend(len(letters))
        sending = (self._publish(client, letter) for letter in letters)
        for outcome in await asyncio.gather(*sending, return_exceptions=True):
            if outcome:
                raise outcome
        self._outbox.confirm(letters)
        return bool(letters)

    async def _publish(self, client: aiomqtt.Client, letter: Letter) -> None:
        self._require_lead()
        root = self._state_root if letter.is_retained else f"{self._settings.prefix}/events/"
        payload = letter.notice.payload() if letter.notice else b""
        await client.publish(root + letter.path, payload, qos=1, retain=letter.is_retained)

    async def _say(self, client: aiomqtt.Client, status: str, timeout_s: float | None = None) -> None:
        # A deposed leader may say so: a successor has its identifier, and would have ended this connection.
        if status != "offline":
            self._require_lead()
        await client.publish(self._status_topic, self._status(status), qos=1, retain=True, timeout=timeout_s)

    def _status(self, status: str) -> bytes:
        return payload_of({"status": status, "shed": self._outbox.shed})
