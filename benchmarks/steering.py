"""Steering against its rivals, in simulation. docs/benchmarks.md has the method."""

from functools import partial
from pathlib import Path

import steering_cases as cases
from steering_plot import plot_steps
from steering_runs import Batch, Runs, print_table, seed_parser, spread

from hopsteer_sim.results import WorkloadResult


def moves(batch: Batch) -> str:
    return spread((len(result.moves_ns) for result in batch.results), ",.0f")


def last_move_s(batch: Batch) -> str:
    times_s = [result.moves_ns[-1] / 1e9 for result in batch.results if result.moves_ns]
    return spread(times_s, ".1f") if times_s else "-"


def headline(runs: Runs, plot: Path | None) -> None:
    rows = {
        "`ecmp`": runs.start(cases.HEADLINE, "ecmp"),
        **{f"`ecmp`, {count} QPs per peer": runs.start(cases.with_qps(count), "ecmp") for count in (4, 16)},
        "`rehash`, tuned for the mean flow": runs.start(cases.REHASH_FOR_MEAN, "rehash"),
        **{f"`{mode}`": runs.start(cases.HEADLINE, mode) for mode in ("rehash", "hopper", "local", "full")},
        **{f"`{mode}`": runs.start(cases.HEADLINE, mode) for mode in ("spray", "ideal")},
    }
    print_table(
        (
            "Steering",
            "Share of `ideal`",
            "Times `ecmp`",
            "Mean flow, ms",
            "Link use",
            "Moves",
            "Last move, s",
        ),
        (
            (
                name,
                spread(batch.speed_ups(rows["`ideal`"]), ".1%"),
                spread(batch.speed_ups(rows["`ecmp`"]), ".2f"),
                spread((result.mean_fct_ns / 1e6 for result in batch.results), ".2f"),
                spread((outcome.link_share for outcome in batch.outcomes), ".0%"),
                moves(batch),
                last_move_s(batch),
            )
            for name, batch in rows.items()
        ),
    )
    for name in (name for name in rows if "rehash" in name):
        speed_ups = rows["`local`"].speed_ups(rows[name], "mean_fct_ns")
        print(f"\nThe mean flow's speed under `local`, against {name}: {spread(speed_ups, '.2f')}")
    if plot:
        modes = ("full", "local", "rehash", "hopper", "ecmp")
        plot_steps({mode: rows[f"`{mode}`"].results for mode in modes}, rows["`ideal`"].results, plot)


def formats(runs: Runs) -> None:
    rows = {
        name: (runs.start(case, "local"), runs.start(case, "ecmp")) for name, case in cases.FORMATS.items()
    }
    print_table(
        ("Telemetry", "`local`, times `ecmp`", "Moves"),
        ((name, spread(local.speed_ups(ecmp), ".2f"), moves(local)) for name, (local, ecmp) in rows.items()),
    )


def fabrics(runs: Runs, named: dict[str, cases.Case] = cases.FABRICS) -> None:
    rows = {
        name: [runs.start(case, mode) for mode in ("ecmp", "full", "ideal")] for name, case in named.items()
    }
    print_table(
        ("Fabric", "`ecmp`, share of `ideal`", "`full`, share of `ideal`", "Its step, ms", "Moves", "Proved"),
        (
            (
                name,
                spread(ecmp.speed_ups(ideal), ".0%"),
                spread(full.speed_ups(ideal), ".1%"),
                spread((result.step_ns / 1e6 for result in full.results), ".2f"),
                moves(full),
                f"{sum(result.proved_optimal for result in ideal.results)} of {len(ideal.results)}",
            )
            for name, (ecmp, full, ideal) in rows.items()
        ),
    )


def packets(runs: Runs) -> None:
    rows = {
        (control, f"`{mode}`"): runs.start(case, mode)
        for control, case in cases.PACKET_CONTROLS.items()
        for mode in ("ecmp", "rehash", "local", "full")
    }
    print_table(
        ("Control", "Steering", "Step, ms", "Mean flow, ms", "Moves", "Packets resent"),
        (
            (
                *names,
                spread((result.step_ns / 1e6 for result in batch.results), ".1f"),
                spread((result.mean_fct_ns / 1e6 for result in batch.results), ".1f"),
                moves(batch),
                spread((result.counters["resent_packets"] for result in batch.results), ",.0f"),
            )
            for names, batch in rows.items()
        ),
    )


def _whole_run_ns(workload: WorkloadResult) -> float:
    return workload.mean_fct_ns if workload.kind == "background" else workload.mean_step_ns


def harm(runs: Runs) -> None:
    def cells(index: int, ecmp: Batch, batch: Batch) -> tuple[str, str]:
        ours, theirs = ([_whole_run_ns(r.workloads[index]) for r in b.results] for b in (batch, ecmp))
        return spread((a / b - 1 for a, b in zip(ours, theirs, strict=True)), "+.1%"), moves(batch)

    rows = {
        (workload["name"], index): [
            runs.start(case, mode, in_full=True) for mode in ("ecmp", "local", "full")
        ]
        for case in cases.HARMLESS
        for index, workload in enumerate(case["workload"])
    }
    print_table(
        ("Workload", "`local`: time against `ecmp`", "Moves", "`full`: time against `ecmp`", "Moves"),
        (
            (name, *cells(index, ecmp, local), *cells(index, ecmp, full))
            for (name, index), (ecmp, local, full) in rows.items()
        ),
    )


def loss(runs: Runs) -> None:
    rows = {
        name: runs.start(cases.changed(cases.LOSS, telemetry={"counters": counters}), "full")
        for counters, name in (("port", "per port"), ("qp", "per QP"))
    }

    def cells(batch: Batch) -> tuple[str, str, str]:
        stays = [outcome.lossy_stays_ms for outcome in batch.outcomes]
        return (
            spread((end for run in stays for start, end in run if not start), ".0f"),
            spread((sum(start > 0 for start, _ in run) for run in stays), ".1f"),
            spread((end - start for run in stays for start, end in run), ".0f"),
        )

    print_table(
        ("NIC counters", "The link's QPs have left, ms", "Later arrivals", "Any QP's stay, ms"),
        ((name, *cells(batch)) for name, batch in rows.items()),
    )


def sweeps(runs: Runs) -> None:
    rows = {
        name: [runs.start(case, mode) for mode in ("ecmp", "local", "full")]
        for name, case in cases.SWEEPS.items()
    }
    print_table(
        ("Setting", "`local`, times `ecmp`", "`full`, times `ecmp`"),
        (
            (name, *(spread(batch.speed_ups(ecmp), ".2f") for batch in steered))
            for name, (ecmp, *steered) in rows.items()
        ),
    )


def unpredictable(runs: Runs) -> None:
    rows = {
        (name, f"`{mode}`"): (runs.start(case, mode), runs.start(case, "ecmp"))
        for name, case in cases.UNPREDICTABLE.items()
        for mode in ("ecmp", "rehash", "local", "full")
    }
    print_table(
        ("Fabric", "Steering", "Times `ecmp`", "Mean flow, ms", "Moves", "Last move, s"),
        (
            (
                *names,
                spread(batch.speed_ups(ecmp), ".2f"),
                spread((result.mean_fct_ns / 1e6 for result in batch.results), ".2f"),
                moves(batch),
                last_move_s(batch),
            )
            for names, (batch, ecmp) in rows.items()
        ),
    )


def main() -> None:
    usual = ["headline", "formats", "fabrics", "packets", "harm", "loss"]
    parser = seed_parser(__doc__)
    others = "large, sweeps or unpredictable"
    parser.add_argument("tables", nargs="*", default=usual, help=f"{', '.join(usual)}; or {others}")
    parser.add_argument("--plot", type=Path, help="a file for the headline's plot")
    options = parser.parse_args()
    tables = {table.__name__: table for table in (formats, fabrics, packets, harm, loss, sweeps)}
    tables["unpredictable"] = unpredictable
    tables["headline"] = partial(headline, plot=options.plot)
    tables["large"] = partial(fabrics, named=cases.LARGE)
    if unknown := set(options.tables) - set(tables):
        parser.error(f"there is no table called {unknown.pop()}")
    runs = Runs(options)
    for name in options.tables:
        tables[name](runs)
    runs.close()


if __name__ == "__main__":
    main()
