"""How each switch's buffer is divided between PFC headroom and the shared pool."""

import numpy as np

from hopsteer_topology import Fabric
from hopsteer_topology.fabric import Ints

_RESERVED_BYTES = 4096


def divide_buffers(fabric: Fabric, *, buffer_bytes: int, packet_bytes: int, pfc: bool) -> tuple[Ints, Ints]:
    """Returns the headroom at each link's far end, and each node's shared bytes."""
    cable_bytes = fabric.link_gbps * fabric.link_delays_us * 125
    # Until a pause takes effect: a round trip, a packet each way, the one that caused it, and some ACKs.
    headroom_bytes = np.maximum(3 * cable_bytes, 2 * cable_bytes + 3 * packet_bytes + 1024).astype(np.int64)
    set_aside_bytes = np.bincount(fabric.link_targets, headroom_bytes + _RESERVED_BYTES, fabric.node_count)
    # A switch with many fast ports is given more, so that half of the buffer is always left to share.
    shared_bytes = np.maximum(buffer_bytes - pfc * set_aside_bytes, buffer_bytes / 2)
    return headroom_bytes, shared_bytes.astype(np.int64)
