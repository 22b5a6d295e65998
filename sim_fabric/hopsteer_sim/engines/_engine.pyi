import numpy as np
from numpy.typing import NDArray

from hopsteer_sim.engines._ecmp import Ecmp
from hopsteer_sim.engines._tap import Tap
from hopsteer_sim.scenario.network import SwitchSettings, TransportSettings
from hopsteer_topology import Fabric
from hopsteer_topology.fabric import Floats, Ints

MAX_QUEUE_PAIRS: int

class Engine:
    now_ns: int
    ecmp: Ecmp
    def __init__(
        self,
        fabric: Fabric,
        transport: TransportSettings,
        switches: SwitchSettings,
        ecmp: Ecmp,
        tap: Tap | None,
        *,
        seed: int,
        sprays: bool,
    ) -> None: ...
    def queue_pairs(self, slots: Ints) -> NDArray[np.void]: ...
    @property
    def links(self) -> NDArray[np.void]: ...
    def connect(self, src: Ints, dst: Ints, ports: Ints, ack_ports: Ints) -> Ints: ...
    def disconnect(self, slots: Ints) -> None: ...
    def post(self, slots: Ints, sizes_bytes: Ints, starts_ns: Ints, group: int = -1) -> None: ...
    def take_finished_groups(self) -> list[int]: ...
    def set_ports(self, slot: int, udp_sport: int, ack_udp_sport: int | None = None) -> None: ...
    def set_link(self, link: int, *, gbps: float, loss: float, stormed: bool) -> None: ...
    def reroute(self) -> None: ...
    def send_probe(self, src: int, dst: int, udp_sport: int, psn: int) -> None: ...
    def round_trips_ns(
        self, slots: Ints, probe_ports: Ints | None = None, *, idle: bool = False
    ) -> Floats: ...
    def run_until(self, end_ns: int) -> None:
        """Returns early when a group finishes, and now and then so that the caller can show progress."""
