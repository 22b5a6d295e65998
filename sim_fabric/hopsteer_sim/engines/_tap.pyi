from hopsteer_sim.scenario.network import TelemetrySettings
from hopsteer_topology import Fabric
from hopsteer_topology.fabric import Ints

EPOCH_NS: int
PCAP_HEADER: bytes

class Tap:
    def __init__(
        self,
        fabric: Fabric,
        telemetry: TelemetrySettings,
        addresses: bytes,
        *,
        seed: int,
        stamps_take_room: bool,
    ) -> None: ...
    def listen(self, nics: Ints) -> None: ...
    def take(self, host: int) -> bytearray | None: ...
