"""A cable as telemetry shows it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hopsteer_controller.diagnosis.link_load import Ends
from hopsteer_proto.nic_links import nic_link
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link

CONFIRMING_PERIODS = 3
CONFIRMING_NS = SECOND_NS


class End(NamedTuple):
    """A switch's ID and its port, if telemetry gives that; or else a NIC's address."""

    device: int | str
    port: int | None = None

    @property
    def is_nic(self) -> bool:
        return isinstance(self.device, str)

    def link_to(self, far: "End") -> Link:
        """As telemetry names it."""
        if isinstance(self.device, str):
            return nic_link(self.device, far.device)
        if self.port is None:
            return Link(self.device, None, str(far.device) if far.is_nic else f"switch {far.device}")
        return Link(self.device, self.port)


@dataclass(slots=True, eq=False)
class Cable:
    """A NIC's end comes first. `speeds_bps` are what each end last stamped.

    One is contested while its port leads elsewhere too. It is then no cable, but a way through a switch that
    stamps nothing.
    """

    ends: tuple[End, End]
    first_ns: int
    last_ns: int
    is_confirmed: bool = False
    speeds_bps: list[int | None] = field(default_factory=lambda: [None, None])
    periods: int = 0
    counted_ns: int = 0
    was_retried: bool = False
    # One that had to come out of the ledger stays out.
    was_filed: bool = False
    contested_ns: int | None = None
    spellings: list[Ends] = field(default_factory=list)
