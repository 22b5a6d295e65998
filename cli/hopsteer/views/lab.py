"""A lab run's result."""

from rich.console import Console
from rich.text import Text

from hopsteer.views import findings_json
from hopsteer.views.links import print_links
from hopsteer.views.tables import Cell, make_console, print_table
from hopsteer_runtime.units import count_of, format_rate, format_share
from hopsteer_sim.lab import layout
from hopsteer_sim.lab.run import LabPlan, LabResult
from hopsteer_sim.lab.scenarios import Flow


def to_json(result: LabResult) -> dict[str, object]:
    return {
        "delivered_share": round(result.delivered_share, 4),
        "delivered_share_before": round(result.share_before, 4),
        "offered_bps": round(result.offered_bps),
        "moves": result.moves,
        "planned_moves": len(result.planned_moves),
        "settled_ms": result.settled_ms,
        "planted_links": [link.to_json() for link in result.troubled_links],
        "findings": [findings_json.to_json(finding) for finding in result.findings],
    }


def _riders(flows: list[Flow], spine: int) -> str:
    riders = [flow for flow in flows if flow.spine == spine]
    names = ", ".join(str(flow.dest_qp) for flow in riders) or "-"
    if riders and len({flow.mbps for flow in flows}) > 1:
        return f"{names} ({' + '.join(str(flow.mbps) for flow in riders)} Mb/s)"
    return names


def _print_moves(console: Console, plan: LabPlan, result: LabResult) -> None:
    planned = f", {len(result.planned_moves)} of them planned" if plan.plan_paths and result.moves else ""
    settled = (
        ""
        if result.settled_ms is None
        else f"; the last came {result.settled_ms} ms after the QPs registered"
    )
    console.print(f"\n{count_of(result.moves, 'move')}{planned}{settled}.")
    for move in result.planned_moves:
        console.print(
            f"  At {move.at_ms} ms, plan {move.plan_epoch} moved QP {move.dest_qp} "
            f"from spine{move.from_spine} to spine{move.to_spine}."
        )
    console.print()


def print_result(plan: LabPlan, result: LabResult) -> None:
    console = make_console()
    steering = f"{'full' if plan.plan_paths else 'local'} steering" if plan.steer else "ECMP alone"
    console.print(f"\nLab, real packets: {plan.scenario}, seed {plan.seed}, {steering}\n", style="bold")
    rows: list[list[Cell]] = [
        [
            f"leaf0 -> spine{spine} ({layout.uplink(spine)})",
            _riders(result.flows_before, spine),
            _riders(result.flows_after, spine),
            Text(plan.scenario, "red") if layout.uplink(spine) in result.troubled_links else "",
        ]
        for spine in range(layout.SPINES)
    ]
    shares = [format_share(result.share_before), format_share(result.delivered_share)]
    rows.append(
        [f"Delivered, of {format_rate(result.offered_bps)} offered", *(Text(s, "bold") for s in shares), ""]
    )
    print_table(console, ("Uplink", "QPs before", "QPs after", "Planted"), rows)
    _print_moves(console, plan, result)
    if plan.kill_controller:
        console.print("The controller was killed as steering began, so it has no findings.")
    else:
        console.print("The controller's view, as `hopsteer links` gives it", style="bold")
        print_links(console, result.links, result.findings, show_all=True)
