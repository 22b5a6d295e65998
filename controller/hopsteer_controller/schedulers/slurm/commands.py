"""Runs sinfo, squeue and scontrol, and reads their tables.

It asks for named columns and not for JSON, whose schema changes with each release.
"""

import os
import re
import secrets
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hopsteer_controller.schedulers.reports import plain_text
from hopsteer_controller.schedulers.scheduler import SchedulerDownError, SchedulerError
from hopsteer_topology import TopologyError
from hopsteer_topology.hostlist import expand_hostlist

Row = dict[str, str]

# People set these to filter and format their own listings.
_PREFERENCES = ("SINFO_", "SQUEUE_", "SCONTROL_")
_UNREACHABLE = re.compile("unable to contact|timed out|zero bytes|connection refused", re.IGNORECASE)
_BLANKS = ("(null)", "N/A", "n/a")


@dataclass(frozen=True)
class Commands:
    """With no `bin_dir`, they are looked for on the PATH."""

    bin_dir: Path | None = None
    timeout_s: float = 30

    def run(self, name: str, *arguments: str) -> str:
        program = str(self.bin_dir.absolute() / name) if self.bin_dir else name
        environment = {key: value for key, value in os.environ.items() if not key.startswith(_PREFERENCES)}
        # Listings would then mix several clusters' nodes and job IDs, and scontrol changes only one cluster.
        if re.search(r",|^all$", clusters := environment.get("SLURM_CLUSTERS", ""), re.IGNORECASE):
            raise SchedulerError(f"SLURM_CLUSTERS is {plain_text(clusters)}; name one cluster, or unset it")
        try:
            result = subprocess.run(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment | {"SLURM_TIME_FORMAT": "%s"},
                timeout=self.timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise SchedulerDownError(f"{name} gave no answer in {self.timeout_s:g} s") from None
        except OSError as error:
            hint = "install Slurm's commands, or say where they are with --bin-dir"
            raise SchedulerDownError(f"cannot run {program}: {error.strerror}; {hint}") from None
        if result.returncode:
            said = plain_text(os.fsdecode(result.stderr or result.stdout)) or f"status {result.returncode}"
            kind = SchedulerDownError if _UNREACHABLE.search(said) else SchedulerError
            raise kind(said if said.startswith(name) else f"{name}: {said}")
        return os.fsdecode(result.stdout)

    def table(self, name: str, columns: Sequence[str], *flags: str) -> list[Row]:
        """`columns` are all long names, or all such as "%A". A value that Slurm lacks is empty."""
        # A job's name may hold any character, and must not be able to end a row or forge the next.
        token = secrets.token_hex(6)
        between, end = f"|{token}|", f"|{token}!"
        if columns[0].startswith("%"):
            layout = f"--format={between.join(columns)}{end}"
        else:
            layout = f"--Format={f':{between},'.join(columns)}:{end}"
        text = self.run(name, "--noheader", "--all", "--local", layout, *flags)
        # With SLURM_CLUSTERS set, older releases name the cluster first, whatever --noheader says.
        *lines, rest = re.sub(r"\ACLUSTER: [^\n|]*\n", "", text).split(f"{end}\n")
        rows = [line.split(between) for line in lines]
        if rest.strip() or any(len(row) != len(columns) for row in rows):
            raise SchedulerError(
                f"{name} did not print the columns asked for; Slurm 22.05 or later is needed"
            )
        return [
            {column: "" if value in _BLANKS else value for column, value in zip(columns, row, strict=True)}
            for row in rows
        ]

    def update(self, **fields: str) -> None:
        self.run("scontrol", "update", *(f"{key}={value}" for key, value in fields.items()))


def number(text: str) -> int:
    """The number that it starts with, or else 0, as for "Unknown"."""
    found = re.match("[0-9]{1,18}", text)
    return int(found[0]) if found else 0


def names(hostlist: str) -> tuple[str, ...]:
    try:
        return tuple(expand_hostlist(hostlist))
    except TopologyError as error:
        raise SchedulerError(f"cannot read a list of nodes: {error}") from None
