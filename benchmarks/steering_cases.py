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
    "1,024 hosts": case(leaf_spine(64, 16, 16), job("permutation", 100 * MB)),
    "Dragonfly": case(_DRAGONFLY | {"global_links_per_router": 4}, PERMUTATION),
    "torus": case({"kind": "torus", "dimensions": [4, 4, 4]}, PERMUTATION),
}
PACKET = case(
    leaf_spine(8, 4, 4, link_gbps=10),
    job("permutation", 10 * MB),
    engine="packet",
    duration_ms=1200,
    control={"controller_period_ms": 50},
)
