"""What every part of one run shares: the fabric, the engine, the clock and the seed."""

from functools import cached_property
from ipaddress import IPv4Network
from random import Random

import numpy as np

from hopsteer_runtime.errors import BadInputError
from hopsteer_sim.engines._ecmp import PORTS, Ecmp
from hopsteer_sim.engines._engine import Engine
from hopsteer_sim.engines._tap import Tap
from hopsteer_sim.engines.flow._flow_engine import FlowEngine
from hopsteer_sim.engines.packet._packet_engine import PacketEngine
from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.timeline import Timeline
from hopsteer_topology.fabric import Ints


class World:
    def __init__(
        self,
        scenario: Scenario,
        *,
        seed: int,
        sprays: bool,
        has_agents: bool,
        has_pcap: bool,
        network: IPv4Network | None = None,
    ) -> None:
        self.scenario = scenario
        self._network = network
        self.fabric = scenario.build_fabric()
        if not self.fabric.link_count:
            raise BadInputError("fabric: it has no cables")
        self._seed = seed
        self.tap = self._make_tap(has_agents) if has_agents or has_pcap else None
        ecmp = Ecmp(
            self.fabric, seed=self._seed_for("hash"), hashes_qp_number=scenario.switches.hash_qp_number
        )
        self.engine: Engine = (PacketEngine if scenario.engine == "packet" else FlowEngine)(
            self.fabric,
            scenario.transport,
            scenario.switches,
            ecmp,
            self.tap,
            seed=self._seed_for("engine"),
            sprays=sprays,
        )
        self.timeline = Timeline(self.engine)

    def random(self, purpose: str) -> Random:
        """Each purpose has its own draws, so that one seed gives every steering mode the same start."""
        return Random(f"{self._seed} {purpose}")

    @cached_property
    def addresses(self) -> list[str]:
        """Each NIC's, all of one IP version. IOAM needs IPv6."""
        if network := self._network:
            if network.num_addresses - 2 < self.fabric.nic_count:
                raise BadInputError(f"--network: {network} is too small for {self.fabric.nic_count:,} NICs")
            return [str(network[nic + 1]) for nic in range(self.fabric.nic_count)]
        by_nic = self.fabric.nic_addresses
        is_ipv6 = self.scenario.telemetry.format == "ioam" or all(":" in address for address in by_nic[0])
        chosen = [next((a for a in addresses if (":" in a) == is_ipv6), "") for addresses in by_nic]
        if "" in chosen:
            nic = chosen.index("")
            name = f"{self.fabric.device_name(nic)}/{self.fabric.nic_names[nic]}"
            raise BadInputError(f"fabric: telemetry needs an IPv{6 if is_ipv6 else 4} address for {name}")
        return chosen

    def _seed_for(self, purpose: str) -> int:
        return self.random(purpose).getrandbits(64)

    def _make_tap(self, has_agents: bool) -> Tap:
        from hopsteer_telemetry.wire.frame import pack_address

        telemetry = self.scenario.telemetry
        if self.fabric.switch_ids.max() >= (1 << 20) - 1 or self.fabric.link_ports.max() >= 0xFFFF:
            raise BadInputError("fabric: simulated telemetry holds switch IDs of 20 bits and port IDs of 16")
        # Under HPCC its header is on every packet already.
        is_free = telemetry.format == self.scenario.transport.congestion_control
        addresses = b"".join(map(pack_address, self.addresses))
        return Tap(
            self.fabric,
            telemetry,
            addresses,
            seed=self._seed_for("tap"),
            stamps_take_room=has_agents and not is_free,
        )


def random_ports(rng: Random, count: int) -> Ints:
    return np.frombuffer(rng.randbytes(2 * count), dtype="<u2").astype(np.int64) % len(PORTS) + PORTS.start
