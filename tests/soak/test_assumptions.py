"""What other systems do, by their own documentation or source, that is easy to assume otherwise."""

import asyncio
import gc
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from hopsteer_controller.outputs.mqtt_client import MqttClient
from hopsteer_controller.schedulers.kubernetes.nodes import Constraints, read_node
from hopsteer_controller.schedulers.scheduler import SchedulerError
from hopsteer_controller.schedulers.slurm.commands import Commands
from hopsteer_proto.transport import SERVER_OPTIONS
from tests.support.mosquitto import Mosquitto, needs_mosquitto


@needs_mosquitto
def test_a_broker_that_hangs_up_just_after_a_publish_leaves_nothing_for_asyncio_to_log(tmp_path):
    async def publish_as_it_dies(broker):
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        async with MqttClient("127.0.0.1", broker.port) as client:
            paho = client._client
            broker.kill()
            select.select([paho.socket()], [], [], 30)
            paho.publish("topic", b"")
            paho.loop_read()
            assert paho.socket() is None
            await asyncio.sleep(0)
        del client, paho
        await asyncio.sleep(0.01)
        gc.collect()
        return errors

    with Mosquitto(tmp_path) as broker:
        assert asyncio.run(publish_as_it_dies(broker)) == []


def test_the_server_closes_a_connection_that_falls_silent_with_no_call_open():
    options = [(key, value // 30 if "idle" in key else value) for key, value in SERVER_OPTIONS]
    server = grpc.server(ThreadPoolExecutor(1), options=options)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    settings, acknowledgement = bytes.fromhex("000000040000000000"), bytes.fromhex("000000040100000000")
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as sock, sock.makefile("rb") as stream:
            sock.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + acknowledgement)
            assert b"idle" in stream.read()  # GOAWAY's reason
    finally:
        server.stop(None)


@pytest.mark.parametrize(
    ("operator", "own", "admitted"),
    [
        ("Gt", "900", ["950", "1000"]),
        ("Lt", "950", ["900"]),
        ("Equal", "950", ["950"]),
        (None, "", [None]),
        ("Exists", None, ["900", "950", "1000", "high", None]),
        ("Unheard", "950", []),
    ],
)
def test_tolerations_compare_as_the_scheduler_does(operator, own, admitted):
    constraints = Constraints({}, [], [{"key": "sla", "operator": operator, "value": own}])

    def node(value):
        taint = {"key": "sla", "effect": "NoSchedule"} | ({"value": value} if value else {})
        return read_node({"metadata": {"name": "n1"}, "spec": {"taints": [taint]}})

    values = ["900", "950", "1000", "high", None]
    assert [value for value in values if constraints.admit(node(value))] == admitted


def test_slurms_heading_for_a_cluster_is_no_part_of_the_first_nodes_name(tmp_path, monkeypatch):
    (tmp_path / "sinfo").write_text('#!/bin/sh\necho "CLUSTER: $SLURM_CLUSTERS"\necho "n1${4#*:}"\n')
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("SLURM_CLUSTERS", "east")
    assert Commands(tmp_path).table("sinfo", ["NodeList"]) == [{"NodeList": "n1"}]
    for several in ("east,west", "all"):
        monkeypatch.setenv("SLURM_CLUSTERS", several)
        with pytest.raises(SchedulerError, match="name one cluster"):
            Commands(tmp_path).table("sinfo", ["NodeList"])
