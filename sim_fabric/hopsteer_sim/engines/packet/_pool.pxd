# Fixed-size items that never move. The one freed last is used first, while it is still in the cache.

from cpython.mem cimport PyMem_Free

from hopsteer_sim.engines._memory cimport resized

cdef enum:
    ITEMS_PER_BLOCK = 512

# A free item holds the next free one in its first word, and a block holds the block before.
cdef struct Pool:
    void* free
    void* blocks


cdef inline void give_back(Pool* pool, void* item) noexcept nogil:
    (<void**>item)[0] = pool.free
    pool.free = item


cdef inline void* take(Pool* pool, size_t item_bytes) except NULL:
    cdef char* block
    cdef size_t index
    if pool.free == NULL:
        block = <char*>resized(NULL, 0, ITEMS_PER_BLOCK, item_bytes)
        (<void**>block)[0], pool.blocks = pool.blocks, block
        for index in range(ITEMS_PER_BLOCK - 1, 0, -1):
            give_back(pool, block + index * item_bytes)
    cdef void* item = pool.free
    pool.free = (<void**>item)[0]
    return item


cdef inline void free_pool(Pool* pool) noexcept:
    cdef void* block
    while pool.blocks != NULL:
        block, pool.blocks = pool.blocks, (<void**>pool.blocks)[0]
        PyMem_Free(block)
