"""The right values for inputs that the fuzzer found, where no other test has the parts at hand."""

import math

import pytest

from hopsteer_controller.schedulers.kubernetes.nodes import Constraints, read_node
from hopsteer_proto.contract import RPCS
from hopsteer_proto.mapping import to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from tests.fuzz.controller_targets import receive_from_shard
from tests.support.cluster import cluster
from tests.support.sims import MB, flows, leaf_spine


@pytest.mark.parametrize(("bound", "is_admitted"), [("3", True), (math.inf, False), (-math.inf, False)])
def test_a_bound_that_is_no_whole_number_matches_no_node(bound, is_admitted):
    term = {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": [bound]}]}
    node = read_node({"metadata": {"name": "gpu1", "labels": {"rack": "4"}}})
    assert Constraints({}, [term], []).admit(node) is is_admitted


def test_absurd_counts_from_a_shard_leave_the_status_fit_to_send(tmp_path):
    message = pb.ShardMessage(shed={"censuses": (1 << 64) - 1}).SerializeToString()
    with cluster(tmp_path, fabric=leaf_spine(2, 1, 1), workload=flows(tmp_path, (0, 1, MB, 0))) as fleet:
        for _ in range(2):
            receive_from_shard(fleet, message)
        status = to_message(fleet.status(), RPCS["GetStatus"].response)
    assert status.shed["shard_censuses"] == 2 << 40
