from hopsteer_controller.planning._chains cimport Search


cdef even_out(Search search, fixed_loads, capacities)
