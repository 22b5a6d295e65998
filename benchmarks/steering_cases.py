"""The fabrics and workloads of the steering benchmarks."""

from typing import Any

Case = dict[str, Any]

MB = 10**6


def leaf_spine(leaves: int, spines: int, hosts_per_leaf: int, **keys: object) -> Case:
    return {"kind": "leaf-spine", "leaves": leaves, "spines": spines, "hosts_per_leaf": hosts_per_leaf} | keys


def job(kind: str, size_bytes: int, **keys: object) -> Case:
    return {"kind": kind, "bytes": size_bytes, "iterations": 1_000_000} | keys


def case(fabric: Case, *workloads: Case, **keys: object) -> Case:
    return {"engine": "flow", "duration_ms": 3000, "fabric": fabric, "workload": list(workloads)} | keys


def _slow_spine(leaves: int, gbps: int) -> list[Case]:
    ends = [pair for n in range(leaves) for pair in ((f"leaf{n}", "spine0"), ("spine0", f"leaf{n}"))]
    return [{"kind": "slow_link", "from": source, "to": to, "gbps": gbps} for source, to in ends]


PERMUTATION = job("permutation", 20 * MB)
HEADLINE = case(leaf_spine(16, 8, 8), PERMUTATION)

_FAT_TREE = {"kind": "fat-tree", "pods": 4, "leaves_per_pod": 4, "spines_per_pod": 4, "hosts_per_leaf": 4}
_DUAL_PLANE = {"kind": "dual-plane", "segments_per_pod": 4, "hosts_per_segment": 8, "spines_per_plane": 4}
_DRAGONFLY = {"kind": "dragonfly", "groups": 9, "routers_per_group": 4, "hosts_per_router": 2}
FABRICS = {
    "two jobs, rail-optimised": case(
        leaf_spine(16, 8, 8, nics_per_host=4, rail_optimised=True),
        job("ring-all-reduce", 200 * MB, hosts="0-31:2", shuffle=True, compute_ms=2),
        job("all-gather", 600 * MB, hosts="1-31:2", shuffle=True, compute_ms=5),
    ),
    "2:1 three-tier fat-tree": case(_FAT_TREE | {"oversubscription": 2}, PERMUTATION),
    "dual plane": case(
        _DUAL_PLANE | {"nics_per_host": 2}, job("ring-all-reduce", 200 * MB, shuffle=True, qps_per_peer=2)
    ),
    "a spine at quarter rate": case(leaf_spine(16, 8, 8), PERMUTATION, faults=_slow_spine(16, 25)),
    "Dragonfly": case(_DRAGONFLY | {"global_links_per_router": 4}, PERMUTATION),
    "torus": case({"kind": "torus", "dimensions": [4, 4, 4]}, PERMUTATION),
}
LARGE = {"1,024 hosts": case(leaf_spine(64, 16, 16), job("permutation", 100 * MB))}
PACKET = case(
    leaf_spine(8, 4, 4, link_gbps=10),
    job("permutation", 10 * MB),
    engine="packet",
    control={"controller_period_ms": 50},
)


def changed(base: Case, **tables: dict[str, object]) -> Case:
    return base | {name: base.get(name, {}) | keys for name, keys in tables.items()}


def with_qps(count: int) -> Case:
    return HEADLINE | {"workload": [PERMUTATION | {"qps_per_peer": count}], "duration_ms": 400}


HPCC = {"congestion_control": "hpcc"}
# The settings that gave `rehash` its best mean flow. Its defaults give it its best step.
REHASH_FOR_MEAN = changed(
    HEADLINE, rivals={"rehash_explore_ms": 1800, "rehash_chance": 1, "rehash_round_ms": 30}
)
FORMATS = {
    "IFA": HEADLINE,
    "IFA without queue depth": changed(HEADLINE, telemetry={"queue_depth": False}),
    "IOAM": changed(HEADLINE, telemetry={"format": "ioam"}),
    "HPCC headers, under HPCC": changed(HEADLINE, telemetry={"format": "hpcc"}, transport=HPCC),
}
PACKET_CONTROLS = {"DCQCN": PACKET, "HPCC": changed(PACKET, transport=HPCC)}
LOSS_AT_MS = 1300
LOSS = case(
    leaf_spine(4, 4, 4),
    job("permutation", 100 * MB),
    duration_ms=LOSS_AT_MS + 600,
    faults=[{"kind": "silent_loss", "from": "leaf0", "to": "spine0", "rate": 0.01, "at_ms": LOSS_AT_MS}],
)


def _small_packet_case(workloads: dict[str, Case]) -> Case:
    named = [workload | {"name": name} for name, workload in workloads.items()]
    return PACKET | {"fabric": leaf_spine(4, 3, 3, link_gbps=10), "workload": named, "duration_ms": 1000}


# Only the packet engine charges for probes.
HARMLESS = [
    _small_packet_case(workloads)
    for workloads in (
        {"ring with no collision": job("ring-all-reduce", 10 * MB)},
        {"incast of 8": job("incast", 2 * MB, senders=8)},
        {"all-to-all": job("all-to-all", 12 * MB)},
        {"tree all-reduce": job("tree-all-reduce", 5 * MB, compute_ms=10)},
        {"permutation of 64 kB": job("permutation", 64_000)},
        {
            "permutation of 5 MB": job("permutation", 5 * MB, compute_ms=10),
            "unsteered web search flows beside it": {"kind": "background", "load": 0.2},
        },
    )
]
SWEEPS = {
    "defaults: moves take 1 ms, 1 packet in 512 is sampled": HEADLINE,
    **{f"moves take {ms:g} ms": changed(HEADLINE, control={"move_latency_ms": ms}) for ms in (0.1, 10, 100)},
    **{f"1 in {n:,} sampled": changed(HEADLINE, telemetry={"sample_one_in": n}) for n in (128, 4096, 32_768)},
    "10% of feedback is lost": changed(HEADLINE, control={"feedback_loss": 0.1}),
}
UNPREDICTABLE = {
    "switches hash the QP number": changed(HEADLINE, switches={"hash_qp_number": True}),
    "no probes": changed(HEADLINE, policy={"probes_per_s": 0, "blind_rehash": True}),
}
