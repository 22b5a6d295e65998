"""Real handshakes: gRPC's, and those of curl and openssl, which share no code with the controller."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from hopsteer_controller.access.authority import Authority
from hopsteer_controller.access.directions import leave_directions
from hopsteer_controller.access.tls import ServerTls
from hopsteer_proto.client import Client, ControllerError
from hopsteer_proto.transport import channel_credentials
from hopsteer_runtime.connection_file import read_directions
from hopsteer_runtime.errors import BadInputError
from tests.support.agent_stream import agent
from tests.support.daemons import Agent, Controller, eventually, operate

needs_tools = pytest.mark.skipif(
    not (shutil.which("curl") and shutil.which("openssl")), reason="needs curl and openssl"
)


def credentials(state_dir, *arguments):
    result = operate("credentials", *arguments, "--state-dir", state_dir, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    """It asks for client certificates, and has issued credentials to gpu1, gpu2 and vera, a viewer."""
    folder = tmp_path_factory.mktemp("xdg") / "hopsteer/controller"
    made = credentials(folder, "tls", "controller.example")
    settings = [f'{key} = "{made[key]}"' for key in ("tls_cert", "tls_key", "tls_client_ca")]
    with Controller(
        folder, "--no-plan", settings="\n".join([*settings, "access.shared_agent_token = false"])
    ) as running:
        running.out = folder.parent / "out"
        credentials(folder, "issue", "gpu1", "gpu2", "--role", "agent", "--out", running.out)
        credentials(folder, "issue", "vera", "--role", "viewer", "--out", running.out)
        yield running


def save(folder, stem, pair):
    (folder / f"{stem}.pem").write_text(pair.certificate)
    (folder / f"{stem}.key").write_text(pair.key)
    return folder / f"{stem}.pem", folder / f"{stem}.key"


def test_a_real_agent_needs_only_its_folder_and_stops_reporting_when_revoked(controller, folder):
    def connected():
        document = json.loads(operate("links", "--json", "--credentials", controller.out / "vera").stdout)
        return [item["name"] for item in document["agents"] if item["connected"]]

    flags = ("--no-capture", "--address", "10.0.2.1")
    with Agent(folder / "gpu2", "--credentials", controller.out / "gpu2", *flags) as running:
        eventually(lambda: connected() == ["gpu2"])
        credentials(controller.folder, "revoke", "gpu2")
        eventually(lambda: "revoked" in running.log and not connected())


def test_a_running_agent_takes_up_a_new_token_and_new_certificates(controller, folder, tmp_path):
    own, issue = folder / "own", ("issue", "gpu3", "--role", "agent", "--out", tmp_path)
    credentials(controller.folder, *issue)
    shutil.copytree(tmp_path / "gpu3", own)
    save(own, "client", Authority.create().for_client("gpu3", 1, is_host=True))
    flags = ("--no-capture", "--address", "10.0.3.1")
    with Agent(folder / "gpu3", "--credentials", own, *flags) as running:
        eventually(lambda: "hung up on the handshake" in running.log)
        (own / "token").write_text("")
        eventually(lambda: "token: holds no secret; going on with the credentials" in running.log)
        credentials(controller.folder, *issue, "--replace")
        shutil.copytree(tmp_path / "gpu3", own, dirs_exist_ok=True)
        eventually(lambda: ": connected" in running.log)


def test_commands_find_the_controller_with_no_flags(controller, monkeypatch, tmp_path):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setenv("XDG_STATE_HOME", str(controller.folder.parents[1]))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert operate("isolate", "gpu7", "--reason", "a test", "--force").returncode == 0
    shutil.copytree(controller.out / "vera", tmp_path / "hopsteer")
    assert (operate("rules").returncode, "operator" in operate("release", "gpu7").stderr) == (0, True)


def test_an_agents_certificate_must_name_it_and_the_shared_token_can_be_turned_off(controller):
    def refusal(holder, token):
        files = (controller.out / holder / name for name in ("ca.pem", "client.pem", "client.key"))
        tls = channel_credentials(controller.address, *files)
        with (
            agent(controller, "gpu1", token=token, tls=tls) as stream,
            pytest.raises(grpc.RpcError) as caught,
        ):
            next(stream.replies)
        return caught.value.details()

    token = (controller.out / "gpu1/token").read_text().strip()
    assert refusal("gpu2", token) == "the client certificate is for 'gpu2', not for gpu1"
    assert refusal("vera", token) == "the client certificate is for 'vera', not for gpu1"
    assert "agent.token is turned off" in refusal("gpu1", controller.token("agent"))


def test_a_client_without_the_right_certificate_is_told_what_to_check(controller, tmp_path):
    ca_file = controller.folder / "ca.pem"
    cert_file, key_file = save(tmp_path, "stranger", Authority.create().for_client("vera", 1, is_host=False))
    for files in (
        {},
        {"ca_file": ca_file},
        {"ca_file": ca_file, "cert_file": cert_file, "key_file": key_file},
    ):
        with controller.client(**files) as client, pytest.raises(ControllerError, match="client certificate"):
            client.links()


@needs_tools
def test_curl_and_openssl_agree(controller):
    def run(*command):
        return subprocess.run(command, cwd=controller.out / "vera", input="", capture_output=True, text=True)

    header = f"Authorization: Bearer {(controller.out / 'vera/token').read_text().strip()}"
    curl = ("curl", "-q", "--noproxy", "*", "-sf", "-H", header, f"{controller.url}/api/v1/links")
    ca, own = ("--cacert", "ca.pem"), ("--cert", "client.pem", "--key", "client.key")
    assert json.loads(run(*curl, *ca, *own).stdout)["links"] == []
    assert (run(*curl, *ca).returncode != 0, run(*curl, *own).returncode) == (True, 60)
    dial = ("openssl", "s_client", "-connect", controller.address, "-alpn", "h2", "-CAfile", "ca.pem")
    dial += ("-cert", "client.pem", "-key", "client.key", "-x509_strict", "-verify_return_error")
    for name, status in (("controller.example", 0), ("other.example", 1)):
        assert (
            subprocess.run(
                [*dial, "-verify_hostname", name], cwd=controller.out / "vera", input=b"", capture_output=True
            ).returncode
            == status
        )
    for purpose, is_good in (("sslclient", True), ("sslserver", False)):
        verdict = run(
            "openssl",
            "verify",
            "-x509_strict",
            "-CAfile",
            "ca.pem",
            "-purpose",
            purpose,
            "../gpu1/client.pem",
        )
        assert (verdict.returncode == 0) == is_good


@pytest.mark.parametrize(
    ("certify", "problem"),
    [
        (lambda ca: Authority.create().for_server(["c"], 1), "not signed by a CA trusted here"),
        (lambda ca: ca.for_server(["c"], -1), "has expired"),
        (lambda ca: ca.for_server(["c"], 1), "not for this name"),
        (lambda ca: ca.for_client("localhost", 1, is_host=True), "not one for a server"),
        (lambda ca: None, "does not use TLS"),
    ],
)
def test_a_server_that_cannot_be_trusted_is_explained(tmp_path, certify, problem):
    authority, server = Authority.create(), grpc.server(ThreadPoolExecutor(1))
    if pair := certify(authority):
        secrets = grpc.ssl_server_credentials([(pair.key.encode(), pair.certificate.encode())])
        port = server.add_secure_port("127.0.0.2:0", secrets)
    else:
        port = server.add_insecure_port("127.0.0.2:0")
    server.start()
    try:
        client = Client(f"127.0.0.2:{port}", token="t", ca_file=save(tmp_path, "ca", authority.pair)[0])
        with client, pytest.raises(ControllerError, match=problem):
            client.links()
    finally:
        server.stop(0)


def test_bad_files_are_named_before_any_handshake(tmp_path):
    authority = Authority.create()
    cert, key = save(tmp_path, "good", authority.for_server(["c"], 1))
    expired = save(tmp_path, "old", authority.for_server(["c"], -1))
    for files, problem in (
        ((*expired, None), "old.pem: the certificate expired on"),
        ((cert, expired[1], None), "not a PEM certificate and its unencrypted key"),
        ((cert, tmp_path / "absent", None), "absent: No such file"),
        ((cert, key, key), "good.key: holds no PEM certificate"),
    ):
        for use in (ServerTls.grpc_credentials, ServerTls.http_context):
            with pytest.raises(BadInputError, match=problem):
                use(ServerTls(*files))
        with pytest.raises(BadInputError, match=problem):
            channel_credentials("localhost:1", files[2], *files[:2])


def test_a_sites_own_key_is_never_written_over(tmp_path):
    (tmp_path / "controller.key").write_text("theirs")
    result = operate("credentials", "tls", "c.example", "--state-dir", tmp_path)
    assert (result.returncode, (tmp_path / "controller.key").read_text()) == (1, "theirs")


def test_renewal_keeps_the_ca_and_other_machines_get_the_certified_name(tmp_path):
    credentials(tmp_path, "tls", "old.example")
    ca = (tmp_path / "ca.pem").read_text()
    credentials(tmp_path, "tls", "Controller.example", "fd00::1")
    leave_directions(
        tmp_path, "[::]:7471", ServerTls(tmp_path / "controller.pem", tmp_path / "controller.key")
    )
    assert read_directions(tmp_path).address == "localhost:7471"
    credentials(tmp_path, "issue", "gpu1", "--role", "agent", "--out", tmp_path / "out")
    issued = read_directions(tmp_path / "out/gpu1")
    assert (issued.address, issued.ca_file.read_text()) == ("controller.example:7471", ca)
