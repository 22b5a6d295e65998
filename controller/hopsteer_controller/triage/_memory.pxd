# Tables are given all the addresses that they may ever need, so they never move and numpy can look into them.
# The system supplies a page, full of zeros, only when it is first touched.

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

cdef extern from *:
    void prefetch "__builtin_prefetch" (const void* address) noexcept nogil


cdef inline object reserve(Py_ssize_t size_bytes):
    import mmap
    memory = mmap.mmap(-1, max(size_bytes, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    # Rows are reached at random, so large pages save much time. A small fleet never gets as far as them.
    if size_bytes > 32 << 20 and hasattr(mmap, "MADV_HUGEPAGE"):
        try:
            memory.madvise(mmap.MADV_HUGEPAGE, 2 << 20)
        except OSError:  # a kernel built without them
            pass
    return memory


cdef inline void* address_of(object memory) except NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start


cdef inline object view_of(object memory, object sample, Py_ssize_t count):
    """A read-only array of records like those of the buffer `sample`."""
    import numpy  # it would double the time that `analyze` takes to start
    view = numpy.frombuffer(memory, numpy.asarray(sample).dtype, count)
    view.flags.writeable = False
    return view
