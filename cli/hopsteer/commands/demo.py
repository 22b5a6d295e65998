import signal
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hopsteer.commands.options import PATH, json_flag, one_of, set_flag

# Not the controller's own port, which a real one on this machine may want.
_HTTP_ADDRESS = "127.0.0.1:7480"
_ANY_PORT = "127.0.0.1:0"


@click.command(short_help="Watch agents and the controller at work on a simulated fabric.")
@click.option("--serve", is_flag=True, help="Keep it running, with a page on which to watch and meddle.")
@click.option("--seed", default=1, help="Chooses the hashes and the ports.")
@click.option("--influxdb", metavar="URL", help="Write to this InfluxDB.")
@click.option("--mqtt", metavar="HOST:PORT", help="Publish events to this broker.")
@set_flag("one of the controller's settings, as in influxdb.database=demo")
@click.option("--scenario", default="two-jobs", metavar="NAME|FILE", help="What to serve.")
@click.option(
    "--story", type=one_of("full", "quick", "none"), default="full", help="What --serve opens with."
)
@click.option(
    "--http", metavar="HOST:PORT", show_default=f"{_HTTP_ADDRESS}, or a free port", help="Where to serve."
)
@click.option(
    "--insecure", is_flag=True, help="Let --http be beyond loopback with no TLS, as in a container."
)
@click.option(
    "--state-dir", type=PATH, metavar="DIR", help="A new folder for the tokens; removed at the end."
)
@json_flag
def demo(
    serve: bool,
    seed: int,
    influxdb: str | None,
    mqtt: str | None,
    changes: dict[str, object],
    as_json: bool,
    **serving: Any,
) -> None:
    """Two training jobs collide and agents repair it. The controller names a link that turns lossy,
    isolates a host whose only link does, and places a new job around both.

    It needs no root and no services.
    """
    context = click.get_current_context()
    for name in () if serve else serving:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --serve")
    outputs = {"influxdb.url": influxdb, "mqtt.broker": mqtt}
    changes |= {key: value for key, value in outputs.items() if value is not None}
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too cleans up
    context.call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    if serve:
        with suppress(KeyboardInterrupt):
            _serve(seed, changes, as_json, **serving)
    else:
        _tell(seed, changes, as_json)


def _tell(seed: int, changes: Mapping[str, object], as_json: bool) -> None:
    from hopsteer.views import demo as view
    from hopsteer.views.output import print_json
    from hopsteer_sim.demo.story import demo_scenario, tell_story

    scenario = demo_scenario()
    with closing(tell_story(scenario, seed, changes)) as chapters:
        if as_json:
            print_json(view.to_json(list(chapters)))
        else:
            view.print_story(scenario, chapters)


def _serve(
    seed: int,
    changes: Mapping[str, object],
    as_json: bool,
    *,
    scenario: str,
    story: str,
    http: str | None,
    insecure: bool,
    state_dir: Path | None,
) -> None:
    addresses = (_HTTP_ADDRESS, _ANY_PORT) if http is None else (_checked_address(http, insecure),)

    from hopsteer.views.output import warn
    from hopsteer.views.served_demo import ServedView
    from hopsteer_sim.demo.served import serve_demo, served_scenario

    served = served_scenario(scenario, warn)
    view = ServedView(served, as_json=as_json)
    serve_demo(
        served,
        changes,
        seed=seed,
        story=story,
        http=addresses,
        folder=state_dir,
        on_ready=view.print_directions,
        on_line=view.print_line,
    )


def _checked_address(text: str, insecure: bool) -> str:
    from hopsteer_runtime.addresses import is_local, parse_endpoint

    try:
        address = str(parse_endpoint(text))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--http") from None
    if not (insecure or is_local(address)):
        raise click.UsageError(f"the demo has no TLS, so serving on {address} needs --insecure")
    return address
