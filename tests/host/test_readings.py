"""Counters as drivers give them, and what is made of them."""

import json
import os
import subprocess
import sys

import pytest

from hopsteer_agent.host import ethtool
from hopsteer_agent.host.devices import read_ports
from hopsteer_agent.host.meanings import interpret
from hopsteer_agent.host.readings import Reading, read_counters
from hopsteer_agent.host.symptoms import KINDS, sends_data, symptoms_of
from hopsteer_agent.host.totals import Rises, Totals
from hopsteer_controller.explain import symptoms
from hopsteer_runtime.units import SECOND_NS
from tests.support import needs
from tests.support.rdma_host import RdmaHost

TOP = 1 << 32


def meanings_of(port):
    reading = read_counters(port)
    return interpret(reading.values, reading.unreadable)


@needs.hosts
def test_the_sample_trees_give_their_recorded_values():
    (_, _, mlx5), (h100, bond), (rxe,) = (
        read_ports(needs.HOSTS / "sysfs" / tree) for tree in ("procfs", "gpud-h100", "rxe")
    )
    assert meanings_of(mlx5) == {
        "packets_sent": 10_907_922_116,
        "bytes_sent": 4 * 2_880_761_508_848,
        "naks": 1,
        "timeouts": 131 + 99,
        "gaps_received": 1,
        "out_of_buffer": 0,
        "peer_not_ready": 0,
    }
    assert (meanings_of(bond)["timeouts"], "cnps_received" in meanings_of(bond)) == (3, False)
    assert (h100.is_roce, h100.rate_bps, bond.is_roce, bond.rate_bps) == (False, 400e9, True, 200e9)
    assert (rxe.driver, rxe.addresses, rxe.netdevs) == ("rxe", ("192.0.2.1",), ("v0",))
    (said,) = json.loads((needs.HOSTS / "rdma/rxe-rdma-statistic-show.json").read_text())
    assert read_counters(rxe, everything=True).values | {"ifname": "rxe0", "port": 1} == said


@needs.hosts
@pytest.mark.parametrize(
    ("sample", "discards", "names"), [("bnxt_en", 49_337, 37), ("mlx5_core-connectx4", 0, 7)]
)
def test_the_ethtool_samples_give_their_recorded_values(tmp_path, sample, discards, names):
    text = (needs.HOSTS / f"ethtool/{sample}.txt").read_text()
    saved = ("\ufeff" + text.replace("\n", "\r\n")).encode()
    port = RdmaHost(tmp_path).add_port(files={"ethtool.txt": saved})
    still = ("pauses_received", "pauses_sent", "paused_us", "pausing_us", "crc_errors", "link_downs")
    assert meanings_of(port) == dict.fromkeys(still, 0) | {"discards": discards}
    assert len(ethtool.parse_statistics(text)) == names


@pytest.mark.parametrize(
    "names",
    [
        "tx_pkts seq_err_naks_rcvd to_retransmits oos_drop_count rx_cnp_pkts",
        "tx_roce_only_pkts seq_err_naks_rcvd to_retransmits out_of_sequence rp_cnp_handled",
    ],
)
def test_broadcoms_older_and_newer_names_mean_the_same(names):
    values = {name: number for number, name in enumerate(names.split(), start=1)}
    meanings = ("packets_sent", "naks", "timeouts", "gaps_received", "cnps_received")
    assert interpret(values | {"port_xmit_packets": 99}) == dict(zip(meanings, range(1, 6), strict=True))


def test_rxes_retries_are_timeouts_only_beyond_its_naks():
    """As a guest counted them under 2% loss."""
    values = {"sent_pkts": 17_005, "rcvd_seq_err": 246, "completer_retry_err": 306, "out_of_seq_request": 286}
    assert interpret(values) == {"packets_sent": 17_005, "naks": 246, "timeouts": 60, "gaps_received": 286}
    assert interpret({"completer_retry_err": 306}, ["rcvd_seq_err"]) == {}


def test_pause_frames_add_up_over_priorities_and_a_bonds_members_but_their_times_do_not():
    values = {"a/rx_prio3_pause": 5, "b/rx_prio3_pause": 6, "a/rx_global_pause": 1}
    values |= {"a/tx_prio3_pause_duration": 700, "b/tx_prio3_pause_duration": 600}
    assert interpret(values) == {"pauses_received": 12, "pausing_us": 700}
    assert interpret(values | {"sent_pkts": 9}, ["c/*"]) == {"packets_sent": 9}


@needs.lab
@needs.ethtool
def test_the_ioctl_reads_what_ethtool_prints():
    program = """
import json, subprocess
from hopsteer_agent.host import ethtool
ethtool.is_wanted_of_ethtool = bool
subprocess.run("ip link add v0 numrxqueues 9 type veth peer name v1".split(), check=True)
print(json.dumps([ethtool.read_statistics("v0"), subprocess.getoutput("ethtool -S v0")]))
"""
    environment = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    ours, printed = json.loads(
        subprocess.check_output(["unshare", "--net", sys.executable, "-c", program], env=environment)
    )
    lines = (line.split(":") for line in printed.splitlines()[1:])
    assert ours == {name.strip(): int(value) for name, value in lines}
    assert ours["peer_ifindex"] > 0


def totals_after(*readings):
    totals = Totals()
    for number, values in enumerate(readings):
        totals.take(Reading(number * SECOND_NS, values, {}))
    return totals


@pytest.mark.parametrize(
    ("series", "counted", "resets"),
    [
        ([900, 905, 910], 10, 0),
        ([TOP - 3, 4], 7, 0),
        ([TOP - 3_000_000, TOP - 1_000_000, 1_500_000], 4_500_000, 0),
        ([TOP - 2, TOP - 1, 3], 5, 0),
        ([(1 << 64) - 2, 3], 5, 0),
        ([900, 905, 2, 6], 9, 1),
        ([TOP - 1_000_010, TOP - 1_000_000, 0, 1], 11, 1),
        ([900, 0, 903], 3, 1),
        ([900, 0, 0, 0, 903, 905], 2, 1),
        ([900, TOP - 1, 0, 903, 905], 2, 2),
        ([900, 0, 0, 4, 950], 950, 1),
        ([900, TOP - 1, 903, 905], 2, 2),
        ([900, None, 5000, 5001], 1, 0),
    ],
    ids=[
        "steady",
        "wrap",
        "fast wrap",
        "through the top",
        "wide wrap",
        "reset",
        "reset near the top",
        "false zero",
        "lasting false zero",
        "all ones and then zero",
        "reset and a slow climb",
        "all ones",
        "gap",
    ],
)
def test_wraps_are_counted_and_resets_and_gaps_are_no_spike(series, counted, resets):
    totals = totals_after(*({} if value is None else {"packet_seq_err": value} for value in series))
    assert (totals.counts["naks"], totals.resets) == (counted, resets)


def test_a_fall_beside_a_reset_is_no_wrap():
    totals = totals_after(
        {"packet_seq_err": TOP - 9, "tx_pkts": 1 << 40}, {"packet_seq_err": 0, "tx_pkts": 7}
    )
    assert (totals.latest.counts, totals.resets) == ({}, 1)


def test_a_counter_that_has_stopped_at_its_top_is_missing_and_not_idle():
    assert totals_after(*[{"port_xmit_packets": TOP - 1}] * 3).latest.counts == {}


def test_rises_are_forgotten_after_ten_seconds_even_if_readings_stop():
    totals = totals_after({"rcvd_seq_err": 0}, *[{"rcvd_seq_err": 50}] * 5)
    assert totals.lately(5 * SECOND_NS) == (5 * SECOND_NS, {"naks": 50})
    assert totals.lately(12 * SECOND_NS) == (3 * SECOND_NS, {"naks": 0})
    assert totals.lately(20 * SECOND_NS) == (0, {})


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (
            {
                "naks": 90,
                "timeouts": 3,
                "cnps_received": 9000,
                "paused_us": 100_000,
                "pauses_received": 10**6,
            },
            {},
        ),
        ({"naks": 400, "timeouts": 12}, {"nic_loss": "400 NAKs, 12 timeouts in 10 s"}),
        ({"paused_us": 3_000_000}, {"nic_paused": "paused 30.0% of the time in 10 s"}),
        ({"pauses_sent": 50_000}, {"nic_pausing": "50,000 pause frames in 10 s"}),
        ({"cnps_received": 200_000}, {"nic_cnps": "200,000 CNPs in 10 s"}),
        ({"link_downs": 1}, {"nic_errors": "1 link flap in 10 s"}),
    ],
)
def test_only_what_a_healthy_port_would_not_count_is_a_symptom(counts, expected):
    assert dict(symptoms_of(Rises(10 * SECOND_NS, {"packets_sent": 10**8} | counts))) == expected
    assert set(KINDS) == set(symptoms.KINDS)


def test_a_port_that_sends_only_acks_misses_no_telemetry():
    acks, data = ({"packets_sent": 10**6, "bytes_sent": size * 10**6} for size in (66, 4000))
    assert (sends_data(Rises(SECOND_NS, acks)), sends_data(Rises(SECOND_NS, data))) == (False, True)
