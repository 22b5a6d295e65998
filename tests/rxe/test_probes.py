"""Probes from datagram QPs on soft-RoCE, which gives each such QP a port of its own whatever the label."""

import json

from hopsteer_agent.steering.foresight import Blindness
from hopsteer_telemetry import PROBE_QP, QpKey
from hopsteer_telemetry.wire.roce import Opcode
from tests.rxe.guest import ADDRESSES
from tests.rxe.hosts import SHIM, on_the_wire, ports_on_the_wire, running_agent, streaming
from tests.rxe.switch import uplink_of


def test_an_agent_whose_labels_are_ignored_says_so_and_finds_a_path_by_trial(guest):
    # The job starts first, and must find the agent later.
    with (
        streaming(guest, "early", f"env {SHIM} HOPSTEER_SHIM_LOG=1 /exchange/linked") as qp,
        running_agent(guest, "verbs", 'probes.backend = "verbs"') as agent,
    ):
        agent.wait_for(lambda: agent.row(qp).get("learns_from_moves_because") == Blindness.LABEL_IGNORED)
        status = agent.status()
        probes = on_the_wire(guest, QpKey(*ADDRESSES, PROBE_QP))
        assert {probe.opcode for probe in probes} == {Opcode.UD_SEND_ONLY}
        assert len(probes) >= 8
        assert not any(row["trouble"] or row["moves"] for row in status["queue_pairs"])
        assert agent.row(qp)["known_paths"] == 1

        lossy = uplink_of(ports_on_the_wire(guest, qp)[-1])
        guest.switch.losses = {lossy: 0.1}
        (cure,) = agent.wait_for(lambda: [m for m in agent.moves(qp, "judged") if m["reason"] == "cured"])
        trial = agent.moves(qp, "requested")[0]
        assert (trial["reason"], trial["to_path"], trial["evidence"]["signal"]) == ("trial", [], "loss")
        assert cure["to_port"] == ports_on_the_wire(guest, qp)[-1]
        assert cure["to_path"][0]["egress_port"] == 10 + uplink_of(cure["to_port"]) != 10 + lossy

        devices = json.loads(guest.run("hopsteer doctor --json"))["devices"]
    verdict = devices[0]["ports"][0]["checks"]["probes"]
    assert verdict["answer"] == "no"
    assert f"{Blindness.LABEL_IGNORED}, so the agent learns from its own moves" in verdict["reason"]
