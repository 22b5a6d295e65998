from contextlib import ExitStack
from ipaddress import IPv4Network
from pathlib import Path

import click

from hopsteer.commands.options import PATH, json_flag, one_of, set_flag
from hopsteer_runtime.addresses import Endpoint, parse_ip_endpoint
from hopsteer_runtime.errors import BadInputError
from hopsteer_sim.steering import MODES


@click.group(short_help="Simulate an ECMP fabric, with real agents on it.")
def sim() -> None:
    """Simulate an ECMP fabric, with the real agent and controller code on it.

    SCENARIO is a TOML file, or a name from `hopsteer sim list`.
    """


@sim.command(short_help="Run one scenario.")
@click.argument("scenario")
@click.option("--steering", type=one_of(*MODES), default="ecmp", help="Who chooses the paths.")
@click.option("--seed", default=1, help="Chooses the hashes, the ports and every other draw.")
@set_flag()
@click.option("--pcap", type=PATH, metavar="FILE", help="Record the telemetry that one host saw.")
@click.option("--pcap-host", metavar="NAME", show_default="the first receiver", help="That host.")
@json_flag
def run(
    scenario: str,
    steering: str,
    seed: int,
    changes: dict[str, object],
    pcap: Path | None,
    pcap_host: str | None,
    as_json: bool,
) -> None:
    """Run SCENARIO, which is a TOML file or a name from `hopsteer sim list`."""
    from hopsteer.views import output, progress, sim_json
    from hopsteer_runtime.output_file import open_output
    from hopsteer_sim.scenario.scenario import load_scenario
    from hopsteer_sim.simulation import Simulation

    if pcap_host and not pcap:
        raise BadInputError("--pcap-host needs --pcap")
    settings = load_scenario(scenario, changes)
    simulation = Simulation(
        settings, steering=steering, seed=seed, records=pcap is not None, pcap_host=pcap_host
    )
    with ExitStack() as stack:
        stream = stack.enter_context(open_output(pcap)) if pcap else None
        advance = stack.enter_context(progress.showing("Simulating", simulation.progress))
        result = simulation.run(advance, pcap=stream)
    if as_json:
        output.print_json(sim_json.run_json(result))
    else:
        from hopsteer.views.sim_tables import print_run

        print_run(scenario, settings, simulation.world.fabric, result)
    for warning in sim_json.warnings_for(result):
        output.warn(warning)


@sim.command(short_help="Run one in real time, exporting IPFIX to a collector.")
@click.argument("scenario")
@click.option("--to", required=True, type=parse_ip_endpoint, metavar="IP:PORT", help="The collector.")
@click.option("--agents", type=PATH, metavar="DIR", help="Let real agents steer; host0's runs in DIR/host0.")
@click.option(
    "--network",
    type=IPv4Network,
    default="127.77.0.0/16",
    metavar="CIDR",
    help="With --agents, the NICs take its addresses in order.",
)
@click.option("--seed", default=1, help="Chooses the hashes and the first ports.")
@set_flag()
@json_flag
def export(
    scenario: str,
    to: Endpoint,
    agents: Path | None,
    network: IPv4Network,
    seed: int,
    changes: dict[str, object],
    as_json: bool,
) -> None:
    """Run SCENARIO in real time, and send what its last-hop switches would: IFA over IPFIX."""
    from hopsteer.views import output, progress, sim_export, sim_json, sim_tables
    from hopsteer_sim.live.run import LiveRun
    from hopsteer_sim.scenario.scenario import load_scenario

    settings = load_scenario(scenario, changes)
    with ExitStack() as stack:
        live = LiveRun(settings, to, stack, seed=seed, agents=agents, network=network)
        result = live.simulation.run(
            stack.enter_context(progress.showing("Exporting", live.simulation.progress))
        )
        live.flush()
    if as_json:
        output.print_json(sim_json.run_json(result) | {"export": sim_export.export_json(live)})
    else:
        sim_tables.print_run(scenario, settings, live.simulation.world.fabric, result)
        print(sim_export.describe_export(live))
    for warning in (*sim_json.warnings_for(result), *sim_export.export_warnings(live)):
        output.warn(warning)


def _read_modes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    words = ",".join(texts).replace(",", " ").split()
    return list(dict.fromkeys(one_of(*MODES).convert(word, option, context) for word in words or [""]))


@sim.command(short_help="Compare steering modes over several seeds.")
@click.argument("scenario")
@click.option(
    "--steering",
    "modes",
    multiple=True,
    default=["ecmp,rehash,local,ideal"],
    callback=_read_modes,
    metavar="MODES",
    help=f"Any of {', '.join(MODES)}. The first is the baseline.",
)
@click.option("--seeds", type=click.IntRange(1, 10_000), default=5, help="How many.")
@click.option("--first-seed", default=1, help="The others follow it.")
@set_flag()
@click.option("--plot", type=PATH, metavar="FILE", help="Draw step times to a PNG, SVG or PDF file.")
@click.option("--processes", type=click.IntRange(1, 1024), show_default="one a core", help="Runs at once.")
@json_flag
def compare(
    scenario: str,
    modes: list[str],
    seeds: int,
    first_seed: int,
    changes: dict[str, object],
    plot: Path | None,
    processes: int | None,
    as_json: bool,
) -> None:
    """Run SCENARIO in each steering mode on the same seeds, and show the spread."""
    from hopsteer.views import output, progress, sim_json, sim_plot, sim_tables
    from hopsteer_sim.comparison import Comparison
    from hopsteer_sim.scenario.scenario import load_scenario

    if plot:
        sim_plot.check_can_draw(plot)
    comparison = Comparison(load_scenario(scenario, changes), modes, range(first_seed, first_seed + seeds))
    with progress.showing("Simulating", comparison.progress) as advance:
        rows = comparison.run(advance, processes=processes)
    if as_json:
        output.print_json(sim_json.comparison_json(rows))
    else:
        sim_tables.print_comparison(scenario, rows)
    for warning in dict.fromkeys(
        f"{row.steering}: {text}" for row in rows for run in row.runs for text in sim_json.warnings_for(run)
    ):
        output.warn(warning)
    if plot:
        sim_plot.draw(plot, scenario, rows)


@sim.command("list", short_help="Name the bundled scenarios, or print one.")
@click.argument("name", required=False)
@json_flag
def list_scenarios(name: str | None, as_json: bool) -> None:
    """Name the bundled scenarios. With NAME, print that one, to copy and change."""
    from hopsteer.views.output import print_json
    from hopsteer.views.tables import make_console, print_table
    from hopsteer_runtime.textfile import read_text
    from hopsteer_sim.scenario.scenario import bundled_scenarios, find_scenario, load_scenario

    if name and not as_json:
        print(read_text(find_scenario(name)), end="")
        return
    paths = {name: find_scenario(name)} if name else bundled_scenarios()
    scenarios = {name: load_scenario(str(path)) for name, path in paths.items()}
    rows = [(name, scenario.engine, scenario.description) for name, scenario in scenarios.items()]
    if as_json:
        print_json(
            {"scenarios": [dict(zip(("name", "engine", "description"), row, strict=True)) for row in rows]}
        )
    else:
        print_table(make_console(), ("Scenario", "Engine", "Shows"), rows)
