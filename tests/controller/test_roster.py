"""The roster of who sends what, as censuses come in any order."""

from hopsteer_controller.history.listing import checked_census
from hopsteer_controller.history.roster import Roster
from hopsteer_proto.v1 import controller_pb2 as pb


def test_a_peer_whose_agent_comes_after_the_census_is_named_at_once():
    owners = {"10.0.0.1": "gpu1"}
    roster = Roster(host_at=owners.get, silence_of=lambda host, now_ns: None, patience_ns=0)

    def hosts_after(*peers):
        items = [{"job": "job", "queue_pair": {"src": "10.0.0.1", "dst": peer}} for peer in peers]
        if items:
            roster.take("gpu1", checked_census(pb.Census(queue_pairs=items), bool, roster.numbers)[0], 0)
        assert roster.sample_job("job", 0, 0).hosts == len(roster.jobs["job"].hosts())
        return roster.jobs["job"].hosts()

    assert hosts_after("10.0.0.2", "10.0.0.3") == {"gpu1", "10.0.0.2", "10.0.0.3"}
    owners |= {"10.0.0.2": "gpu2", "10.0.0.3": "gpu2", "10.0.0.4": "gpu4"}
    assert hosts_after() == {"gpu1", "gpu2"}
    assert hosts_after("10.0.0.2", "10.0.0.4") == {"gpu1", "gpu2", "gpu4"}
    assert hosts_after("10.0.0.4") == {"gpu1", "gpu4"}
