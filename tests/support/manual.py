"""Finds the commands in the manual's shell blocks."""

import re
import shlex

from tests.support import needs

PAGES = [needs.PROJECT / "README.md", *sorted(needs.PROJECT.glob("docs/*.md"))]

_BLOCK = re.compile(r"^ *```(sh|console|text)\n(.*?)```", re.DOTALL | re.MULTILINE)
# At the start of a command, or after a launcher; and on to a comment, a redirection or the next command.
_CALL = re.compile(
    r"""(?:^|[|;&(]|\b(?:sudo|srun|do|ssh\ \S+))\ *(?:\.venv/bin/)?hopsteer\ +
    ((?:'[^']*'|"[^"]*"|\$\(\(.*?\)\)|[^|;&<>()#'"])*)""",
    re.VERBOSE,
)


def shell_blocks(page):
    """Each as its lines. Of a transcript, only those that were typed."""
    for language, text in _BLOCK.findall(page.read_text()):
        lines = [line.strip() for line in text.replace("\\\n", "").splitlines()]
        yield lines if language == "sh" else [line[2:] for line in lines if line.startswith("$ ")]


def calls(page):
    """The arguments of each `hopsteer`."""
    for block in shell_blocks(page):
        for line in block:
            for call in _CALL.findall(re.sub(r"(^| )#.*", "", line)):
                yield shlex.split(re.sub(r"\$\(\(.*?\)\)|\$[A-Z_]*NODES\b", "1", call))
