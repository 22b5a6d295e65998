# A binary heap. Equal keys leave in the order that they came, which keeps runs repeatable.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from hopsteer_sim.engines._memory cimport resized

cdef struct HeapEntry:
    double key
    int64_t order
    Py_ssize_t value

cdef struct Heap:
    HeapEntry* entries
    Py_ssize_t count, capacity
    int64_t pushes


cdef inline bint comes_first(const HeapEntry* a, const HeapEntry* b) noexcept nogil:
    return a.key < b.key or (a.key == b.key and a.order < b.order)


cdef inline double least_key(const Heap* heap) noexcept nogil:
    return heap.entries[0].key if heap.count else INFINITY


cdef inline int heap_push(Heap* heap, double key, Py_ssize_t value) except -1:
    cdef HeapEntry entry = HeapEntry(key, heap.pushes, value)
    cdef Py_ssize_t at = heap.count
    if heap.count == heap.capacity:
        heap.entries = <HeapEntry*>resized(heap.entries, at, 2 * at + 64, sizeof(HeapEntry))
        heap.capacity = 2 * at + 64
    heap.count += 1
    heap.pushes += 1
    while at and comes_first(&entry, &heap.entries[(at - 1) >> 1]):
        heap.entries[at] = heap.entries[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap.entries[at] = entry
    return 0


cdef inline Py_ssize_t heap_pop(Heap* heap) noexcept nogil:
    cdef Py_ssize_t value = heap.entries[0].value, at = 0, child = 1
    heap.count -= 1
    cdef HeapEntry last = heap.entries[heap.count]
    while child < heap.count:
        child += child + 1 < heap.count and comes_first(&heap.entries[child + 1], &heap.entries[child])
        if not comes_first(&heap.entries[child], &last):
            break
        heap.entries[at] = heap.entries[child]
        at, child = child, 2 * child + 1
    heap.entries[at] = last
    return value
