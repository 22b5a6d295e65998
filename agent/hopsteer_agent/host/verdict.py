"""One line of `hopsteer doctor`."""

from typing import Literal, NamedTuple


class Verdict(NamedTuple):
    """An answer of "yes" means that it was seen to work, and never just that it should."""

    answer: Literal["yes", "no", "untested"]
    reason: str
    configure: str | None = None
