# Addresses that have been checked, by the hash of their bytes. Python's hash has 64 bits and a secret key.
# A dict would wait for memory three times over each of a report's addresses, and here they are fetched together.

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t

from hopsteer_controller.triage._memory cimport prefetch

cdef struct Spelling:
    Py_hash_t hash
    # Plus one, so that fresh memory is an empty table.
    int32_t number

cdef struct Spellings:
    Spelling* slots
    size_t size, count


cdef inline Spelling* slot_of(Spellings* table, Py_hash_t hash) noexcept:
    cdef size_t at = <size_t>hash & (table.size - 1)
    while table.slots[at].number and table.slots[at].hash != hash:
        at = (at + 1) & (table.size - 1)
    return table.slots + at


cdef inline void fetch_spelling(Spellings* table, Py_hash_t hash) noexcept:
    prefetch(table.slots + (<size_t>hash & (table.size - 1)))


cdef inline int resize_spellings(Spellings* table, size_t size) except -1:
    """`size` is a power of two."""
    cdef Spellings old = table[0]
    cdef Spelling* slots = <Spelling*>PyMem_Calloc(size, sizeof(Spelling))
    cdef size_t at
    if not slots:
        raise MemoryError
    table.slots, table.size = slots, size
    for at in range(old.size):
        if old.slots[at].number:
            slot_of(table, old.slots[at].hash)[0] = old.slots[at]
    PyMem_Free(old.slots)
    return 0


cdef inline int add_spelling(Spellings* table, bytes text, int32_t number) except -1:
    if 2 * table.count >= table.size:
        resize_spellings(table, 2 * table.size)
    cdef Py_hash_t key = hash(text)
    cdef Spelling* slot = slot_of(table, key)
    table.count += not slot.number
    slot[0] = Spelling(key, number + 1)
    return 0
