"""Names switches' drop codes, and says what kind of trouble each is."""

from typing import NamedTuple

from hopsteer_telemetry.export_records import DropKind

_BUFFER, _CORRUPT, _ACL, _ROUTE, _OTHER = DropKind


class Reason(NamedTuple):
    name: str
    kind: DropKind
    detail: str = ""


# sFlow's Dropped Packet Notification Structures. Of the codes past 303, which are mostly Linux's, only a few.
_SFLOW = {
    code: Reason(name, kind)
    for kind, names in {
        _BUFFER: {259: "no_buffer_space", 260: "red", 261: "traffic_shaping", 287: "unknown_buffer"},
        _CORRUPT: {275: "ip_header_corrupted", 324: "pkt_too_small", 329: "skb_csum"},
        _ACL: {
            9: "dst_net_prohibited",
            10: "dst_host_prohibited",
            13: "comm_admin_prohibited",
            258: "acl",
            372: "bgp_flowspec",
        },
        _ROUTE: {
            0: "net_unreachable",
            1: "host_unreachable",
            5: "src_route_failed",
            6: "dst_net_unknown",
            7: "dst_host_unknown",
            8: "src_host_isolated",
            11: "dst_net_tos_unreachable",
            12: "dst_host_tos_unreachable",
            257: "ttl_exceeded",
            267: "port_list_is_empty",
            269: "blackhole_route",
            279: "unresolved_neigh",
            281: "non_routable_packet",
            285: "unknown_l3",
            292: "blackhole_arp_neigh",
            302: "uc_reverse_path_forwarding",
            306: "blackhole_nexthop",
            335: "reverse_path_forwarding",
        },
        _OTHER: {
            2: "protocol_unreachable",
            3: "port_unreachable",
            4: "frag_needed",
            14: "host_precedence_violation",
            15: "precedence_cutoff",
            256: "unknown",
            262: "pkt_too_big",
            263: "src_mac_is_multicast",
            264: "vlan_tag_mismatch",
            265: "ingress_vlan_filter",
            266: "ingress_spanning_tree_filter",
            268: "port_loopback_filter",
            270: "non_ip",
            271: "uc_dip_over_mc_dmac",
            272: "dip_is_loopback_address",
            273: "sip_is_mc",
            274: "sip_is_loopback_address",
            276: "ipv4_sip_is_limited_bc",
            277: "ipv6_mc_dip_reserved_scope",
            278: "ipv6_mc_dip_interface_local_scope",
            280: "mc_reverse_path_forwarding",
            282: "decap_error",
            283: "overlay_smac_is_mc",
            284: "unknown_l2",
            286: "unknown_l3_exception",
            288: "unknown_tunnel",
            289: "unknown_l4",
            290: "sip_is_unspecified",
            291: "mlag_port_isolation",
            293: "src_mac_is_dmac",
            294: "dmac_is_reserved",
            295: "sip_is_class_e",
            296: "mc_dmac_mismatch",
            297: "sip_is_dip",
            298: "dip_is_local_network",
            299: "dip_is_link_local",
            300: "overlay_smac_is_dmac",
            301: "egress_vlan_filter",
            303: "split_horizon",
            323: "unknown_parsing",
        },
    }.items()
    for code, name in names.items()
}
# Broadcom publishes no table. These are the codes that FBOSS's hardware tests provoke.
_INGRESS = {0x10: (_ACL, "ingress field processor"), 0x1A: (_ROUTE, "L3 destination discard")}
_TOMAHAWK6_BUFFER_CODES = range(0x90, 0x96)


def of_sflow(code: int) -> Reason:
    return _SFLOW.get(code) or Reason(f"code_{code}", _OTHER)


def of_mirror_on_drop(code: int, chip: str | None) -> Reason:
    """`code` is both bytes of the field."""
    first, second = divmod(code, 256)
    if chip is None:
        return Reason(f"code_{code:#06x}", _OTHER)
    if chip == "tomahawk5" and not first:
        return Reason(f"buffer_{second:#04x}", _BUFFER) if second else Reason("unknown", _OTHER)
    if chip == "tomahawk5" or first < _TOMAHAWK6_BUFFER_CODES.start:
        return Reason(f"ingress_{first:#04x}", *_INGRESS.get(first, (_OTHER, "")))
    if first in _TOMAHAWK6_BUFFER_CODES:
        return Reason(f"buffer_{first:#04x}", _BUFFER)
    return Reason(f"egress_{first:#04x}", _OTHER)
