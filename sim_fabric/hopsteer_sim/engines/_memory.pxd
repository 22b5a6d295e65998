from cpython.mem cimport PyMem_Realloc
from libc.string cimport memset


cdef inline void* resized(void* items, size_t old_count, size_t count, size_t item_bytes) except NULL:
    """New items are zeroed."""
    cdef char* larger = <char*>PyMem_Realloc(items, max(count, <size_t>1) * item_bytes)
    if larger == NULL:
        raise MemoryError
    memset(larger + old_count * item_bytes, 0, (count - old_count) * item_bytes)
    return larger
