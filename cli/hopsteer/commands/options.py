"""Flags that several subcommands share."""

from pathlib import Path

import click

# Whoever opens a path reports what is wrong with it, in one line.
PATH = click.Path(path_type=Path, readable=False)

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
all_flag = click.option("--all", "show_all", is_flag=True, help="List every row, and not only the worst.")
config_flag = click.option("--config", type=PATH, metavar="FILE", help="A TOML file. Flags win over it.")
check_flag = click.option("--check", is_flag=True, help="Print the settings that would be used, and exit.")
ca_file_flag = click.option("--ca-file", type=PATH, metavar="FILE", help="The CA that signed the controller.")


def one_of(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)
