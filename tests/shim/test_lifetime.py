"""Whatever the agent and the process go through, the job never notices the shim."""

import errno
import os
import signal
import time
from contextlib import ExitStack, closing

from hopsteer_agent.status import read_status
from tests.support import needs
from tests.support.daemons import eventually, settles
from tests.support.rig import QP, Rig
from tests.support.shim import RTS, FakeKernel, Job, ScriptedAgent, key

pytestmark = needs.sanitizers


def start(job, agent):
    job.open("mlx5")
    agent.accept()
    job.connect(7)
    agent.register()


def test_a_job_that_starts_before_its_agent_registers_later(build, folder):
    with Job.sanitized(build, folder) as job:
        job.open("mlx5")
        job.connect_many(1, 9)
        job.destroy_many(1, 8)
        with closing(ScriptedAgent(folder)) as agent:
            agent.accept()
            assert (agent.register()["dest_qp"], agent.move(8)) == (8, None)


def test_an_agent_that_dies_in_the_middle_of_a_move_is_told_the_new_port_when_it_returns(job, agent):
    start(job, agent)
    job.move_us(20_000)
    agent.ask_to_move(7, 50_007)
    job.await_move(0)
    agent.sock.close()
    agent.accept()
    assert (agent.register()["udp_sport"], job.port(7)) == (50_007, 50_007)


def test_an_agent_that_reads_nothing_holds_nothing_up(job, agent):
    start(job, agent)
    agent.sock.settimeout(0.05)
    with ExitStack() as stack:  # until the job's answers have filled its socket, and it has stopped reading
        stack.push(lambda kind, *_: kind is TimeoutError)
        while True:
            agent.ask_to_move(4000)
    for _ in range(2):
        job.connect_many(100, 1100)
        job.destroy_many(100, 1100)
    assert (job.state(7), job.destroy(7)) == (RTS, 0)


def test_an_older_agent_is_sent_nothing_that_it_would_refuse(job, agent):
    job.open("mlx5")
    agent.accept(greet=False)
    agent.send(type="hello", version=1)
    job.connect(7)
    assert [agent.move(7), agent.move(7)] == ["ENOENT"] * 2


def test_a_label_that_the_agent_refuses_is_left_out(build, folder, agent):
    with Job.sanitized(build, folder, HOPSTEER_JOB='a "b" \\ é', SLURM_JOB_ID="4711") as job:
        job.open("mlx5")
        assert agent.accept(greet=False)["job"] == 'a "b" \\ é'
        agent.send(type="error", message="job: no")
        assert agent.receive() == {"type": "hello", "version": 1, "verbs": True}


def test_a_child_forked_in_the_middle_of_a_move_starts_afresh(job, agent):
    start(job, agent)
    job.move_us(50_000)
    agent.ask_to_move(7)
    job.await_move(0)
    parents = agent.sock
    assert job.fork() == 0  # the sockets that the child holds
    assert job.destroy(7) == 0
    job.move_us(0)
    job.connect(8)
    agent.accept()
    assert (agent.register()["dest_qp"], agent.move(8), agent.move(7)) == (8, None, "ENOENT")
    assert job.exit() == 0  # the child's status
    agent.sock.close()
    agent.sock = parents
    assert agent.receive() == {"type": "ack", "id": 9, "error": None, **key(7)}
    assert job.port(7) == 50_000


def test_exit_and_dlclose_in_the_middle_of_a_move(job, agent):
    start(job, agent)
    job.move_us(20_000)
    agent.ask_to_move(7)
    job.await_move(0)
    assert (job.dlclose(), agent.receive()["error"]) == (0, None)
    agent.ask_to_move(7)
    job.await_move(1)
    assert job.finish() == (0, "")


def test_the_shims_thread_takes_no_signal(job, agent):
    start(job, agent)
    assert job.signal() == signal.SIGUSR1


def test_the_real_agent_steers_is_stalled_and_is_killed(builds, folder):
    kernel = FakeKernel(folder)
    host = f'[host]\nsysfs = "{kernel.sysfs}"\nrdma_command = "{kernel.command}"\n'
    with ExitStack() as stack:
        rig = Rig(folder, stack, "--mode", "active", policy=host)
        first, second = jobs = [
            stack.enter_context(Job.sanitized(builds / name, rig.agent.folder, SLURM_JOB_ID=name))
            for name in ("address", "thread")
        ]

        def steerable():
            rows = read_status(rig.agent.folder)["queue_pairs"]
            return {(row["dest_qp"], row["job"], row["udp_sport"]) for row in rows if row["steerable"]}

        for job, number in zip(jobs, (QP.dest_qp, 8), strict=True):
            kernel.add(job.process.pid, number, number)
            job.open("mlx5")
            job.connect(number, label=number)
        settles(steerable, {(7, "address", 49_159), (8, "thread", 49_160)})

        class Wire:
            port = property(lambda _: first.port(7) or 49_159)

        rig.sender = Wire()
        rig.bad_port, rig.good_port = 49_159, 50_000
        assert (rig.meet_loss("judged")["reason"], first.port(7)) == ("cured", 50_000)
        rig.bad_port, rig.good_port = 50_000, 50_001
        first.vendor_result(errno.EBUSY)
        assert rig.meet_loss("failed")["reason"] == "the job answered EBUSY"
        assert first.moves_begun() == 1 + 3

        rig.agent.process.send_signal(signal.SIGSTOP)
        for job in jobs:
            job.connect_many(100, 1100)
            job.destroy_many(100, 1100)
        rig.agent.kill()
        kernel.add(second.process.pid, 9, 9)
        second.connect(9, label=9)
        rig.agent.start()
        settles(steerable, {(7, "address", 50_000), (8, "thread", 49_160), (9, "thread", 49_161)})

        first.vendor_result(errno.EOPNOTSUPP)
        eventually(lambda: any(line["reason"].startswith("not steerable") for line in rig.feed()))
        assert first.moves_begun() == 5


def test_what_takes_a_second(builds, folder):
    """Side by side: a refusal is retried, a stale move is refused, and an endless drain is given up."""
    with ExitStack() as stack:
        pairs = []
        for name, driver in (("refused", "mlx5"), ("stopped", "mlx5"), ("stuck", "rxe")):
            (folder / name).mkdir()
            agent = stack.enter_context(closing(ScriptedAgent(folder / name)))
            job = stack.enter_context(Job.sanitized(builds / "address", folder / name))
            job.open(driver)
            agent.accept()
            job.connect(7)
            agent.register()
            pairs.append((job, agent))
        (_, refuser), (stopped, asker), (stuck, drainer) = pairs
        refuser.send(type="error", message="no", **key(7))
        assert refuser.move(7) == "ENOENT"
        stuck.draining_polls(10**9)
        drainer.ask_to_move(7)
        stopped.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, stopped.process.pid, os.WSTOPPED)
        asker.ask_to_move(7)
        time.sleep(1.05)
        stopped.process.send_signal(signal.SIGCONT)
        assert (asker.receive()["error"], stopped.moves_begun()) == ("ETIMEDOUT", 0)
        assert (drainer.receive()["error"], stuck.state(7)) == ("EBUSY", RTS)
        assert (refuser.register()["dest_qp"], refuser.move(7)) == (7, None)
