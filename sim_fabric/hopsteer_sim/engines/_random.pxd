# SplitMix64, as a hash and as a generator. It gives the same draws on every machine.

from libc.math cimport log
from libc.stdint cimport uint64_t


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ value >> 27) * 0x94D049BB133111EBULL
    return value ^ value >> 31


cdef inline double uniform(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return (mix(state[0]) >> 11) * (1.0 / 9007199254740992.0)


cdef inline double exponential(uint64_t* state) noexcept nogil:
    return -log(1 - uniform(state))
