"""Applies each device's settings to what it reports."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from hopsteer_telemetry.wire.ifa cimport read_ifa_figures, read_ifa_name
from hopsteer_telemetry.wire.packet cimport *

from hopsteer_telemetry.devices import check_devices
from hopsteer_telemetry.wire.frame import pack_address


@cython.final
cdef class Switch:
    def __cinit__(self, options, device=None):
        self.switch_id, self.cell_bytes, self.queue_words = ABSENT, options.ifa_cell_bytes, options.ifa_queue_words
        self.ports, self.interfaces, self.drop_kinds = {}, {}, {}
        if device is not None:
            self.switch_id = ABSENT if device.switch_id is None else device.switch_id
            self.cell_bytes = device.cell_bytes or self.cell_bytes
            self.queue_words = self.queue_words if device.queue_words is None else device.queue_words
            self.ports, self.interfaces = dict(device.ports), dict(device.interfaces)
            self.chip, self.drop_kinds = device.chip, dict(device.drop_kinds)


@cython.final
cdef class Switches:
    def __cinit__(self, options, devices):
        devices = list(devices)
        check_devices(devices)
        self.by_id, self.by_address, self.unlisted = {}, {}, Switch(options)
        for device in devices:
            switch = Switch(options, device)
            self.by_address.update({pack_address(address): switch for address in device.addresses})
            if device.switch_id is not None:
                self.by_id[device.switch_id] = switch

    cdef Switch with_id(self, int64_t switch_id):
        return self.by_id.get(switch_id, self.unlisted) if self.by_id else self.unlisted

    cdef int64_t mapped(self, dict numbers, int64_t number) except? -1:
        """A number that a map lacks stays as it is."""
        if not numbers or number == ABSENT:
            return number
        found = numbers.get(number)
        self.unmapped_ports += found is None
        return number if found is None else found

    cdef int restate_ifa(self, const uint8_t* data, Layout* layout, PlainHop* hops) except -1:
        """Reads the layout's records into `hops`, and points it at those."""
        cdef const uint8_t* record
        cdef PlainHop* hop
        cdef Switch switch
        cdef uint32_t index
        for index in range(layout.hop_count):
            record, hop = data + layout.record_at[index], &hops[index]
            hop.name = read_ifa_name(record)
            switch = self.with_id(hop.name.switch_id)
            hop.name.ingress_port = self.mapped(switch.ports, hop.name.ingress_port)
            hop.name.egress_port = self.mapped(switch.ports, hop.name.egress_port)
            hop.figures = read_ifa_figures(switch.queue_words, record)
            if hop.figures.queue_units != ABSENT:
                hop.figures.queue_units *= switch.cell_bytes
        layout.hop_format, layout.plain_hops = PLAIN_IFA, hops
        return 0
