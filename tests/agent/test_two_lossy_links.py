"""Loss on a link that every path crosses must neither cause moves nor hide a second lossy link."""

import pytest

from hopsteer_agent.steering.drops import DropNotice
from hopsteer_agent.steering.stays import Stay
from hopsteer_proto.inquiry import Advice
from hopsteer_proto.nic_links import nic_link
from hopsteer_telemetry import Link
from tests.support.toy_fabric import ToyFabric, uplink

LAST_HOP, OWN_LINK = Link(111, 1), nic_link("10.0.0.1", 101)


def advised(seed, advice, *, spines=(0,)):
    fabric = ToyFabric(seed)
    for spine in spines:
        fabric.add(1, 1, spine=spine, mbps=4)
    fabric.run(1)
    fabric.agents["10.0.0.1"].take_advice(advice, fabric.now_ns)
    return fabric


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("advice", "shared_loss", "second_loss"),
    [
        (Advice(bad=(OWN_LINK,)), 0, 0.3),
        (Advice(isolated=(OWN_LINK,)), 0, 0.05),
        (Advice(bad=(LAST_HOP,)), 0.03, 0.3),
    ],
)
def test_qps_leave_a_second_lossy_link(seed, advice, shared_loss, second_loss):
    fabric = advised(seed, advice, spines=(0, 0))
    fabric.loss[LAST_HOP] = shared_loss
    fabric.run(2)
    fabric.loss[uplink(0)] = second_loss
    fabric.run(7)
    assert 0 not in fabric.placement()
    assert [len(flow.moves_ms) for flow in fabric.flows] == [1, 1]


def test_with_no_controller_a_qp_leaves_a_second_lossy_link_though_every_path_is_suspect():
    fabric = advised(0, Advice())
    fabric.loss[LAST_HOP] = 0.05
    fabric.run(4)
    assert len(fabric.moves_ms()) == 3
    (spine,) = fabric.placement()
    fabric.loss[uplink(spine)] = 0.4
    fabric.run(8)
    assert len(fabric.moves_ms()) == 4


@pytest.mark.parametrize("seed", range(3))
def test_the_bad_links_own_loss_causes_no_move_however_it_swings(seed):
    fabric = advised(seed, Advice(bad=(LAST_HOP,)), spines=(0, 1))
    for loss in (0.02, 0.4, 0, 0.1):
        fabric.loss[LAST_HOP] = loss
        fabric.run(4)
    assert fabric.moves_ms() == []
    assert fabric.reasons("declined") == {Stay.SHARED}


@pytest.mark.parametrize(("link", "moves"), [(uplink(0), 1), (LAST_HOP, 0)])
def test_a_switchs_report_tells_the_second_link_from_the_shared_one(link, moves):
    fabric = advised(0, Advice(bad=(LAST_HOP,)))
    (flow,) = fabric.flows
    notice = DropNotice(flow.qp, flow.port, 20, "other", link.switch_id, link.egress_port)
    fabric.agents[flow.qp.src].observe_drop(notice, fabric.now_ns)
    fabric.run(1)
    assert len(flow.moves_ms) == moves
