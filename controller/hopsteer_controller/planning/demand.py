"""What each QP would send if the fabric let it.

A rate is no demand: congestion control holds it down, and it is a mean over the job's pauses. So, as in
Hedera (NSDI 2010), a NIC whose QPs are held back or bursty is taken to want its whole link, which its QPs
share as they share its traffic now.
"""

import numpy as np
from numpy.typing import NDArray

from hopsteer_topology.fabric import Floats, Ints

_STEADY_SHARE = 0.8
# A trickle on an otherwise quiet NIC must not be taken for a whole link's worth.
_MOST_GROWTH = 8


def estimate_demands(
    *,
    src: Ints,
    dst: Ints,
    mean_bps: Floats,
    sending_bps: Floats,
    is_held: NDArray[np.bool_],
    port_bps: Floats,
    ports: Ints,
    beside_bps: Floats | float = 0.0,
) -> Floats:
    """A row is a QP. `src` and `dst` number its NICs, which have `ports` ports of `port_bps`.

    `beside_bps` is what QPs that have no row send to the same NIC.
    """
    is_greedy = np.bincount(src, is_held | (mean_bps < _STEADY_SHARE * sending_bps))[src] > 0
    busier_nic_bps = np.maximum(np.bincount(src, mean_bps)[src], np.bincount(dst, mean_bps)[dst] + beside_bps)
    wanted_bps = np.minimum(
        mean_bps * ports * port_bps / busier_nic_bps, _MOST_GROWTH * np.maximum(mean_bps, sending_bps)
    )
    demands: Floats = np.minimum(np.where(is_greedy, wanted_bps, mean_bps), port_bps)
    return demands
