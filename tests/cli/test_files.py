"""`hopsteer files`, and the files that `--check` opens."""

import json

import pytest

from tests.support import needs
from tests.support.daemons import operate

TOKEN = 'token_file = "token"'


def test_files_are_copied_and_an_edit_is_kept_unless_forced(tmp_path):
    listed = json.loads(operate("files", tmp_path, "--json").stdout)["files"]
    edited, removed = tmp_path / "deploy/slurm/slurm.toml", tmp_path / "dashboards/json/fabric.json"
    assert {str(edited), str(removed)} < set(listed)
    assert operate("files", tmp_path).returncode == 0
    edited.write_text("mine")
    removed.unlink()
    refusal = operate("files", tmp_path)
    assert (refusal.returncode, f"{edited} differs" in refusal.stderr) == (2, True)
    assert (edited.read_text(), removed.exists()) == ("mine", False)
    assert operate("files", tmp_path, "--force").returncode == 0
    for path in (edited, removed):
        assert path.read_bytes() == (needs.PROJECT / path.relative_to(tmp_path)).read_bytes()


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "deploy").touch()
    result = operate("files", tmp_path)
    assert (result.returncode, f"cannot write {tmp_path}/deploy" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    "settings",
    [
        'influxdb = {url = "http://127.0.0.1:1", token_file = "secret"}',
        'influxdb = {url = "http://127.0.0.1:1", username = "u", password_file = "secret"}',
        'mqtt = {broker = "127.0.0.1:1", username = "u", password_file = "secret"}',
        'etcd = {endpoints = "127.0.0.1:1", username = "u", password_file = "secret"}',
    ],
)
def test_check_opens_the_secrets(tmp_path, settings):
    (tmp_path / "c.toml").write_text(settings)
    command = ("controller", "--config", tmp_path / "c.toml", "--check")
    assert "secret: No such file" in operate(*command).stderr
    (tmp_path / "secret").write_text("one\ntwo\n")
    assert "on one line" in operate(*command).stderr
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbf\r\n#one\r\n \r\n")
    assert operate(*command).returncode == 0


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("controller", 'tls_cert = "a.pem"\ntls_key = "a.key"'),
        ("controller", 'etcd = {endpoints = "127.0.0.1:1", ca_file = "a.pem"}'),
        ("controller", 'etcd = {endpoints = "127.0.0.1:1", cert_file = "a.pem", key_file = "a.key"}'),
        ("shard", 'tls_cert = "a.pem"\ntls_key = "a.key"\n[controller]\naddress = "127.0.0.1:1"\n' + TOKEN),
        ("shard", '[controller]\naddress = "127.0.0.1:1"\nca_file = "a.pem"\n' + TOKEN),
    ],
)
def test_check_opens_the_certificates(tmp_path, command, settings):
    (tmp_path / "c.toml").write_text(settings)
    (tmp_path / "token").write_text("t" * 16)
    result = operate(command, "--config", tmp_path / "c.toml", "--check")
    assert (result.returncode, "a.pem: No such file" in result.stderr) == (2, True)
