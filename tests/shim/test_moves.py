"""The shim against a fake vendor library, under AddressSanitizer and ThreadSanitizer."""

import errno
import json

import pytest

from tests.support import needs
from tests.support.daemons import eventually
from tests.support.shim import ERR, IPV6, RESET, ROCE_V1, RTR, RTS, UC, UD, Job, key

pytestmark = needs.sanitizers

SQ_DRAINED, PORT_ACTIVE = 5, 9


def start(job, agent, driver):
    job.open(driver)
    agent.accept()
    job.connect(7)
    return agent.register()


def test_qps_are_registered_as_they_connect_and_dropped_as_they_end(job, agent):
    job.open("mlx5")
    assert agent.accept() == {"type": "hello", "version": 1, "verbs": True}
    job.connect(1, kind=UD)
    job.connect(2, gid=ROCE_V1)
    # Both ports were measured on rdma_rxe.
    job.connect(17, 99)
    fields = {"type": "register_verbs", "device": "nic0", "mover": "mlx5"}
    assert agent.register() == fields | key(99) | {"local_qp": 17, "udp_sport": 50835}
    job.connect(18, label=0x12345, gid=IPV6, kind=UC, state=RTR)
    ipv6 = {"src": "fd00::1", "dst": "fd00::2", "dest_qp": 18}
    assert agent.register() == fields | ipv6 | {"local_qp": 18, "udp_sport": 58177}
    job.destroy(18)
    assert agent.receive() == {"type": "unregister"} | ipv6
    for number, end in enumerate([lambda: job.set_state(20, RESET), lambda: job.set_state(21, ERR)], 20):
        job.connect(number)
        agent.register()
        end()
        assert agent.receive() == {"type": "unregister"} | key(number)
    job.connect(30)
    agent.receive()
    agent.send(type="error", message="perhaps about an earlier QP", **key(30))
    assert (agent.move(30), job.destroy(30), agent.receive()) == (
        "ENOENT",
        0,
        {"type": "unregister"} | key(30),
    )
    job.close()
    assert agent.receive() == {"type": "unregister"} | key(99)
    assert (agent.move(99), job.moves_begun()) == ("ENOENT", 0)


@pytest.mark.parametrize("driver", ["mlx5", "bnxt_re"])
def test_each_answer_of_the_vendors_call_reaches_the_agent_and_not_the_job(job, agent, driver):
    assert start(job, agent, driver)["mover"] == driver
    assert (agent.move(7, 65_535), job.port(7)) == (None, 65_535)
    names = ["EOPNOTSUPP", "EINVAL", "EIO", "EBUSY", "ENOMEM", "EAGAIN", "EPERM", "EREMOTEIO"]
    answers = {getattr(errno, name): name for name in names}
    answers |= {-errno.EINVAL: "EINVAL", errno.EPROTONOSUPPORT: "EOPNOTSUPP", 4711: "EIO"}
    for result, name in answers.items():
        job.vendor_result(result)
        assert (agent.move(7), job.port(7), job.state(7)) == (name, 65_535, RTS)
    assert job.moves_begun() == 1 + len(answers)  # the shim never tries again by itself


def test_the_vendors_call_is_spared_what_it_would_get_wrong(job, agent):
    start(job, agent, "mlx5")
    assert [agent.move(7, port) for port in (49_151, 65_536, -1)] == ["EINVAL"] * 3
    job.connect(8, state=RTR)
    agent.register()
    assert (agent.move(8), job.moves_begun()) == ("EAGAIN", 0)
    job.set_state(8, RTS)
    assert agent.move(8) is None


def test_a_driver_with_no_call_says_so(job, agent):
    assert start(job, agent, "irdma")["mover"] is None
    assert (agent.move(7), job.state(7)) == ("EOPNOTSUPP", RTS)


def test_soft_roce_is_drained_relabelled_and_resumed(job, agent):
    assert start(job, agent, "rxe")["mover"] == "drain"
    job.draining_polls(3)
    assert (agent.move(7, 49_161), job.label(7), job.state(7), job.doorbells()) == (None, 9, RTS, 1)
    assert (agent.move(7, 49_152), job.label(7)) == (None, 0x4001)
    job.refuses_labels(1)
    assert (agent.move(7), job.label(7), job.state(7), job.doorbells()) == ("EINVAL", 0x4001, RTS, 3)


def test_a_drain_gives_way_to_the_job(job, agent):
    start(job, agent, "rxe")
    job.draining_polls(10**9)
    agent.ask_to_move(7)
    job.await_move(0)
    assert (job.state(7), agent.receive()["error"]) == (RTS, "EBUSY")
    assert (job.label(7), job.doorbells()) == (0, 1)


def test_a_drains_event_is_hidden_only_from_a_thread_that_is_waiting(job, agent):
    start(job, agent, "rxe")
    agent.move(7)
    assert job.take_event() == SQ_DRAINED  # it may have polled first, and must not be made to wait
    job.start_waiter()
    eventually(lambda: job.events_asked() == 2)
    agent.move(7)
    assert (job.end_waiter(), job.events_acked()) == (PORT_ACTIVE, 1)


@pytest.mark.parametrize("driver", ["mlx5", "rxe"])
def test_moves_race_destruction_reset_and_closing(job, agent, driver):
    job.open(driver)
    agent.accept()
    job.move_us(2000)
    job.tell("ambush", 15)
    agent.move_everything_until(job)
    assert (job.answer(), job.moves_begun()) == (0, 15)
    job.move_us(100)
    job.tell("race", 100)
    errors = agent.move_everything_until(job)
    assert job.answer() == 0
    assert set(errors) <= {None, "ENOENT", "EBUSY", "EAGAIN"}


def test_without_the_lock_the_sanitizers_stop_that_race(build, folder, agent):
    with Job.sanitized(build, folder, "unlocked") as job:
        job.open("mlx5")
        agent.accept()
        job.move_us(20_000)
        job.tell("ambush", 100)
        agent.move_everything_until(job)
        status, errors = job.finish()
    assert status != 0
    assert f"{build.name.capitalize()}Sanitizer: " in errors
    assert "heap-use-after-free" in errors or "data race" in errors


def test_advised_labels_are_taken_in_turn_while_their_lease_lasts(job, agent):
    job.open("mlx5")
    agent.accept()
    numbers = iter(range(1, 99))

    def label_of_next(**options):
        agent.move(4000)
        job.connect(number := next(numbers), **options)
        return job.label(number), agent.register()["udp_sport"]

    agent.send(type="labels", src="127.0.0.1", dst="127.0.0.2", flow_labels=[5, 9])
    assert label_of_next()[0] == 0
    agent.send(type="labels_valid", for_ms=60_000)
    assert [label_of_next() for _ in range(3)] == [(5, 49_157), (9, 49_161), (5, 49_157)]
    assert (label_of_next(label=77), label_of_next(gid=IPV6)[0]) == ((77, 49_229), 0)
    job.refuses_labels(1)
    assert label_of_next()[0] == 0
    job.refuses_labels(0)
    agent.send(type="labels_valid", for_ms=0)
    assert label_of_next()[0] == 0
    agent.send(type="labels_valid", for_ms=60_000)
    assert label_of_next()[0] != 0
    agent.send(type="labels", src="127.0.0.1", dst="127.0.0.2", flow_labels=[])
    assert label_of_next()[0] == 0
    agent.send(type="labels", src="127.0.0.1", dst="127.0.0.2", flow_labels=list(range(1, 300)))
    assert label_of_next()[0] == 1
    agent.sock.close()
    agent.accept()
    job.connect(99)
    assert job.label(99) == 0  # a dead agent's advice dies with it


def test_faulty_messages_are_passed_over_and_new_fields_ignored(job, agent):
    start(job, agent, "mlx5")
    move = {"novelty": {"id": [1, '"}'], "type": "error"}, "type": "set_port", "udp_sport": 50_001, **key(7)}
    whole = json.dumps(move | {"id": 2**64 - 1}).encode()
    labels = b'{"type": "labels", "src": "127.0.0.1", "dst": "127.0.0.2", "flow_labels": [1, 2]}'
    cut = [text[:end] for text in (whole, labels) for end in range(1, len(text))]
    wrong = [json.dumps(move | {"id": value}).encode() for value in (2**64, -1, 1.5, "1", None)]
    for data in [*cut, *wrong, b"\xff\0{", b'{"type": "\\', b"[" * 2000, whole + b" " * 5000]:
        agent.sock.send(data)
    assert (agent.move(8), job.moves_begun()) == ("ENOENT", 0)
    agent.sock.send(whole)
    assert (agent.receive(), job.port(7)) == (
        {"type": "ack", "id": 2**64 - 1, "error": None, **key(7)},
        50_001,
    )
