"""What the controller makes of the kernel's part of a census."""

from unittest.mock import MagicMock

import pytest

from hopsteer_controller.explain import symptoms
from hopsteer_controller.history._census import LinkNumbers
from hopsteer_controller.history.allocations import Allocations
from hopsteer_controller.history.listing import checked_census
from hopsteer_controller.history.roster import Roster
from hopsteer_proto.census import Census, CountedNic, CountedQp, FoundQps, Symptom
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.mapping import to_message
from hopsteer_proto.schedulers import SchedulerJob
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, QpKey
from tests.support.listings import listing_of

NIC, QP = "10.0.0.1", QpKey("10.0.0.1", "10.0.0.2", 7)


def found(address=NIC, count=8, **owner):
    return FoundQps(address=address, count=count, unsteerable="no job has registered it", **owner)


def nic(*said, address=NIC, packets_per_s=1e6):
    return CountedNic(address=address, packets_per_s=packets_per_s, symptoms=tuple(Symptom(*s) for s in said))


def new_roster(silent=()):
    return Roster(
        host_at=lambda _: None,
        silence_of=lambda name, _: "agent_gone" if name in silent else None,
        patience_ns=SECOND_NS,
    )


@pytest.mark.parametrize(
    ("jobs", "pod", "job"),
    [
        (["ml/llama", "ml/llama-big"], "ml/llama-big-worker-0", "ml/llama-big"),
        (["ml/llama", "ml/llama-big"], "ml/llama-worker-0", "ml/llama"),
        (["ml/group", "web/llama"], "ml/llama-0", "ml/group"),
        (["ml/a", "ml/b"], "ml/llama-0", "ml/llama-0"),
        ([], "ml/llama-0", "ml/llama-0"),
        (["4711"], None, "4711"),
        (["4711", "4712"], None, None),
    ],
)
def test_a_process_with_no_label_goes_to_a_job_only_if_one_fits(jobs, pod, job):
    allocations = Allocations(MagicMock(), capacity=10)
    allocations.take("site", [SchedulerJob(id=name, nodes=("gpu0",)) for name in jobs], 1)
    census = Census(queue_pairs=(CountedQp(qp=QP, job=None, pod=pod, udp_sport=1),), found=(found(pod=pod),))
    allocations.label("gpu0", labelled := listing_of(census), lambda _: None, SECOND_NS)
    assert (labelled.found[0].job, labelled.queue_pairs[0].job) == (job, job)


def test_qps_that_only_the_kernel_knows_are_unseen_unless_telemetry_works_or_the_nic_is_idle():
    def seen_of_busy(packets_per_s, *queue_pairs):
        roster = new_roster()
        nics = (nic(packets_per_s=packets_per_s),)
        census = Census(queue_pairs=queue_pairs, nics=nics, found=(found(job="7"),))
        roster.take("gpu0", listing_of(census, roster.numbers), SECOND_NS)
        sample = roster.sample_job("7", 0, SECOND_NS)
        return sample.seen, sample.queue_pairs - sample.quiet

    seen = CountedQp(qp=QP, job="7", udp_sport=1, path=(Link(1, 1),), rate_bps=1e9, seen_ago_ns=0)
    counts = seen_of_busy(1e6), seen_of_busy(0), seen_of_busy(1e6, seen)
    assert counts == ((0, 8), (0, 0), (1, 1))


def test_the_nic_that_pauses_is_told_apart_from_its_victims_and_only_to_the_jobs_on_it():
    roster = new_roster(silent=["gpu3"])
    for number, kind in enumerate(["nic_paused", "nic_paused", "nic_pausing", "nic_loss", "nic_novelty"]):
        address = f"10.0.0.{number}"
        nics = (nic((kind, "much"), address=address), nic(address=f"10.0.1.{number}"))
        groups = (found(address, job="7"), found(f"10.0.1.{number}", job="8"))
        roster.take(f"gpu{number}", listing_of(Census(queue_pairs=(), nics=nics, found=groups)), SECOND_NS)
    source, victims = symptoms.in_words(roster.sample_job("7", 0, SECOND_NS).symptoms)
    assert (source.kind, source.examples, victims.count) == ("nic_pausing", ("gpu2 10.0.0.2 (much)",), 2)
    assert roster.sample_job("8", 0, SECOND_NS).symptoms == ()
    assert roster.count_symptoms(SECOND_NS)["nic_loss"] == 0


@pytest.mark.parametrize(
    "parts",
    [
        {"found": (found(),) * 257},
        {"found": (found(count=1 << 31),)},
        {"found": (found(pod="\x1b[2J"),)},
        {"found": (found("gpu0"),)},
        {"nics": (nic(("nic_loss", "x" * 300)),)},
        {"nics": (nic(*[("nic_loss", "x")] * 17),)},
    ],
)
def test_nonsense_is_refused(parts):
    with pytest.raises(MalformedReportError):
        listing_of(Census(queue_pairs=(), **parts))


def test_another_hosts_qps_are_left_out():
    message = to_message(Census(queue_pairs=(), found=(found(), found("10.0.0.9"))), pb.Census)
    listing, foreign = checked_census(message, NIC.__eq__, LinkNumbers(10))
    assert (listing.found, foreign) == ([found()], 1)
