"""The planner's search: chains of moves for the busiest links, then a fair share of what overload is left."""

from libc.stdint cimport int32_t

from hopsteer_controller.planning._chains cimport NO_LINK, Search
from hopsteer_controller.planning._evening cimport even_out

import numpy as np

from hopsteer_proto.plans import FULL_LOAD


def lighten(paths, first_paths, end_paths, homes, demands, fixed_loads, capacities, targets, *, seed):
    """Returns each QP's path and each link's load. It releases the interpreter while it searches.

    `paths` has a row of links for each path, padded with -1. QP q may take the rows from `first_paths[q]` up
    to `end_paths[q]`, and starts on row `homes[q]`. Chains start only from the links in `targets`.
    """
    if not len(first_paths) == len(end_paths) == len(homes) == len(demands) or len(fixed_loads) != len(capacities):
        raise ValueError("the columns differ in length")
    for indexes, lowest, end in (
        (paths, NO_LINK, len(capacities)), (targets, 0, len(capacities)),
        (first_paths, 0, len(paths)), (end_paths, 0, len(paths) + 1), (homes, 0, len(paths)),
    ):
        if indexes.size and not lowest <= indexes.min() <= indexes.max() < end:
            raise ValueError("an index is out of range")
    cdef Search search = Search(paths, first_paths, end_paths, homes, demands, fixed_loads, capacities, seed)
    cdef const int32_t[::1] target_links = targets
    with nogil:
        search.run(target_links)
    if np.max(np.asarray(search.loads) / capacities) > FULL_LOAD:
        even_out(search, fixed_loads, capacities)
    return np.asarray(search.taken), np.asarray(search.loads)
