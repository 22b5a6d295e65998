# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""What each host captures: the sampled packets that reach it, as pcap records."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.math cimport log1p
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from hopsteer_sim.engines._frames cimport MAX_FRAME_BYTES, Trace, put, put_frame
from hopsteer_sim.engines._random cimport exponential
from hopsteer_telemetry.wire.packet cimport HPCC, IFA, IOAM

import numpy as np

# Hosts' clocks read this when a run starts.
EPOCH_NS = 1000 * 10**9
# Big-endian, with nanoseconds, of Ethernet frames.
PCAP_HEADER = bytes.fromhex("a1b23c4d 00020004 00000000 00000000 0000ffff 00000001")

# The format, the bytes added at the sender, and those added at each hop.
cdef dict FORMATS = {"ifa": (IFA, 8, 32), "ioam": (IOAM, 16, 20), "hpcc": (HPCC, 4, 8)}


@cython.final
cdef class Tap:
    """`addresses` holds each NIC's address in turn, all of one IP version."""

    def __cinit__(self, fabric, telemetry, bytes addresses not None, *, uint64_t seed, bint stamps_take_room):
        if len(addresses) not in (4 * fabric.nic_count, 16 * fabric.nic_count):
            raise ValueError("there must be one address for each NIC")
        cdef int64_t[::1] ports = fabric.link_ports
        cdef int64_t[::1] ids = fabric.switch_ids[np.maximum(fabric.link_sources - fabric.nic_count, 0)]
        self.arrays = (addresses, ports, ids)
        self.dialect.addresses, self.dialect.ports, self.dialect.switch_ids = addresses, &ports[0], &ids[0]
        self.dialect.address_bytes = len(addresses) // fabric.nic_count
        self.dialect.has_queue_depth, self.dialect.epoch_ns = telemetry.queue_depth, EPOCH_NS
        self.dialect.hop_format = FORMATS[telemetry.format][0]
        if stamps_take_room:
            self.first_stamp_bytes, self.hop_stamp_bytes = FORMATS[telemetry.format][1:]
        self.nic_hosts = fabric.nic_hosts
        self.buffers = [None] * len(fabric.hosts)
        self.listening = np.zeros(fabric.nic_count, dtype=np.uint8)
        self.one_in, self.random = telemetry.sample_one_in, seed

    def listen(self, nics):
        np.asarray(self.listening)[nics] = 1

    def take(self, host):
        """The records since the last call, or None."""
        records = self.buffers[range(len(self.buffers))[host]]
        self.buffers[host] = None
        return records

    cdef int64_t packets_to_next_sample(self) noexcept:
        return 1 if self.one_in == 1 else 1 + <int64_t>(exponential(&self.random) / -log1p(-1.0 / self.one_in))

    cdef int record(self, const Trace* trace, int64_t time_ns) except -1:
        if not self.listening[trace.header.dst]:
            return 0
        cdef uint8_t record[16 + MAX_FRAME_BYTES]
        cdef Py_ssize_t size = put_frame(record + 16, &self.dialect, trace), host = self.nic_hosts[trace.header.dst]
        time_ns += self.dialect.epoch_ns
        put(put(record, time_ns // 1000000000, 4), time_ns % 1000000000, 4)
        put(put(record + 8, size, 4), size + trace.payload_bytes + 4, 4)
        if self.buffers[host] is None:
            self.buffers[host] = bytearray()
        cdef bytearray records = self.buffers[host]
        cdef Py_ssize_t end = len(records)
        PyByteArray_Resize(records, end + 16 + size)
        memcpy(PyByteArray_AS_STRING(records) + end, record, 16 + size)
        return 0
