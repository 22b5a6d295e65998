"""The Python client runs inside a job, so nothing that comes down its socket may raise there."""

import json
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest

from hopsteer_agent.actuator.client import ActuatorClient
from tests.support import needs

pytestmark = needs.linux

QP = {"src": "127.0.0.1", "dst": "127.0.0.1", "dest_qp": 7}


@pytest.fixture
def job(folder):
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        closing(ActuatorClient(folder / "actuator.sock")) as client,
    ):
        listener.bind(str(folder / "actuator.sock"))
        listener.listen()
        udp.bind(("127.0.0.1", 0))
        udp.connect(udp.getsockname())
        ports = []
        client.add(SimpleNamespace(socket=udp, set_port=ports.append), dest_qp=7)
        client.poll()
        with listener.accept()[0] as agent:
            agent.settimeout(30)
            assert [json.loads(agent.recv(4096))["type"] for _ in range(2)] == ["hello", "register"]

            def tell(data):
                agent.send(data)
                client.poll()
                return agent.recv(4096)

            yield SimpleNamespace(tell=tell, ports=ports)


@pytest.mark.parametrize(
    "data", [b"3000", b"[" * 2000, json.dumps(QP | {"type": "error", "dest_qp": [7]}).encode()], ids=range(3)
)
def test_it_hangs_up_on_what_no_agent_sends(job, data):
    assert job.tell(data) == b""


@pytest.mark.parametrize(
    ("port", "error"), [(50_000, None), *((bad, "EINVAL") for bad in (0, 65_536, "1", None))]
)
def test_only_a_real_port_reaches_the_job(job, port, error):
    answer = job.tell(json.dumps(QP | {"type": "set_port", "id": 3, "udp_sport": port}).encode())
    assert json.loads(answer) == QP | {"type": "ack", "id": 3, "error": error}
    assert job.ports == ([] if error else [port])
