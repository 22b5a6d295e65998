"""The transfers of one step of a job."""

from dataclasses import dataclass, field
from random import Random

import numpy as np

from hopsteer_runtime.errors import BadInputError
from hopsteer_sim.engines._engine import MAX_QUEUE_PAIRS
from hopsteer_sim.scenario.workloads import CollectiveJob, IncastJob, PermutationJob
from hopsteer_sim.workloads.hosts import choose_hosts, nic_table
from hopsteer_topology import Fabric
from hopsteer_topology.collectives import COLLECTIVES, Transfers
from hopsteer_topology.fabric import Ints


@dataclass(frozen=True)
class Pattern:
    transfers: Transfers
    # From the end of the step's compute.
    offsets_ns: Ints | int = 0
    # For a collective: what nccl-tests divides by its time to give bus bandwidth.
    bus_bytes: float | None = None
    # By transfer: the switches that its data and its ACKs must cross, and the place that says so.
    pins: dict[int, tuple[int | None, int | None, str]] = field(default_factory=dict)


def make_pattern(
    job: CollectiveJob | PermutationJob | IncastJob, fabric: Fabric, rng: Random, place: str
) -> Pattern:
    nics = nic_table(fabric, choose_hosts(fabric, job.hosts, place), place)
    if isinstance(job, CollectiveJob):
        if job.kind == "all-to-all" and nics.size * (nics.size - nics.shape[1]) > MAX_QUEUE_PAIRS:
            raise BadInputError(
                f"{place}: all-to-all over {nics.size:,} GPUs is past the limit of {MAX_QUEUE_PAIRS:,} QPs"
            )
        ranked = nics[rng.sample(range(len(nics)), len(nics))] if job.shuffle else nics
        collective = COLLECTIVES[job.kind]
        return Pattern(
            collective.transfers(ranked, job.bytes), bus_bytes=collective.bus_bytes(nics.size, job.bytes)
        )
    if isinstance(job, PermutationJob):
        src, dst = nics.ravel(), _permutation(nics, fabric, rng)
    else:
        others = nics[1:, 0].tolist()
        if (job.senders or 0) > len(others):
            raise BadInputError(
                f"{place}.senders: it is {job.senders}, and only {len(others)} hosts can send"
            )
        src = np.array(sorted(rng.sample(others, job.senders or len(others))), dtype=np.int64)
        dst = np.full_like(src, nics[0, 0])
    return Pattern(Transfers(src, dst, np.full(len(src), job.bytes, dtype=np.int64)))


def _permutation(nics: Ints, fabric: Fabric, rng: Random) -> Ints:
    """Each NIC sends to one on its own rail, and on another leaf where the hosts allow that."""
    groups = fabric.link_targets[fabric.first_links_from(nics[:, 0])].tolist()
    if 2 * np.bincount(groups).max() > len(groups):
        groups = list(range(len(nics)))
    targets = np.empty_like(nics)
    for rail in range(nics.shape[1]):
        order = rng.sample(range(len(nics)), len(nics))
        for host, group in enumerate(groups):
            while groups[order[host]] == group:
                other = rng.randrange(len(order))
                if group not in (groups[other], groups[order[other]]):
                    order[host], order[other] = order[other], order[host]
        targets[:, rail] = nics[order, rail]
    return targets.ravel()
