"""What each driver's counters mean. The names are those of mlx5, bnxt_re, bnxt_en and rxe since Linux 4.15.

Drivers borrow each other's names from release to release, so the table goes by name and not by driver.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

# Of a meaning's patterns, the first that any counter matches holds, and its counters are added up.
_PATTERNS = {
    "packets_sent": ("tx_roce_only_pkts", "tx_pkts", "sent_pkts", "port_xmit_packets"),
    "bytes_sent": ("tx_roce_only_bytes", "tx_bytes", "port_xmit_data"),
    "naks": ("seq_err_naks_rcvd", "packet_seq_err|implied_nak_seq_err", "rcvd_seq_err"),
    "timeouts": ("to_retransmits", "local_ack_timeout_err|roce_adp_retrans", "completer_retry_err"),
    "retries_exceeded": ("max_retry_exceeded", "req_transport_retries_exceeded", "retry_exceeded_err"),
    "gaps_received": ("out_of_sequence", "oos_drop_count", "res_oos_drop_count", "out_of_seq_request"),
    "out_of_buffer": ("out_of_buffer", "rx_out_of_buffer", "send_rnr_err"),
    "peer_not_ready": ("rnr_naks_rcvd", "rnr_nak_retry_err", "rcvd_rnr_err"),
    "ecn_marks": ("np_ecn_marked_roce_packets", "rx_ecn_marked_pkts"),
    "cnps_sent": ("np_cnp_sent", "np_cnp_pkts", "tx_cnp_pkts"),
    "cnps_received": ("rp_cnp_handled|rp_cnp_ignored", "rx_cnp_pkts"),
}
_ETHTOOL_PATTERNS = {
    "pauses_received": ("rx_(prio[0-7]|global)_pause", "rx_pfc_ena_frames_pri[0-7]|rx_pause_frames"),
    "pauses_sent": ("tx_(prio[0-7]|global)_pause", "tx_pfc_ena_frames_pri[0-7]|tx_pause_frames"),
    "paused_us": ("rx_(prio[0-7]|global)_pause_duration", "pfc_pri[0-7]_rx_duration_us"),
    "pausing_us": ("tx_(prio[0-7]|global)_pause_duration", "pfc_pri[0-7]_tx_duration_us"),
    "pause_storms": ("tx_pause_storm_error_events",),
    "crc_errors": ("rx_crc_errors_phy", "rx_fcs_err_frames"),
    "discards": ("rx_discards_phy", "rx_stat_discard"),
    "link_downs": ("link_down_events_phy", "link_down_events"),
}
_UNITS = {"port_xmit_data": 4}
_WANTED, _WANTED_OF_ETHTOOL = (
    re.compile("|".join(pattern for patterns in table.values() for pattern in patterns))
    for table in (_PATTERNS, _ETHTOOL_PATTERNS)
)

MEANINGS = (*_PATTERNS, *_ETHTOOL_PATTERNS)
DURATIONS = ("paused_us", "pausing_us")


def is_wanted(name: str) -> bool:
    return bool(_WANTED.fullmatch(name))


def is_wanted_of_ethtool(name: str) -> bool:
    return bool(_WANTED_OF_ETHTOOL.fullmatch(name))


def interpret(values: Mapping[str, int], unreadable: Iterable[str] = ()) -> dict[str, int]:
    """By meaning. A sum that lacks a part is left out.

    An interface's counters are called INTERFACE/NAME, and INTERFACE/* stands for all of one's.
    """
    counts = {
        meaning: (max if meaning in DURATIONS else sum)(values[name] * _UNITS.get(name, 1) for name in names)
        for meaning, names in _sources(frozenset((*values, *unreadable))).items()
        if all(name in values for name in names)
    }
    if "completer_retry_err" in values and (retries := counts.pop("timeouts", None)) is not None:
        # rxe counts the retries that NAKs ask for among them.
        counts |= {"timeouts": max(0, retries - counts["naks"])} if "naks" in counts else {}
    return counts


@lru_cache(maxsize=256)
def _sources(names: frozenset[str]) -> dict[str, list[str]]:
    found = {}
    unread = [name for name in names if name.endswith("/*")]
    for table, prefix, lacking in ((_PATTERNS, "", []), (_ETHTOOL_PATTERNS, ".*/", unread)):
        for meaning, patterns in table.items():
            matches = (
                [n for n in names if re.fullmatch(f"{prefix}(?:{pattern})", n)] for pattern in patterns
            )
            if sources := next(filter(None, matches), None):
                found[meaning] = sources + lacking
    return found
