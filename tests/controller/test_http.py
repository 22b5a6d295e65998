"""The HTTP listener of a real controller: where it binds, its limits, and bad requests."""

import json
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import httpx
import pytest

from hopsteer_controller.access.tls import OwnFiles
from hopsteer_controller.rest.listener import MAX_CONNECTIONS
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_proto.client import ControllerError
from hopsteer_proto.defaults import HTTP_ADDRESS
from hopsteer_runtime.addresses import parse_endpoint
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.settings import load_settings
from tests.support.daemons import Controller, Daemon, hopsteer, operate

RULE = b'{"add": [{"kind": "freeze", %b}]}'


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    with Controller(tmp_path_factory.mktemp("http"), "--no-plan") as running:
        yield running


@pytest.fixture(scope="module")
def http(controller):
    with controller.http() as client:
        yield client


def connect(controller):
    return socket.create_connection(parse_endpoint(urlsplit(controller.url).netloc), timeout=30)


def test_a_wrong_method_is_told_all_the_right_ones(http):
    assert http.put("/api/v1/isolations").headers["allow"] == "GET, POST"
    assert http.post("/healthz").headers["allow"] == "GET, HEAD"
    assert "allow" not in http.get("/api/v1/isolation").headers


def test_the_health_check_needs_no_token(controller):
    with controller.http(None) as anyone:
        assert anyone.get("/healthz").json() == {"status": "serving"}
        assert anyone.head("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"add": ', "the body is not JSON: Expecting value: line 1 column 8"),
        (b"\xff\xfe{\0}\0", "the body is not JSON"),
        (b"[]", "the body must be a JSON object"),
        (b"[" * 100_000, "the body is nested too deeply"),
        (b'{"add": %b}' % (b"[" * 500 + b"]" * 500), "add[0] must be an object, not a list"),
        (b'{"add": [], "add": []}', "'add' is given twice"),
        (b'{"ad": []}', "unknown key 'ad'; did you mean add?"),
        (b'{"\\ud800": 1}', "unknown key '\\ud800'"),
        (b'{"add": [{}]}', "add[0].kind is required"),
        (b'{"add": [null]}', "add[0] must be an object, not null"),
        (b'{"add": [{"kind": {}}]}', "add[0].kind must be one of"),
        (RULE % b'"host": 5', "add[0].host must be a string, not 5"),
        (RULE % b'"host": "a\\u0000"', "add[0].host must be free of NUL and lone surrogates"),
        (RULE % b'"host": "\\udc80"', "add[0].host must be free of NUL and lone surrogates"),
        (RULE % b'"reason": "\\u001b[2J"', "a reason is one line"),
        (RULE % b'"since_ns": NaN', "add[0].since_ns must be a whole number"),
        (RULE % b'"since_ns": 1e999', "add[0].since_ns must be a whole number"),
        (RULE % b'"since_ns": true', "add[0].since_ns must be a whole number"),
        (RULE % b'"since_ns": 1.5', "add[0].since_ns must be a whole number"),
        (RULE % (b'"since_ns": ' + b"9" * 400), "add[0].since_ns must be a whole number"),
        (RULE % (b'"since_ns": ' + b"9" * 5000), "the body holds a number with too many digits"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_place_and_cause(http, body, message):
    response = http.patch("/api/v1/rules", content=body)
    assert (response.status_code, response.json()["code"]) == (400, "invalid_argument")
    assert response.json()["message"].startswith(message)
    assert http.get("/api/v1/rules").json()["rules"] == []


@pytest.mark.parametrize(
    ("request_line", "status", "message"),
    [
        ("GET links?page_size=-1", 400, "page_size must be a whole number"),
        ("GET links?page_size=nan", 400, "page_size must be a whole number"),
        ("GET links?page_size=1&page_size=2", 400, "given twice"),
        ("GET links?pagesize=1", 400, "did you mean page_size?"),
        ("GET links?health=sick", 400, "one of unknown, healthy, congested, degraded, failed"),
        ("GET links?device=%00", 400, "device must be free of NUL"),
        ("GET links?device=%ff%ed%a0%80", 404, "device: no agent is called"),
        ("GET links?page_token=" + "W1tb" * 2000, 400, "page_token is not one that this call gave"),
        ("GET links?page_token=WzAsMCwiPz8/Il0", 400, "page_token is not one that this call gave"),
        ("GET links?page_token=WzAsMCwiPj4%2BIl0", 400, "page_token is not one that this call gave"),
        ("GET nodes?is_isolated=maybe", 400, "is_isolated must be true or false"),
        ("GET nodes/a?node=b", 400, "given twice"),
        ("GET watch?kinds=gap", 400, "kinds must be among link, incident"),
        ("PATCH rules?add=x", 400, "in a JSON body"),
        ("GET link", 404, "/openapi.json lists them"),
        ("PUT links", 405, "there is no route PUT"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_is_refused_with_its_place_and_cause(http, request_line, status, message):
    method, path = request_line.split()
    response = http.request(method, f"/api/v1/{path}")
    assert (response.status_code, message in response.json()["message"]) == (status, True), response.text


def test_a_body_is_read_as_editors_and_curl_send_it(http):
    body = '\ufeff{\r\n"add": [{"kind": "Freeze", "job": "模型", "reason": null}]}\r\n'.encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    (rule,) = http.patch("/api/v1/rules", content=body, headers=form).json()["rules"]
    assert (rule["kind"], rule["host"], rule["job"]) == ("freeze", "*", "模型")
    assert http.patch("/api/v1/rules", json={"remove": [rule]}).json()["rules"] == []


def test_bodies_and_headers_are_bounded(http):
    chunks = (b" " * 65_536 for _ in range(17))
    assert [http.patch("/api/v1/rules", content=body).status_code for body in (chunks, b" " * 2**20)] == [
        413,
        200,
    ]
    assert "over 16,384 bytes" in http.get("/healthz", headers={"X-Long": "x" * 40_000}).json()["message"]


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"PATCH /api/v1/rules HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nno size\r\n",
    ],
)
def test_what_is_not_http_gets_one_answer_in_json(controller, sent):
    with connect(controller) as connection, connection.makefile("rb") as answer:
        connection.sendall(sent)
        head, body = answer.read().split(b"\r\n\r\n")
    assert (head[:12], json.loads(body)["code"]) == (b"HTTP/1.1 400", "invalid_argument")


def test_idle_connections_cannot_shut_callers_out(controller):
    with ExitStack() as stack, controller.http(None) as newcomer:
        idle = [stack.enter_context(connect(controller)) for _ in range(MAX_CONNECTIONS + 1)]
        assert (newcomer.get("/healthz").status_code, idle[0].recv(1)) == (200, b"")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"http": "0.0.0.0:7470"}, "listening on 0.0.0.0:7470 needs tls_cert and tls_key"),
        ({"http": "7470"}, "http: '7470' is not HOST:PORT"),
        ({"tls_client_ca": "ca.pem"}, "tls_client_ca needs tls_cert"),
    ],
)
def test_settings_that_would_expose_tokens_or_do_nothing_are_refused(flags, message):
    with pytest.raises(BadInputError, match=message):
        load_settings(ControllerSettings, None, flags)


def test_a_taken_address_is_an_error_if_it_was_given_and_otherwise_a_warning(controller, folder):
    flags = ("controller", "--grpc", "127.0.0.1:0", "--state-dir", folder, "--no-plan")
    given = hopsteer(*flags, "--http", urlsplit(controller.url).netloc, timeout=30)
    assert (given.returncode, given.stderr.count("\n"), "for HTTP: it is in use" in given.stderr) == (
        1,
        1,
        True,
    )
    with ExitStack() as stack:
        with suppress(OSError):  # taken already
            stack.enter_context(socket.create_server(parse_endpoint(HTTP_ADDRESS)))
        assert "going on without REST" in stack.enter_context(Daemon(folder, "listening on", *flags)).log


def test_rest_shares_the_certificate_and_the_demand_for_one(folder):
    assert operate("credentials", "tls", "127.0.0.1", "--state-dir", folder).returncode == 0
    files = OwnFiles.under(folder)
    anonymous, certified = (ssl.create_default_context(cafile=files.ca) for _ in range(2))
    certified.load_cert_chain(files.local, files.local_key)
    flags = ("--tls-cert", files.cert, "--tls-key", files.key, "--tls-client-ca", files.ca, "--no-plan")
    with Controller(folder, *flags) as controller, controller.http(verify=certified) as http:
        for url in (controller.url, controller.url.replace("https:", "http:")):
            with pytest.raises(httpx.TransportError):
                httpx.get(f"{url}/healthz", verify=anonymous, trust_env=False, timeout=30)
        assert http.get("/api/v1/links").json() == {"links": [], "next_page_token": None}
        with controller.client(ca_file=files.ca, cert_file=files.local, key_file=files.local_key) as client:
            assert client.links() == []


def test_watchers_and_half_sent_requests_do_not_hold_up_a_stop(controller, http):
    """It stops the module's controller, so it comes last."""
    with (
        controller.client() as client,
        closing(client.watch()) as events,
        http.stream("GET", "/api/v1/watch"),
        connect(controller) as stalled,
    ):
        authorization = f"Authorization: Bearer {controller.token('operator')}"
        stalled.sendall(
            f"PATCH /api/v1/rules HTTP/1.1\r\nHost: a\r\n{authorization}\r\nContent-Length: 9\n\n".encode()
        )
        next(events)
        controller.process.terminate()
        assert controller.process.wait(10) == 0
        with pytest.raises(ControllerError) as ending:
            list(events)
    assert (ending.value.is_unreachable, "ERROR" in controller.log) == (True, False), controller.log
