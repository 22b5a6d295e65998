"""One quick trial of each kind in the failover benchmark, and proof that its checks can fail."""

from contextlib import ExitStack

from benchmarks import failover
from benchmarks.failover_checks import Witness, Writer, overlaps
from tests.support import needs
from tests.support.etcd import HaController, leader_of, needs_etcd

pytestmark = [needs_etcd, needs.linux]


def test_a_leader_is_killed_frozen_and_cut_off_and_nothing_is_lost_or_done_twice(folder):
    result = failover.measure(folder, trials=len(failover.KINDS), agents=1, lease_s=2)
    assert failover.shortfalls(result, is_timed=False) == []
    assert result["acknowledged"] >= len(failover.KINDS) < result["terms"]


def test_the_checks_catch_two_controllers_that_do_not_share_a_state(tmp_path, etcd, prefix):
    with ExitStack() as stack:
        clients = []
        for name in "ab":
            own = HaController(tmp_path / name, etcd.addresses, lease_s=30, etcd=f'prefix = "{prefix}{name}"')
            clients.append(stack.enter_context(leader_of([stack.enter_context(own)]).client(timeout_s=30)))
        first, second = map(Witness, "ab", clients)
        for witness in (first, second, first):
            witness.ask()
        assert overlaps(first.acts + second.acts) == first.acts[1:] != []
        writer = Writer(clients[0])
        writer.write()
        clients[0].release("n0", reason="call 0")
        assert (writer.audit()["lost"], writer.audit()["applied_twice"]) == (1, 1)
