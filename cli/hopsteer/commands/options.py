"""Flags that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
ConfigFlag = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A TOML file. Flags win over it.")
]
CheckFlag = Annotated[bool, typer.Option("--check", help="Print the settings that would be used, and exit.")]
CaFileFlag = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The CA certificate that signed the controller's.")
]
