"""Reads a UDP socket in batches, straight into the decoder of exports."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.errno cimport EAGAIN, ECONNREFUSED, EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry._exports cimport ExportDecoder
from hopsteer_telemetry.wire.cursor cimport cursor_over

import os
import time

cdef extern from *:
    """
    #include <netinet/in.h>
    #include <string.h>
    #include <sys/socket.h>

    enum { BATCH = 64, DATAGRAM_BYTES = 65536 };

    #ifndef __linux__
    struct mmsghdr { struct msghdr msg_hdr; unsigned msg_len; };
    static int recvmmsg(int fd, struct mmsghdr *messages, unsigned most, int flags, void *timeout) {
        ssize_t length = recvmsg(fd, &messages->msg_hdr, flags);
        messages->msg_len = length;
        return length < 0 ? -1 : 1;
    }
    #endif

    typedef struct {
        struct mmsghdr messages[BATCH];
        struct iovec parts[BATCH];
        struct sockaddr_in6 sources[BATCH];
        union { size_t alignment; char bytes[128]; } controls[BATCH];
        uint8_t payloads[BATCH][DATAGRAM_BYTES];
    } Inbox;

    typedef struct {
        const uint8_t *source, *payload;
        uint32_t source_bytes, length, overflows;
        int64_t unix_ns;
    } Arrival;

    static int ask_for_details(int fd) {
    #ifdef __linux__
        int on = 1;
        return setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on)
            | setsockopt(fd, SOL_SOCKET, SO_RXQ_OVFL, &on, sizeof on);
    #else
        return 0;
    #endif
    }

    static int fill_inbox(Inbox *inbox, int fd, int most) {
        for (int i = 0; i < most; i++) {
            inbox->parts[i] = (struct iovec){inbox->payloads[i], DATAGRAM_BYTES};
            inbox->messages[i].msg_hdr = (struct msghdr){
                .msg_name = &inbox->sources[i], .msg_namelen = sizeof inbox->sources[i],
                .msg_iov = &inbox->parts[i], .msg_iovlen = 1,
                .msg_control = &inbox->controls[i], .msg_controllen = sizeof inbox->controls[i],
            };
        }
        return recvmmsg(fd, inbox->messages, most, MSG_DONTWAIT, NULL);
    }

    static Arrival arrival_at(Inbox *inbox, int i) {
        struct sockaddr_in6 *source = &inbox->sources[i];
        Arrival arrival = {source->sin6_addr.s6_addr, inbox->payloads[i], 16, inbox->messages[i].msg_len, 0, 0};
        if (source->sin6_family == AF_INET) {
            arrival.source = (const uint8_t *)&((struct sockaddr_in *)source)->sin_addr;
            arrival.source_bytes = 4;
        } else if (IN6_IS_ADDR_V4MAPPED(&source->sin6_addr)) {
            arrival.source += 12;
            arrival.source_bytes = 4;
        }
    #ifdef __linux__
        struct msghdr *message = &inbox->messages[i].msg_hdr;
        for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR(message, item)) {
            struct timespec stamp;
            if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SO_TIMESTAMPNS) {
                memcpy(&stamp, CMSG_DATA(item), sizeof stamp);
                arrival.unix_ns = stamp.tv_sec * 1000000000LL + stamp.tv_nsec;
            } else if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SO_RXQ_OVFL) {
                memcpy(&arrival.overflows, CMSG_DATA(item), sizeof arrival.overflows);
            }
        }
    #endif
        return arrival;
    }
    """
    enum:
        BATCH

    ctypedef struct Inbox:
        pass

    ctypedef struct Arrival:
        const uint8_t* source
        const uint8_t* payload
        uint32_t source_bytes, length, overflows
        int64_t unix_ns

    int ask_for_details(int fd)
    int fill_inbox(Inbox* inbox, int fd, int most)
    Arrival arrival_at(Inbox* inbox, int index)

# A longer wait in the socket means that the clock has been set.
cdef int64_t LONGEST_WAIT_NS = 60 * 10**9


@cython.final
cdef class DatagramReader:
    """`overflowed` counts the datagrams that the socket had no room for. The kernel tells with the next one."""

    cdef object socket
    cdef Inbox* inbox
    cdef uint32_t kernel_overflows
    cdef readonly uint64_t overflowed

    def __cinit__(self, socket):
        self.socket = socket
        self.inbox = <Inbox*>PyMem_Malloc(sizeof(Inbox))
        if self.inbox == NULL:
            raise MemoryError
        ask_for_details(socket.fileno())  # a sandbox may refuse, and then times are those of reading

    def __dealloc__(self):
        PyMem_Free(self.inbox)

    def read_into(self, ExportDecoder decoder not None, int64_t now_ns, Py_ssize_t limit=4096):
        """Returns how many datagrams it read, and never waits. Their times are on the clock of `now_ns`."""
        cdef int64_t unix_ns = time.time_ns(), waited_ns
        cdef int fd = self.socket.fileno(), count, index, error
        cdef Py_ssize_t total = 0
        cdef Arrival arrival
        while total < limit:
            count = fill_inbox(self.inbox, fd, min(limit - total, <Py_ssize_t>BATCH))
            if count < 0:
                error = errno
                if error in (EAGAIN, EINTR, ECONNREFUSED):
                    break
                raise OSError(error, os.strerror(error))
            for index in range(count):
                arrival = arrival_at(self.inbox, index)
                if arrival.overflows:
                    self.overflowed += <uint32_t>(arrival.overflows - self.kernel_overflows)
                    self.kernel_overflows = arrival.overflows
                waited_ns = unix_ns - arrival.unix_ns
                decoder.add_datagram(
                    (<const char*>arrival.source)[:arrival.source_bytes],
                    cursor_over(arrival.payload, arrival.length, arrival.length),
                    max(0, now_ns - waited_ns) if -LONGEST_WAIT_NS < waited_ns < LONGEST_WAIT_NS else now_ns,
                )
            total += count
        return total
