"""QPs that each take one of several paths, over links of known capacity."""

from dataclasses import dataclass

import numpy as np

from hopsteer_topology.fabric import Floats, Ints

# Shares of a link that differ by less than this part are equal. It is well above the solver's own error.
TOLERANCE = 1e-4


@dataclass(slots=True, eq=False)
class Choice:
    demand_gbps: float
    # A row of links for each path.
    paths: Ints
    taken: int = 0


@dataclass(frozen=True)
class Problem:
    choices: list[Choice]
    capacities_gbps: Floats
    # What crosses each link whichever paths are taken. The choices' rows leave those links out.
    forced_gbps: Floats

    def loads_gbps(self) -> Floats:
        loads = self.forced_gbps.copy()
        for choice in self.choices:
            loads[choice.paths[choice.taken]] += choice.demand_gbps
        return loads

    def busiest_share(self) -> float:
        return float(np.max(self.loads_gbps() / self.capacities_gbps))
