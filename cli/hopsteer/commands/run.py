import sys
from pathlib import Path

import click

from hopsteer.commands.options import json_flag, run_dir_flag


@click.command(
    short_help="Start a job under the verbs shim, so that its QPs can be steered.",
    context_settings={"allow_interspersed_args": False},
)
@click.option("--job", metavar="LABEL", show_default="its Slurm job or pod", help="The job's label.")
@run_dir_flag
@click.option("--verbose", is_flag=True, help="Have the shim say what it does, on standard error.")
@click.option("--print-env", is_flag=True, help="Print the variables for a launcher to set, and run nothing.")
@json_flag
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def run(
    job: str | None,
    run_dir: Path | None,
    verbose: bool,
    print_env: bool,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Start an unmodified job under the verbs shim, so that the agent can steer its queue pairs.

    The job takes this command's place, and runs whether or not an agent does.
    """
    from hopsteer_agent.verbs_shim import LIBRARY_DIR, OPENED_NAME
    from hopsteer_agent.verbs_shim.launch import NoShimError, become, environment_at_start, shim_environment

    if print_env == bool(command):
        raise click.UsageError(
            "give either a command, as in `hopsteer run -- python train.py`, or --print-env"
        )
    if as_json and not print_env:
        raise click.UsageError("--json goes with --print-env")
    environ = environment_at_start()
    try:
        changes = shim_environment(environ, run_dir=run_dir, job=job, verbose=verbose)
    except NoShimError as error:
        if print_env:
            raise
        print(f"hopsteer: the job will not be steered: {error}", file=sys.stderr, flush=True)
        become(command, environ)
    if changes["NCCL_IBVERBS_LIB"] != str(LIBRARY_DIR / OPENED_NAME):
        warning = "NCCL_IBVERBS_LIB names another library, so NCCL's QPs will not be steered; unset it"
        print(f"hopsteer: {warning}", file=sys.stderr, flush=True)
    if command:
        become(command, environ | changes)
    _print_environment(changes, as_json=as_json)


def _print_environment(changes: dict[str, str], *, as_json: bool) -> None:
    import json
    import os
    import shlex

    lines = (f"export {name}={shlex.quote(value)}" for name, value in changes.items())
    # As bytes, since a path need not be text in the terminal's encoding.
    click.echo(os.fsencode(json.dumps(changes, indent=2) if as_json else "\n".join(lines)))
