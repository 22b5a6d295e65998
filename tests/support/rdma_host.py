"""Stands in for a kernel with RDMA devices: a sysfs tree, a /proc and an `rdma` command, in a folder."""

import ipaddress
import json

from hopsteer_agent.host.devices import read_ports

MLX5 = {
    "counters/port_xmit_packets": 0,
    "counters/port_xmit_data": 0,
    "hw_counters/packet_seq_err": 0,
    "hw_counters/implied_nak_seq_err": 0,
    "hw_counters/local_ack_timeout_err": 0,
    "hw_counters/out_of_sequence": 0,
    "hw_counters/rp_cnp_handled": 0,
    "hw_counters/lifespan": 12,
}


def write(folder, files):
    """Each file appears whole, as one of sysfs does."""
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := folder / ".partial").write_bytes(
            value if isinstance(value, bytes) else f"{value}\n".encode()
        )
        partial.rename(path)


def listed_qp(local_qp, remote_qp, pid, **changes):
    """As in shared/data/hosts/rdma."""
    row = {"ifname": "mlx5_0", "port": 1, "lqpn": local_qp, "rqpn": remote_qp, "type": "RC", "state": "RTS"}
    return {k: v for k, v in (row | {"pid": pid, "comm": "python"} | changes).items() if v is not None}


class RdmaHost:
    def __init__(self, folder):
        self.folder, self.sysfs = folder, folder / "infiniband"
        self.sysfs.mkdir(parents=True)
        write(folder, {"rdma": f'#!/bin/sh\nexec cat "{folder}/qps.json"'})
        (folder / "rdma").chmod(0o755)
        self.list_qps()

    @property
    def settings(self):
        paths = {"sysfs": "infiniband", "proc": "proc", "pod_logs": "pods", "rdma_command": "rdma"}
        places = {key: str(self.folder / name) for key, name in paths.items()}
        return places | {"counters_every_ms": 20, "discover_every_ms": 100}

    @property
    def toml(self):
        return "\n[host]\n" + "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items()
        )

    def add_port(self, *addresses, device="mlx5_0", files=MLX5):
        basics = {"link_layer": "Ethernet", "state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)"}
        for index, address in enumerate(addresses):
            gid = ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}")
            basics |= {f"gids/{index}": gid.packed.hex(":", 2), f"gid_attrs/types/{index}": "RoCE v2"}
        write(self.sysfs / device / "ports/1", basics | files)
        return next(port for port in read_ports(self.sysfs) if port.device == device)

    def list_qps(self, *rows):
        write(self.folder, {"qps.json": json.dumps(rows)})

    def add_process(self, pid, cgroup, **environment):
        items = "".join(f"{name}={value}\0" for name, value in environment.items())
        write(self.folder / f"proc/{pid}", {"cgroup": cgroup, "environ": items.encode()})
