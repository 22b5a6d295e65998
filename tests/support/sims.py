"""Scenarios written as dictionaries."""

from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation

MB = 10**6
ENGINES = ("packet", "flow")
CONTROLS = ("none", "dcqcn", "hpcc")


def leaf_spine(leaves=2, spines=2, hosts_per_leaf=2, **keys):
    return {"kind": "leaf-spine", "leaves": leaves, "spines": spines, "hosts_per_leaf": hosts_per_leaf} | keys


def flows(folder, *rows, header="src,dst,bytes,spine", **keys):
    path = folder / "flows.csv"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return {"kind": "flows", "file": path} | keys


def fault(kind, source="leaf0", to="spine0", **keys):
    return {"kind": kind, "from": source, "to": to} | keys


def simulation(engine, workload, *, control="none", steering="ecmp", seed=1, records=False, **keys):
    """`control` is the congestion control, and `loops` the scenario's table called control."""
    keys["transport"] = {"congestion_control": control} | keys.get("transport", {})
    keys["control"] = keys.pop("loops", {})
    scenario = Scenario.model_validate(
        {"engine": engine, "fabric": leaf_spine(), "workload": workload} | keys
    )
    return Simulation(scenario, steering=steering, seed=seed, records=records)


def run(*arguments, **keys):
    return simulation(*arguments, **keys).run()


def wire_ns(size_bytes, gbps=100):
    """With no congestion control, 4,000 bytes take 4,048 on the wire."""
    return size_bytes * 4048 / 4000 * 8 / gbps
