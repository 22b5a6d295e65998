"""Carries lines to a server: a plain POST to the 1.x API, and influxdb-client to the v2 API.

Both block. Neither retries, follows a redirect or uses a proxy, so a secret goes only where the settings say.
"""

import gzip
import http.client
import json
import logging
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from hopsteer_controller.outputs.influx.settings import InfluxSettings
from hopsteer_runtime.credentials import read_foreign_token, read_password
from hopsteer_runtime.tls_files import tls_context

log = logging.getLogger(__name__)

NO_ANSWER = 0
_MAX_ANSWER_BYTES = 1 << 20
# OpenSSL's releases name it differently.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


class Answer(NamedTuple):
    """`status` is HTTP's, or NO_ANSWER."""

    status: int
    message: str = ""
    retry_after_s: int = 0


class Carrier:
    def __init__(self, settings: InfluxSettings) -> None:
        """Raises BadInputError if a file of the settings is unusable."""
        self._settings, self._secret, self._credential = settings, "", ""
        if settings.token_file:
            self._secret = self._credential = read_foreign_token(settings.token_file)
        elif settings.password_file:
            self._secret = read_password(settings.password_file)
            self._credential = b64encode(f"{settings.username}:{self._secret}".encode()).decode()
        files = {"ca_file": settings.ca_file, "cert_file": settings.cert_file, "key_file": settings.key_file}
        self._tls = tls_context(is_server=False, **files) if settings.uses_tls else None

    def write(self, lines: bytes) -> Answer:
        raise NotImplementedError

    def _answer(self, status: int, body: str | None, retry_after: str | None = None) -> Answer:
        """A proxy's error page may repeat the request's headers."""
        message = body or ""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            document = json.loads(message)
            message = str(document.get("error") or document.get("message") or document["results"][0]["error"])
        for secret in filter(None, (self._credential, self._secret)):
            message = message.replace(secret, "...")
        is_seconds = retry_after and retry_after.isdecimal() and len(retry_after) < 10
        return Answer(status, message, int(retry_after) if retry_after and is_seconds else 0)

    def _silence(self, error: BaseException) -> Answer:
        while cause := error.__cause__ or error.__context__:
            error = cause
        if isinstance(error, TimeoutError):
            return Answer(NO_ANSWER, f"no answer within {self._settings.timeout_s:g} s")
        if type(error) is http.client.BadStatusLine:
            return Answer(NO_ANSWER, "the answer is not HTTP; check the port in influxdb.url")
        if getattr(error, "reason", None) in _NOT_TLS:
            return Answer(NO_ANSWER, "the answer is not TLS; check the port and https:// in influxdb.url")
        return self._answer(NO_ANSWER, getattr(error, "strerror", None) or str(error) or type(error).__name__)


class PlainCarrier(Carrier):
    def write(self, lines: bytes) -> Answer:
        answer = self._write(lines)
        if answer.status != 404 or "database not found" not in answer.message:
            return answer
        name, days = self._settings.database, self._settings.retention_days
        statement, refusal = f'CREATE DATABASE "{name}" WITH DURATION {days}d', ""
        if self._settings.create_database:
            creation = self._post("query", {"q": statement}, b"", {})
            if (answer := self._write(lines)).status != 404:
                if answer.status == 204:
                    log.info("InfluxDB: created the database %s, which keeps %d days", name, days)
                return answer
            refusal = f", and creating it failed ({creation.message.partition(':')[0]:.80})"
        return Answer(404, f"there is no database {name}{refusal}; as an admin, run: {statement}")

    def _write(self, lines: bytes) -> Answer:
        """With no precision given it is nanoseconds, which the versions spell differently."""
        body = gzip.compress(lines, compresslevel=1)
        headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain; charset=utf-8"}
        return self._post("write", {"db": self._settings.database}, body, headers)

    def _post(self, route: str, query: Mapping[str, str], body: bytes, headers: dict[str, str]) -> Answer:
        settings, url = self._settings, urlsplit(self._settings.url or "")
        if self._credential:
            headers["Authorization"] = f"{'Token' if settings.token_file else 'Basic'} {self._credential}"
        connection = (
            http.client.HTTPSConnection(url.netloc, timeout=settings.timeout_s, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(url.netloc, timeout=settings.timeout_s)
        )
        try:
            with closing(connection):
                connection.request("POST", f"{url.path}/{route}?{urlencode(query)}", body, headers)
                response = connection.getresponse()
                text = response.read(_MAX_ANSWER_BYTES).decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            return self._silence(error)
        return self._answer(response.status, text, response.getheader("Retry-After"))


class ClientCarrier(Carrier):
    """The client's `write_api` batches without a bound and hides the status, so this calls what it calls."""

    def write(self, lines: bytes) -> Answer:
        from influxdb_client.client.influxdb_client import InfluxDBClient
        from influxdb_client.rest import ApiException
        from influxdb_client.service.write_service import WriteService
        from urllib3.exceptions import HTTPError

        settings = self._settings
        try:
            with InfluxDBClient(
                settings.url or "",
                token=self._credential,
                timeout=round(settings.timeout_s * 1000),
                enable_gzip=True,
                ssl_context=self._tls,
                retries=False,
            ) as client:
                _, status, _ = WriteService(client.api_client).post_write_with_http_info(
                    settings.org or "", settings.bucket, lines, precision="ns"
                )
        except ApiException as error:
            if not error.status:
                return self._silence(error)
            return self._answer(error.status, error.body, error.retry_after)
        except (OSError, HTTPError, UnicodeDecodeError) as error:
            return self._silence(error)
        return Answer(status)


def carrier_for(settings: InfluxSettings) -> Carrier:
    return ClientCarrier(settings) if settings.bucket else PlainCarrier(settings)
