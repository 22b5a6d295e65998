# cython: boundscheck=False, wraparound=False
"""Reads a census's QPs from its bytes, and numbers their links. Made the usual way, a QP costs 60 us."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hopsteer_controller.diagnosis.health import UNKNOWN_AFTER_NS as SEEN_WITHIN_NS
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.nic_links import nic_link
from hopsteer_proto.rows import MAX_HOPS
from hopsteer_telemetry import Link

cdef enum:
    VARINT = 0
    FIXED64 = 1
    BYTES = 2
    MOST_LINKS = 256
    FIRST_ROOM = 256
    MOST_ADDRESSES = 1 << 19
    MOST_TEXTS = 1 << 10

# It marks a link that is kept as an object, since it lacks a switch or a port or has a `toward`.
cdef uint64_t SPELT = <uint64_t>-1
cdef uint64_t MAX_SWITCH_ID = (<uint64_t>1 << 56) - 1
cdef uint64_t MAX_DEST_QP = (1 << 24) - 1
cdef uint64_t LONGEST_AGE_NS = <uint64_t>1 << 56
cdef uint64_t MIXER = 0x9E3779B97F4A7C15
# Far above any real rate, and low enough that sums of them stay finite.
cdef double LARGEST_FIGURE = 1e18

cdef struct Span:
    const uint8_t* at
    const uint8_t* end

cdef struct Field:
    uint64_t number
    uint64_t value
    Span inside

cdef struct Port:
    uint64_t switch_id
    uint32_t port


cdef class LinkNumbers:
    """A number for each link that a census has named, in some 24 bytes. None is ever given up."""

    cdef Port* _ports
    # A number plus one, or 0. There are twice as many as there is room for ports.
    cdef int32_t* _slots
    cdef Py_ssize_t _count, _room, _capacity
    cdef dict _spelt_numbers, _spelt_links
    # Those that have been checked, each as the one object that the roster has for it.
    cdef dict addresses, texts
    cdef readonly Py_ssize_t shed

    def __cinit__(self, Py_ssize_t capacity):
        self._capacity, self._spelt_numbers, self._spelt_links = capacity, {}, {}
        self.addresses, self.texts = {}, {}
        self._grow(FIRST_ROOM)

    def __dealloc__(self):
        PyMem_Free(self._ports)
        PyMem_Free(self._slots)

    def __len__(self):
        return self._count

    def find(self, link):
        switch_id, port, toward = link
        if switch_id is None or port is None or toward is not None:
            return self._spelt_numbers.get(link, -1)
        if not (0 <= switch_id <= MAX_SWITCH_ID and 0 <= port <= 0xFFFFFFFF):
            return -1
        return self._slot(switch_id, port)[0] - 1

    def links_at(self, numbers):
        cdef Py_ssize_t number
        links = []
        for number in numbers:
            if not 0 <= number < self._count:
                raise IndexError(number)
            if self._ports[number].switch_id == SPELT:
                links.append(self._spelt_links[number])
            else:
                links.append(tuple.__new__(Link, (self._ports[number].switch_id, self._ports[number].port, None)))
        return links

    cdef int32_t* _slot(self, uint64_t switch_id, uint32_t port) noexcept:
        cdef size_t mask = 2 * self._room - 1
        cdef size_t at = ((switch_id * MIXER + port) * MIXER >> 32) & mask
        cdef Port* held
        while self._slots[at]:
            held = &self._ports[self._slots[at] - 1]
            if held.switch_id == switch_id and held.port == port:
                break
            at = (at + 1) & mask
        return &self._slots[at]

    cdef int _grow(self, Py_ssize_t room) except -1:
        cdef Py_ssize_t number
        cdef Port* ports = <Port*>PyMem_Realloc(self._ports, room * sizeof(Port))
        if not ports:
            raise MemoryError
        self._ports = ports
        cdef int32_t* slots = <int32_t*>PyMem_Calloc(2 * room, sizeof(int32_t))
        if not slots:
            raise MemoryError
        PyMem_Free(self._slots)
        self._slots, self._room = slots, room
        for number in range(self._count):
            if ports[number].switch_id != SPELT:
                self._slot(ports[number].switch_id, ports[number].port)[0] = number + 1
        return 0

    cdef int32_t _append(self, uint64_t switch_id, uint32_t port) except -2:
        if self._count >= self._capacity:
            self.shed += 1
            return -1
        if self._count == self._room:
            self._grow(2 * self._room)
        self._ports[self._count] = Port(switch_id, port)
        self._count += 1
        return self._count - 1

    cdef int32_t of_port(self, uint64_t switch_id, uint32_t port) except -2:
        cdef int32_t number = self._slot(switch_id, port)[0] - 1
        if number < 0:
            number = self._append(switch_id, port)
            self._slot(switch_id, port)[0] = number + 1
        return number

    cdef int32_t of_spelt(self, link) except -2:
        cdef int32_t number = self._spelt_numbers.get(link, -1)
        if number < 0:
            number = self._append(SPELT, 0)
            if number >= 0:
                self._spelt_numbers[link], self._spelt_links[number] = number, link
        return number


cdef class Entry:
    cdef readonly str src, dst, pod
    cdef public str job, unsteerable
    cdef readonly uint64_t key
    cdef readonly uint32_t udp_sport
    cdef readonly bytes links
    cdef readonly object rate_bps, seen_ago_ns
    cdef readonly bint is_only_probed, is_seen


cpdef uint64_t key_of(str src, str dst, uint64_t dest_qp):
    return (<uint64_t>hash(src) * MIXER + <uint64_t>hash(dst)) * MIXER + dest_qp


def read_entries(bytes census not None, LinkNumbers numbers not None, check_text, check_address, speaks_for):
    cdef Span span
    cdef Field field
    cdef _Reader reader = _Reader(numbers, check_text, check_address, speaks_for)
    span.at = <const uint8_t*><const char*>census
    span.end = span.at + len(census)
    entries = []
    while _next(&span, &field):
        if field.number == 1:
            entry = reader.entry(field.inside)
            if entry is not None:
                entries.append(entry)
    return entries


cdef class _Reader:
    """Most texts repeat from QP to QP, so each is checked once."""

    cdef LinkNumbers _numbers
    cdef object _check_text, _check_address, _speaks_for
    cdef dict _texts, _addresses, _is_own

    def __cinit__(self, numbers, check_text, check_address, speaks_for):
        self._numbers, self._check_text, self._check_address = numbers, check_text, check_address
        self._speaks_for, self._is_own = speaks_for, {}
        self._addresses, self._texts = self._numbers.addresses, self._numbers.texts
        for known, most in ((self._addresses, MOST_ADDRESSES), (self._texts, MOST_TEXTS)):
            if len(known) > most:
                known.clear()

    cdef Entry entry(self, Span whole):
        """It gives None for another host's QP."""
        cdef Entry entry = Entry.__new__(Entry)
        cdef Span span = whole, qp = Span(whole.at, whole.at)
        cdef Field field
        cdef double rate_bps
        while _next(&span, &field):
            if field.number == 1:
                qp = field.inside
            elif field.number == 2:
                entry.job = self._text(field.inside)
            elif field.number == 3:
                entry.udp_sport = _within(field.value, 65535, "udp_sport")
            elif field.number == 5:
                memcpy(&rate_bps, &field.value, sizeof(double))
                if not 0 <= rate_bps <= LARGEST_FIGURE:  # NaN fails every comparison
                    raise MalformedReportError(f"a census has a rate_bps outside 0 to {LARGEST_FIGURE:g}")
                entry.rate_bps = rate_bps
            elif field.number == 6:
                entry.seen_ago_ns = _within(field.value, LONGEST_AGE_NS, "seen_ago_ns")
            elif field.number == 7:
                entry.unsteerable = self._text(field.inside)
            elif field.number == 8:
                entry.is_only_probed = field.value != 0
            elif field.number == 9:
                entry.pod = self._text(field.inside)
        self._read_qp(qp, entry)
        if entry.src not in self._is_own:
            self._is_own[entry.src] = self._speaks_for(entry.src)
        if not self._is_own[entry.src]:
            return None
        entry.links = self._path(whole, entry.src)
        entry.is_seen = len(entry.links) and entry.seen_ago_ns is not None and entry.seen_ago_ns <= SEEN_WITHIN_NS
        return entry

    cdef int _read_qp(self, Span span, Entry entry) except -1:
        cdef Field field
        cdef Span src = Span(span.at, span.at), dst = src
        cdef uint64_t dest_qp = 0
        while _next(&span, &field):
            if field.number == 1:
                src = field.inside
            elif field.number == 2:
                dst = field.inside
            elif field.number == 3:
                dest_qp = _within(field.value, MAX_DEST_QP, "dest_qp")
        entry.src = _checked(src, self._addresses, self._check_address)
        entry.dst = _checked(dst, self._addresses, self._check_address)
        entry.key = key_of(entry.src, entry.dst, dest_qp)
        return 0

    cdef bytes _path(self, Span span, str src):
        cdef Field field, part
        cdef int32_t links[MOST_LINKS + 1]
        cdef int count = 0, hops = 0, most_hops = min(MAX_HOPS, MOST_LINKS)
        cdef uint64_t switch_id, port
        cdef bint has_switch, has_port
        while _next(&span, &field):
            if field.number != 4:
                continue
            if hops == most_hops:
                raise MalformedReportError(f"a census has a path of more than {most_hops} links")
            switch_id, port, has_switch, has_port, toward = 0, 0, False, False, None
            while _next(&field.inside, &part):
                if part.number == 1:
                    switch_id, has_switch = _within(part.value, MAX_SWITCH_ID, "switch_id"), True
                elif part.number == 2:
                    port, has_port = <uint32_t>part.value, True
                elif part.number == 3:
                    toward = self._text(part.inside)
            if not hops:
                links[count] = self._numbers.of_spelt(nic_link(src, switch_id if has_switch else None))
                count += links[count] >= 0
            if has_switch and has_port and toward is None:
                links[count] = self._numbers.of_port(switch_id, port)
            else:
                link = Link(switch_id if has_switch else None, port if has_port else None, toward)
                links[count] = self._numbers.of_spelt(link)
            count += links[count] >= 0
            hops += 1
        return PyBytes_FromStringAndSize(<char*>links, count * sizeof(int32_t))

    cdef str _text(self, Span span):
        return _checked(span, self._texts, self._check_text)


cdef str _checked(Span span, dict known, check):
    """Equal texts are one object. Python 3.12 would never free those that were interned."""
    text = PyUnicode_DecodeUTF8(<const char*>span.at, span.end - span.at, "surrogateescape")
    same = known.get(text)
    if same is None:
        check(text)
        same = known[text] = text
    return same


cdef uint64_t _within(uint64_t value, uint64_t highest, str name) except? 0:
    if value > highest:
        raise MalformedReportError(f"a census has a {name} outside 0 to {highest:g}")
    return value


cdef int _next(Span* span, Field* field) except -1:
    """Returns whether there was another. A field has a `value` or an `inside`, and the other is 0 or empty."""
    cdef uint64_t tag, length
    cdef int byte
    if span.at == span.end:
        return False
    tag = _varint(span)
    field.number, field.value, field.inside = tag >> 3, 0, Span(span.at, span.at)
    if tag & 7 == VARINT:
        field.value = _varint(span)
        return True
    length = _varint(span) if tag & 7 == BYTES else 8
    if tag & 7 not in (BYTES, FIXED64) or length > <uint64_t>(span.end - span.at):
        raise MalformedReportError("a census is cut short, or has a field of an unknown kind")
    if tag & 7 == BYTES:
        field.inside = Span(span.at, span.at + length)
    else:
        for byte in range(8):
            field.value |= <uint64_t>span.at[byte] << 8 * byte
    span.at += length
    return True


cdef uint64_t _varint(Span* span) except? 0:
    cdef uint64_t value = 0
    cdef int shift = 0
    cdef uint8_t byte
    while span.at < span.end and shift < 64:
        byte = span.at[0]
        span.at += 1
        value |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return value
        shift += 7
    raise MalformedReportError("a census has a number that does not end")
