"""What last-hop switches send: each sampled packet's IFA stack and first bytes, as IPFIX."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator

from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry.wire import ipfix

# As in Broadcom's example settings.
_RECORDS_PER_MESSAGE = 10
_TEMPLATE_EVERY_NS = 30 * SECOND_NS
_MAX_RECORD_BYTES = (
    1500 - 48 - 16 - 36 - 4
)  # less IPv6 and UDP, the header, the template and the set's header
_PCAP_RECORD = struct.Struct(">8xI4x")


class Switches:
    """Each switch is an observation domain, numbered by its ID, with a sequence of its own."""

    def __init__(self) -> None:
        self.reports_by_switch: Counter[int] = Counter()
        self._waiting: defaultdict[int, list[bytes]] = defaultdict(list)
        self._template_due_ns: dict[int, int] = {}

    def strip(self, pcap_records: bytearray) -> None:
        """Takes the frames that would have reached a host with their stamps on."""
        data, at = bytes(pcap_records), 0
        while at < len(data):
            (size,) = _PCAP_RECORD.unpack_from(data, at)
            frame, at = data[at + 16 : at + 16 + size], at + 16 + size
            stack_at = 14 + (40 if frame[14] >> 4 == 6 else 20) + 16
            if frame[stack_at - 1]:  # between hosts that are cabled together, no switch sees it
                last_switch = int.from_bytes(frame[stack_at : stack_at + 3]) & 0xFFFFF
                self._waiting[last_switch].append(ipfix.ifa_record_of(frame))

    def take_messages(self, now_ns: int) -> Iterator[bytes]:
        waiting, self._waiting = self._waiting, defaultdict(list)
        for switch_id, records in waiting.items():
            for batch in _batches(records):
                with_template = now_ns >= self._template_due_ns.get(switch_id, 0)
                if with_template:
                    self._template_due_ns[switch_id] = now_ns + _TEMPLATE_EVERY_NS
                sequence = self.reports_by_switch[switch_id]
                self.reports_by_switch[switch_id] += len(batch)
                yield ipfix.encode_ifa_message(
                    batch,
                    sequence=sequence,
                    domain=switch_id,
                    export_s=now_ns // SECOND_NS,
                    with_template=with_template,
                )


def _batches(records: list[bytes]) -> Iterator[list[bytes]]:
    count = min(_RECORDS_PER_MESSAGE, max(1, _MAX_RECORD_BYTES // max(map(len, records))))
    return (records[at : at + count] for at in range(0, len(records), count))
