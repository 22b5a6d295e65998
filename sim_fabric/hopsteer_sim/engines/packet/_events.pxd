# The packet engine's events, and the timing wheel that orders them.
#
# The wheel sorts only to within a slot of 8 ns, first come first served. Each event keeps its exact
# time, and links never start a packet early, so the disorder changes no rate and reorders no link.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from hopsteer_sim.engines._frames cimport Trace
from hopsteer_sim.engines._heap cimport Heap, heap_pop, heap_push, least_key

cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(unsigned long long) noexcept nogil
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

cdef enum:
    SLOT_BITS = 13
    SLOTS = 4096

cdef enum Kind:
    DATA
    ACK
    NAK
    PROBE
    LINK_FREE
    PAUSE
    RESUME
    START
    PACING
    TIMEOUT
    OLD_GAP

# A packet is its own next event.
cdef struct Event:
    int64_t time_ps
    Event* next
    Trace* trace
    int64_t psn
    int32_t link  # that it is crossing, or came by
    int32_t slot
    uint32_t path_at  # of its next link
    uint16_t wire_bytes
    uint8_t kind, marked

cdef struct Queue:
    Event* head
    Event* tail

cdef struct Wheel:
    int64_t turn  # the present slot, counted from time zero
    Queue slots[SLOTS]
    uint64_t occupied[SLOTS >> 6]
    Heap later


cdef inline void enqueue(Queue* queue, Event* event) noexcept nogil:
    event.next = NULL
    (&queue.tail.next if queue.head != NULL else &queue.head)[0] = event
    queue.tail = event


cdef inline Event* dequeue(Queue* queue) noexcept nogil:
    cdef Event* event = queue.head
    queue.head = event.next
    prefetch(event.next)
    return event


cdef inline void place(Wheel* wheel, Event* event, int64_t turn) noexcept nogil:
    cdef uint64_t slot = turn & (SLOTS - 1)
    enqueue(&wheel.slots[slot], event)
    wheel.occupied[slot >> 6] |= <uint64_t>1 << (slot & 63)


cdef inline int schedule(Wheel* wheel, Event* event, int64_t time_ps) except -1:
    cdef int64_t turn = max(time_ps >> SLOT_BITS, wheel.turn)
    event.time_ps = time_ps
    if turn - wheel.turn >= SLOTS:
        return heap_push(&wheel.later, turn, <Py_ssize_t>event)
    place(wheel, event, turn)
    return 0


cdef inline void turn_wheel(Wheel* wheel, int64_t last_turn) noexcept nogil:
    """Leaves the present slot, which is empty, for the next with an event, or for `last_turn`."""
    cdef uint64_t slot = wheel.turn & (SLOTS - 1), bits
    cdef int64_t turn = wheel.turn, due
    wheel.occupied[slot >> 6] &= ~(<uint64_t>1 << (slot & 63))
    bits = wheel.occupied[slot >> 6] >> (slot & 63)
    while bits == 0 and turn - wheel.turn < SLOTS:
        turn = (turn | 63) + 1
        bits = wheel.occupied[(turn & (SLOTS - 1)) >> 6]
    if bits:
        wheel.turn = min(turn + trailing_zeros(bits), last_turn)
    else:
        wheel.turn = <int64_t>min(least_key(&wheel.later), <double>last_turn)
    while least_key(&wheel.later) < wheel.turn + SLOTS:
        due = <int64_t>least_key(&wheel.later)
        place(wheel, <Event*>heap_pop(&wheel.later), due)
