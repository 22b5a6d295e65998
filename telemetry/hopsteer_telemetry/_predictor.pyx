"""Header prediction: spares nearly every frame the walk and the table look-ups.

A fabric's frames come in a few shapes: a layout, and the positions of the bytes that the walk pinned.
Frames that agree on those bytes have the same layout, QP, port and path. So a fingerprint of them
leads straight to the tally.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from hopsteer_telemetry.wire.packet cimport MAX_PINS, Layout, Pin, Walk

import os

cdef enum:
    FEWEST_SLOTS = 64
    MOST_SLOTS = 1 << 22


cdef bint gather_words(const Walk* walk, Shape* shape) noexcept:
    """Covers the pins with masked 8-byte words, none of which passes `min_captured`."""
    cdef Word* word = NULL
    cdef uint32_t index, at
    shape.word_count = 0
    if walk.pin_count > MAX_PINS:
        return False
    for index in range(walk.pin_count):
        for at in range(walk.pins[index].at, walk.pins[index].at + walk.pins[index].count):
            if word == NULL or not word.at <= at < word.at + 8:
                if shape.word_count == MAX_WORDS:
                    return False
                word = &shape.words[shape.word_count]
                shape.word_count += 1
                word.at, word.mask = min(at, walk.layout.min_captured - 8), 0
            (<uint8_t*>&word.mask)[at - word.at] |= walk.pins[index].mask
    if shape.word_count % 2:
        shape.words[shape.word_count].at = shape.words[shape.word_count].mask = 0
        shape.word_count += 1
    return True


@cython.final
cdef class Predictor:
    def __cinit__(self):
        cdef bytes keys = os.urandom(sizeof(self.keys) + 8)
        memcpy(self.keys, <const char*>keys, sizeof(self.keys))
        memcpy(&self.last_serial, <const char*>keys + sizeof(self.keys), 8)
        self.clear(FEWEST_SLOTS)

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef int clear(self, uint64_t slot_count) except -1:
        """Must be called whenever a tally is freed."""
        cdef Slot* slots = <Slot*>PyMem_Calloc(slot_count, sizeof(Slot))
        if slots == NULL:
            raise MemoryError
        PyMem_Free(self.slots)
        self.slots, self.slot_mask, self.used_slots = slots, slot_count - 1, 0
        return 0

    cdef Shape* shape_of(self, const Walk* walk) noexcept:
        cdef Shape fresh
        cdef Shape* shape
        cdef uint32_t index
        if not gather_words(walk, &fresh):
            return NULL
        for index in range(fresh.word_count):
            fresh.words[index].key = self.keys[index]
        for index in range(self.shape_count):
            shape = self.by_recency[index]
            if (
                shape.word_count == fresh.word_count
                and memcmp(&shape.layout, &walk.layout, sizeof(Layout)) == 0
                and memcmp(shape.words, fresh.words, fresh.word_count * sizeof(Word)) == 0
            ):
                return shape
        if self.shape_count < MAX_SHAPES:
            self.by_recency[self.shape_count] = &self.shapes[self.shape_count]
            self.shape_count += 1
        # A new serial disowns the fingerprints of the shape that this one replaces.
        self.last_serial = self.last_serial * 6364136223846793005ULL + 1
        fresh.serial, fresh.layout = self.last_serial, walk.layout
        self.by_recency[self.shape_count - 1][0] = fresh
        return self.by_recency[self.shape_count - 1]

    cdef int learn(self, const Walk* walk, PyObject* tally) except -1:
        cdef const Shape* shape = self.shape_of(walk)
        if shape == NULL:
            return 0
        if 8 * self.used_slots > self.slot_mask:  # what is still in use will be learned again
            self.clear(min(4 * (self.slot_mask + 1), <uint64_t>MOST_SLOTS))
        cdef uint64_t fingerprint = fingerprint_of(shape, walk.data)
        cdef Slot* slot = slot_for(self.slots, self.slot_mask, fingerprint)
        self.used_slots += slot.tally == NULL
        slot[0] = Slot(fingerprint, tally)
        return 0
