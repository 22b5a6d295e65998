"""Sends probes from one address of an RDMA NIC. Every call here may block.

The receiver expects a run of PSNs for each source port, and a QP has only one run. So each port in use has a
datagram QP to itself, and the one that has been idle longest is reset to serve a new port.
"""

import ctypes
import ipaddress
import time
from collections import OrderedDict
from contextlib import ExitStack
from dataclasses import dataclass

from hopsteer_agent.host.devices import Gid, Port
from hopsteer_agent.probe_socket import QUEUE_KEY
from hopsteer_agent.probes import verbs
from hopsteer_agent.probes.verbs import VerbsError, check, create
from hopsteer_agent.steering.labels import label_for
from hopsteer_telemetry import PROBE_QP
from hopsteer_telemetry.wire.roce import PSN_MODULUS

MAX_QUEUE_PAIRS = 256
_COMPLETES_WITHIN_S = 0.5
_POLL_EVERY_S = 0.0002
_HOP_LIMIT = 64


class UnreachableError(VerbsError):
    """The kernel found no neighbour through which to reach the peer."""


@dataclass(slots=True)
class _Qp:
    handle: int
    address_handle: int
    next_psn: int | None = None


class DatagramQps:
    def __init__(self, library: ctypes.CDLL, port: Port, gid: Gid, *, traffic_class: int) -> None:
        self._library, self._port, self._gid, self._traffic_class = library, port, gid, traffic_class
        self._queue_pairs: OrderedDict[tuple[str, int], _Qp] = OrderedDict()
        with ExitStack() as stack:
            context = verbs.open_device(library, port.device)
            stack.callback(library.ibv_close_device, context)
            self._operations = verbs.Context.from_address(context)
            self._domain = create(library.ibv_alloc_pd, context)
            stack.callback(library.ibv_dealloc_pd, self._domain)
            self._completions = create(library.ibv_create_cq, context, MAX_QUEUE_PAIRS, None, None, 0)
            stack.callback(library.ibv_destroy_cq, self._completions)
            self._resources = stack.pop_all()

    def close(self) -> None:
        while self._queue_pairs:
            qp = self._queue_pairs.popitem()[1]
            self._library.ibv_destroy_qp(qp.handle)
            self._library.ibv_destroy_ah(qp.address_handle)
        self._resources.close()

    def send(self, dst: str, udp_sport: int, psn: int) -> None:
        """After any error but UnreachableError, only `close` may be called."""
        qp = self._queue_pairs.get((dst, udp_sport)) or self._take_qp(dst, udp_sport)
        self._queue_pairs.move_to_end((dst, udp_sport))
        if qp.next_psn != psn:
            self._restart(qp.handle, psn)
        request = verbs.SendRequest(
            opcode=verbs.OPCODE_SEND,
            send_flags=verbs.SEND_SIGNALED,
            ah=qp.address_handle,
            remote_qpn=PROBE_QP,
            remote_qkey=QUEUE_KEY,
        )
        check("ibv_post_send", self._operations.post_send(qp.handle, request, ctypes.c_void_p()))
        # A reset would discard a probe that had not left, and its receiver would count it as lost.
        self._await_completion()
        qp.next_psn = (psn + 1) % PSN_MODULUS

    def _take_qp(self, dst: str, udp_sport: int) -> _Qp:
        library, address_handle = self._library, self._address_handle(dst, udp_sport)
        if len(self._queue_pairs) >= MAX_QUEUE_PAIRS:
            idle = self._queue_pairs.popitem(last=False)[1]
            library.ibv_destroy_ah(idle.address_handle)
            handle = idle.handle
        else:
            attributes = verbs.QpInitAttributes(
                send_cq=self._completions,
                recv_cq=self._completions,
                cap=(4, 1, 1, 1, 0),
                qp_type=verbs.QP_TYPE_DATAGRAM,
            )
            try:
                handle = create(library.ibv_create_qp, self._domain, attributes)
            except VerbsError:
                library.ibv_destroy_ah(address_handle)
                raise
        qp = self._queue_pairs[dst, udp_sport] = _Qp(handle, address_handle)
        return qp

    def _address_handle(self, dst: str, udp_sport: int) -> int:
        gid = ipaddress.IPv6Address(dst if ":" in dst else f"::ffff:{dst}").packed
        attributes = verbs.AddressAttributes(
            dgid=(ctypes.c_uint64 * 2).from_buffer_copy(gid),
            flow_label=label_for(udp_sport),
            sgid_index=self._gid.gid_index,
            hop_limit=_HOP_LIMIT,
            traffic_class=self._traffic_class,
            is_global=1,
            port_num=self._port.number,
        )
        try:
            return create(self._library.ibv_create_ah, self._domain, attributes)
        except VerbsError as error:
            raise UnreachableError(f"{error}, for {dst}") from None

    def _restart(self, handle: int, psn: int) -> None:
        """The kernel takes a PSN only on the way from RTR to RTS."""
        attributes = verbs.QpAttributes(port_num=self._port.number, qkey=QUEUE_KEY, sq_psn=psn)
        for attributes.qp_state, mask in (
            (verbs.STATE_RESET, 0),
            (verbs.STATE_INIT, verbs.SET_PKEY_INDEX | verbs.SET_PORT | verbs.SET_QKEY),
            (verbs.STATE_RTR, 0),
            (verbs.STATE_RTS, verbs.SET_SQ_PSN),
        ):
            check("ibv_modify_qp", self._library.ibv_modify_qp(handle, attributes, verbs.SET_STATE | mask))

    def _await_completion(self) -> None:
        completion, deadline_s = verbs.Completion(), time.monotonic() + _COMPLETES_WITHIN_S
        while True:
            is_late = time.monotonic() > deadline_s
            if count := self._operations.poll_cq(self._completions, 1, completion):
                break
            if is_late:
                raise VerbsError(
                    f"a probe did not leave within {_COMPLETES_WITHIN_S} s; the port may be paused"
                )
            time.sleep(_POLL_EVERY_S)
        if count < 0 or completion.status:
            raise VerbsError(f"a probe's send failed with status {completion.status or count}")
