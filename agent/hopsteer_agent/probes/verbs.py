"""The part of libibverbs' ABI that a datagram send needs, so that nothing has to be compiled against it.

The layouts are those of infiniband/verbs.h, version IBVERBS_1.1. A structure that the library allocates is
declared only as far as it is read.
"""

import ctypes
import os
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_int,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

QP_TYPE_DATAGRAM = 4
STATE_RESET, STATE_INIT, STATE_RTR, STATE_RTS = range(4)
SET_STATE, SET_PKEY_INDEX, SET_PORT, SET_QKEY, SET_SQ_PSN = 1, 1 << 4, 1 << 5, 1 << 6, 1 << 16
OPCODE_SEND, SEND_SIGNALED = 2, 2


class VerbsError(Exception):
    """The message names the call and its error."""


class AddressAttributes(Structure):
    _fields_ = (
        ("dgid", c_uint64 * 2),
        ("flow_label", c_uint32),
        ("sgid_index", c_uint8),
        ("hop_limit", c_uint8),
        ("traffic_class", c_uint8),
        ("_padding", c_uint8),
        ("dlid", c_uint16),
        ("sl", c_uint8),
        ("src_path_bits", c_uint8),
        ("static_rate", c_uint8),
        ("is_global", c_uint8),
        ("port_num", c_uint8),
    )


class _Capacities(Structure):
    _fields_ = tuple(
        (name, c_uint32)
        for name in ("max_send_wr", "max_recv_wr", "max_send_sge", "max_recv_sge", "max_inline")
    )


class QpInitAttributes(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("qp_context", "send_cq", "recv_cq", "srq")),
        ("cap", _Capacities),
        ("qp_type", c_int),
        ("sq_sig_all", c_int),
    )


class QpAttributes(Structure):
    _fields_ = (
        *((name, c_int) for name in ("qp_state", "cur_qp_state", "path_mtu", "path_mig_state")),
        *((name, c_uint32) for name in ("qkey", "rq_psn", "sq_psn", "dest_qp_num", "qp_access_flags")),
        ("cap", _Capacities),
        ("ah_attr", AddressAttributes),
        ("alt_ah_attr", AddressAttributes),
        ("pkey_index", c_uint16),
        ("alt_pkey_index", c_uint16),
        ("_flags_and_limits", c_uint8 * 5),
        ("port_num", c_uint8),
        ("_retries", c_uint8 * 5),
        ("rate_limit", c_uint32),
    )


class SendRequest(Structure):
    _fields_ = (
        ("wr_id", c_uint64),
        ("next", c_void_p),
        ("sg_list", c_void_p),
        *((name, c_int) for name in ("num_sge", "opcode", "send_flags", "imm_data")),
        ("ah", c_void_p),
        ("remote_qpn", c_uint32),
        ("remote_qkey", c_uint32),
        ("_other_services", c_uint64 * 9),
    )


class Completion(Structure):
    _fields_ = (("wr_id", c_uint64), ("status", c_int), ("_rest", c_uint32 * 9))


class Context(Structure):
    """The header's `ibv_post_send` and `ibv_poll_cq` are inline, and call through this table."""

    _fields_ = (
        ("device", c_void_p),
        ("_earlier_operations", c_void_p * 11),
        ("poll_cq", CFUNCTYPE(c_int, c_void_p, c_int, POINTER(Completion))),
        ("_later_operations", c_void_p * 13),
        ("post_send", CFUNCTYPE(c_int, c_void_p, POINTER(SendRequest), POINTER(c_void_p))),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ibv_get_device_list": (POINTER(c_void_p), POINTER(c_int)),
    "ibv_free_device_list": (None, c_void_p),
    "ibv_get_device_name": (c_char_p, c_void_p),
    "ibv_open_device": (c_void_p, c_void_p),
    "ibv_close_device": (c_int, c_void_p),
    "ibv_alloc_pd": (c_void_p, c_void_p),
    "ibv_dealloc_pd": (c_int, c_void_p),
    "ibv_create_cq": (c_void_p, c_void_p, c_int, c_void_p, c_void_p, c_int),
    "ibv_destroy_cq": (c_int, c_void_p),
    "ibv_create_qp": (c_void_p, c_void_p, POINTER(QpInitAttributes)),
    "ibv_modify_qp": (c_int, c_void_p, POINTER(QpAttributes), c_int),
    "ibv_destroy_qp": (c_int, c_void_p),
    "ibv_create_ah": (c_void_p, c_void_p, POINTER(AddressAttributes)),
    "ibv_destroy_ah": (c_int, c_void_p),
}


def load_library(name: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(name, use_errno=True)
        for symbol, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, symbol)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise VerbsError(f"cannot load the verbs library: {error}") from None
    return library


def create(function: Any, *arguments: object) -> int:
    """For calls that return a handle, or else NULL with errno set."""
    ctypes.set_errno(0)
    if not (handle := function(*arguments)):
        raise VerbsError(f"{function.__name__}: {os.strerror(ctypes.get_errno())}")
    return int(handle)


def check(name: str, error_number: int) -> None:
    if error_number:
        raise VerbsError(f"{name}: {os.strerror(abs(error_number))}")


def open_device(library: ctypes.CDLL, name: str) -> int:
    count = c_int()
    if not (devices := library.ibv_get_device_list(count)):
        raise VerbsError(f"ibv_get_device_list: {os.strerror(ctypes.get_errno())}")
    try:
        for device in devices[: count.value]:
            if library.ibv_get_device_name(device) == os.fsencode(name):
                return create(library.ibv_open_device, device)
    finally:
        library.ibv_free_device_list(devices)
    raise VerbsError(f"the verbs library does not list {name}; it needs its provider and /dev/infiniband")
