from collections.abc import Callable, Iterable

from hopsteer_telemetry import Link

class LinkNumbers:
    @property
    def shed(self) -> int: ...
    def __init__(self, capacity: int) -> None: ...
    def __len__(self) -> int: ...
    def find(self, link: Link) -> int:
        """It is -1 if the link has none."""
    def links_at(self, numbers: Iterable[int]) -> list[Link]: ...

class Entry:
    """A `CountedQp`. `links` are the numbers of its whole path, as 32-bit integers."""

    src: str
    dst: str
    key: int
    job: str | None
    pod: str | None
    udp_sport: int
    links: bytes
    rate_bps: float | None
    seen_ago_ns: int | None
    unsteerable: str | None
    is_only_probed: bool
    is_seen: bool

def key_of(src: str, dst: str, dest_qp: int) -> int:
    """A 64-bit fingerprint, good within one process."""

def read_entries(
    census: bytes,
    numbers: LinkNumbers,
    check_text: Callable[[str], None],
    check_address: Callable[[str], None],
    speaks_for: Callable[[str], bool],
) -> list[Entry]:
    """The QPs of a serialized census that its agent speaks for. Raises MalformedReportError."""
