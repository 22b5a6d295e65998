"""Empties the backlog into the server, one request at a time, and acts on each answer's status.

A point carries its own time, so sending it twice leaves one row.
"""

import asyncio
import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from random import Random

from hopsteer_controller.outputs.influx.backlog import Backlog, Lane, count_points
from hopsteer_controller.outputs.influx.carriers import NO_ANSWER, Answer, Carrier, carrier_for
from hopsteer_controller.outputs.influx.settings import InfluxSettings
from hopsteer_proto.insight import InfluxStatus
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.errors import BadInputError

log = logging.getLogger(__name__)

_REQUEST_BYTES = 500_000
# Above the rate at which points are made, so that a backlog drains, but not so far as to fell the server.
_CATCH_UP_FACTOR, _BURST_S = 3, 5
_GATHER_S = 0.1
_FIRST_DELAY_S, _LONGEST_DELAY_S, _LONGEST_ASKED_DELAY_S = 0.25, 8, 300
_OVERDUE_FACTOR = 3
_REFUSAL_SHOWN_S = 60
_MAX_MESSAGE_LENGTH = 300
_TOO_LARGE, _BAD_POINTS = 413, (400, 422)
# No InfluxDB answers a write so, but a sign-in page or a web application does, and stores nothing.
_A_PAGE = 200


class Sender:
    def __init__(self, settings: InfluxSettings, shed: Counter[str]) -> None:
        """Raises BadInputError if a file of the settings is unusable."""
        self._settings, self._shed = settings, shed
        self.may_act: Callable[[], bool] = lambda: True
        self._carrier: Carrier | None = carrier_for(settings)
        self._backlog = Backlog(round(settings.queue_mb * 1e6), shed)
        # What has left the backlog and is not yet settled. The last goes next.
        self._in_hand: list[bytes] = []
        self._too_large_bytes = float("inf")
        self._has_lines = asyncio.Event()
        per_s = _CATCH_UP_FACTOR * settings.points_per_s
        self._pace = TokenBucket(per_s=per_s, burst=per_s * _BURST_S)
        self._backoff = Backoff(Random(), first_s=_FIRST_DELAY_S, longest_s=_LONGEST_DELAY_S)
        self._written = self._failures = 0
        self._is_connected = False
        self._outage: str | None = None
        self._refusal, self._refused_s = "", -float("inf")

    @property
    def status(self) -> InfluxStatus:
        refusal = self._refusal if time.monotonic() - self._refused_s < _REFUSAL_SHOWN_S else None
        return InfluxStatus(
            connection="connected" if self._is_connected else "disconnected",
            problem=self._outage or refusal,
            written=self._written,
            queued=self._backlog.points + sum(map(count_points, self._in_hand)),
            queued_bytes=self._backlog.bytes + sum(map(len, self._in_hand)),
            failed_requests=self._failures,
        )

    def add(self, lane: Lane, lines: str) -> None:
        if lines:
            self._backlog.add(lane, lines.encode())
            self._has_lines.set()

    async def flush(self) -> None:
        """Returns once everything has been sent, or the server is away."""
        while self.status.queued and not self._outage:
            await asyncio.sleep(0.01)

    async def run(self) -> None:
        while True:
            if not (self._in_hand or self._backlog.points):
                self._has_lines.clear()
                await self._has_lines.wait()
                await asyncio.sleep(_GATHER_S)
            while self._pace.available(time.monotonic_ns()) <= 0:
                await asyncio.sleep(_GATHER_S)
            self._in_hand = self._in_hand or [self._backlog.take(_REQUEST_BYTES)]
            while len(self._in_hand[-1]) >= self._too_large_bytes and count_points(self._in_hand[-1]) > 1:
                self._in_hand += reversed(_halves(self._in_hand.pop()))
            answer = await self._send(self._in_hand[-1])
            if not self._settle(answer):
                self._note_outage(answer)
                asked_s = min(answer.retry_after_s, _LONGEST_ASKED_DELAY_S)
                await asyncio.sleep(max(asked_s, self._backoff.next_delay_s()))

    async def _send(self, lines: bytes) -> Answer:
        """A thread of the loop's own pool would hold up the controller's exit while the server is frozen."""
        if not self.may_act():
            return Answer(NO_ANSWER, "this controller no longer leads")
        future: Future[Answer] = Future()

        def carry() -> None:
            try:
                carrier = self._carrier = self._carrier or carrier_for(self._settings)
                future.set_result(carrier.write(lines))
            except BadInputError as error:
                future.set_result(Answer(NO_ANSWER, str(error)))
            except Exception as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        threading.Thread(target=carry, name="influxdb", daemon=True).start()
        # The timeout is for each read, so an answer that trickles in would otherwise stall it unseen.
        overdue_s = _OVERDUE_FACTOR * self._settings.timeout_s
        overdue = Answer(NO_ANSWER, f"a request is still unfinished after {overdue_s:g} s")
        alarm = asyncio.get_running_loop().call_later(overdue_s, self._note_outage, overdue)
        try:
            return await asyncio.wrap_future(future)
        finally:
            alarm.cancel()

    def _settle(self, answer: Answer) -> bool:
        """Whether the server has dealt with the lines in hand. If not, they stay for another attempt."""
        lines = self._in_hand[-1]
        points = count_points(lines)
        if answer.status == _TOO_LARGE and points > 1:
            self._too_large_bytes = len(lines)
            return True
        if answer.status in (_TOO_LARGE, *_BAD_POINTS) and not _is_wrong_scheme(answer):
            refused = _count_refused(answer.message, points)
            self._note_refusal(answer, refused)
        elif answer.status // 100 == 2 and answer.status != _A_PAGE:
            refused = 0
        else:
            return False
        self._in_hand.pop()
        self._pace.spend(points)
        self._written += points - refused
        self._backoff.reset()
        if not self._is_connected:
            log.info("InfluxDB %s: connected", self._settings.url)
        self._is_connected, self._outage = True, None
        return True

    def _note_refusal(self, answer: Answer, points: int) -> None:
        before = self._shed["refused"]
        self._shed["refused"] += points
        self._refusal, self._refused_s = f"points were refused with {_describe(answer)}", time.monotonic()
        if before.bit_length() != self._shed["refused"].bit_length():
            log.warning("InfluxDB %s: %s; %d so far", self._settings.url, self._refusal, before + points)

    def _note_outage(self, answer: Answer) -> None:
        self._failures += 1
        self._is_connected = False
        self._carrier = None  # so that a new token or certificate needs no restart
        problem = _describe(answer) + self._advice(answer)
        # Answers may differ each time, as by a request's ID, so their first words stand for them.
        if problem[:16] != (self._outage or "")[:16]:
            log.warning("InfluxDB %s: %s; points wait, and control goes on", self._settings.url, problem)
        self._outage = problem

    def _advice(self, answer: Answer) -> str:
        settings = self._settings
        if answer.status in (401, 403):
            secret = settings.token_file or settings.password_file
            return f"; check {secret} and its right to write" if secret else "; it needs a token or password"
        if answer.status // 100 == 3:
            return "; redirects are not followed, so give influxdb.url the final address"
        if answer.status == 404 and settings.bucket:
            return f"; create the bucket {settings.bucket} and check org, or for InfluxDB 1.x give no bucket"
        if answer.status == 404 and "database" not in answer.message:
            return "; check the port and path in influxdb.url, or for InfluxDB 2 give a bucket"
        if answer.status in (_A_PAGE, 405):
            return "; that is not InfluxDB's answer, so check the port and path in influxdb.url"
        return ""


def _halves(lines: bytes) -> tuple[bytes, bytes]:
    middle = lines.rfind(b"\n", 0, len(lines) // 2) + 1 or lines.index(b"\n") + 1
    return lines[:middle], lines[middle:]


def _is_wrong_scheme(answer: Answer) -> bool:
    """Go's servers and nginx answer plain HTTP on a TLS port with 400, though no point is at fault."""
    return bool(re.search(r"HTTP request (was sent )?to (an )?HTTPS", answer.message[:1000]))


def _count_refused(message: str, points: int) -> int:
    """A partial write says how many it dropped, but leaves out those that it could not parse."""
    dropped = re.search(r"dropped=(\d{1,9})\W*$", message[-100:])
    return min(points, int(dropped[1])) if dropped and "unable to parse" not in message else points


def _describe(answer: Answer) -> str:
    words = " ".join(answer.message[:_MAX_MESSAGE_LENGTH].split())
    text = "".join(filter(str.isprintable, words))
    return f"HTTP {answer.status}" + (text and f": {text}") if answer.status else text
