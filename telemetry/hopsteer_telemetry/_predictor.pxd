cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hopsteer_telemetry.wire.packet cimport Layout, Walk

cdef extern from *:
    ctypedef unsigned long long uint128_t "__uint128_t"

cdef enum:
    MAX_WORDS = 96
    MAX_SHAPES = 8

cdef struct Word:
    uint64_t mask
    uint64_t key
    uint64_t at

cdef struct Shape:
    uint64_t serial
    uint32_t word_count  # always even
    Layout layout
    Word words[MAX_WORDS]

cdef struct Slot:
    uint64_t fingerprint
    PyObject* tally  # borrowed


@cython.final
cdef class Predictor:
    cdef Slot* slots
    cdef uint64_t slot_mask
    cdef uint64_t used_slots
    cdef uint32_t shape_count
    cdef Shape* by_recency[MAX_SHAPES]
    cdef Shape shapes[MAX_SHAPES]
    cdef uint64_t keys[MAX_WORDS]
    cdef uint64_t last_serial

    cdef int clear(self, uint64_t slot_count) except -1
    cdef int learn(self, const Walk* walk, PyObject* tally) except -1
    cdef Shape* shape_of(self, const Walk* walk) noexcept


cdef inline uint64_t keyed_word(const Word* word, const uint8_t* data) noexcept nogil:
    cdef uint64_t value
    memcpy(&value, data + word.at, 8)
    return (value & word.mask) + word.key


cdef inline uint64_t fingerprint_of(const Shape* shape, const uint8_t* data) noexcept nogil:
    """The NH hash of UMAC, under keys drawn at random, so that no traffic can be made to collide."""
    cdef uint128_t total = shape.serial
    cdef const Word* word = &shape.words[0]
    cdef const Word* end = word + shape.word_count
    while word < end:
        total += <uint128_t>keyed_word(word, data) * keyed_word(word + 1, data)
        word += 2
    return <uint64_t>total + <uint64_t>(total >> 64)


cdef inline Slot* slot_for(Slot* slots, uint64_t slot_mask, uint64_t fingerprint) noexcept nogil:
    cdef uint64_t index = (fingerprint * 0x9E3779B97F4A7C15ULL >> 36) & slot_mask
    while slots[index].tally != NULL and slots[index].fingerprint != fingerprint:
        index = (index + 1) & slot_mask
    return &slots[index]


cdef inline PyObject* predict(
    Predictor predictor, const uint8_t* data, uint32_t captured, uint32_t link_type, const Layout** layout
) noexcept:
    """Gives the tally and layout of an earlier frame with the same pinned bytes, or NULL."""
    cdef Shape* shape
    cdef PyObject* tally
    cdef uint32_t rank
    for rank in range(predictor.shape_count):
        shape = predictor.by_recency[rank]
        if link_type != shape.layout.link_type or not shape.layout.min_captured <= captured <= shape.layout.max_captured:
            continue
        tally = slot_for(predictor.slots, predictor.slot_mask, fingerprint_of(shape, data)).tally
        if tally != NULL:
            if rank:
                predictor.by_recency[rank], predictor.by_recency[rank - 1] = predictor.by_recency[rank - 1], shape
            layout[0] = &shape.layout
            return tally
    return NULL
