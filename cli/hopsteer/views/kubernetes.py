"""Kubernetes objects, and what a dry run of the adapter would do."""

import sys
from collections.abc import Sequence
from typing import Any

from hopsteer.views.output import one_line, print_json


def print_objects(objects: list[dict[str, Any]], *, as_json: bool) -> None:
    """kubectl takes either form."""
    if as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
        return
    import yaml

    class Dumper(yaml.SafeDumper):
        """kubectl reads a bare `y`, `n` or `1e3` as a truth or a number, where PyYAML would not quote it."""

    def quoted(dumper: Dumper, text: str) -> yaml.ScalarNode:
        is_plain = len(text) > 1 and text[0].isalpha()
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')

    Dumper.add_representer(str, quoted)
    yaml.dump_all(objects, sys.stdout, Dumper, sort_keys=False)


def print_preview(lines: Sequence[str], *, is_aside: bool) -> None:
    for line in lines:
        print(one_line(line), file=sys.stderr if is_aside else sys.stdout)
