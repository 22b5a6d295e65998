from hopsteer_topology import Fabric
from hopsteer_topology._routes import Routes

PORTS: range

class Ecmp:
    routes: Routes
    def __init__(self, fabric: Fabric, *, seed: int, hashes_qp_number: bool = False) -> None: ...
    def path(self, src: int, dst: int, udp_sport: int, dest_qp: int) -> list[int]: ...
    def ports_by_path(
        self, src: int, dst: int, udp_sport: int, dest_qp: int, *, most: int
    ) -> dict[tuple[int, ...], int]: ...
