"""This host's NIC addresses, and where peers should send it feedback."""

import ipaddress
from collections.abc import Sequence

import ifaddr

from hopsteer_agent.settings import AgentSettings
from hopsteer_proto.defaults import FEEDBACK_PORT
from hopsteer_runtime.addresses import Endpoint, canonical_ip, parse_ip_endpoint

_WILDCARDS = ("::", "0.0.0.0")


def nic_addresses(settings: AgentSettings) -> list[str]:
    """Those in the settings, or else the routable ones on the captured interfaces."""
    if settings.addresses:
        return settings.addresses
    named = settings.capture.interfaces
    found = [
        canonical_ip(ip.ip if isinstance(ip.ip, str) else ip.ip[0])
        for adapter in ifaddr.get_adapters()
        if not named or adapter.name in named
        for ip in adapter.ips
    ]
    parsed = {address: ipaddress.ip_address(address) for address in found}
    return [
        address for address, ip in parsed.items() if not ip.is_link_local and (named or not ip.is_loopback)
    ]


def feedback_listen(settings: AgentSettings, addresses: Sequence[str]) -> Endpoint:
    if settings.feedback.listen:
        return parse_ip_endpoint(settings.feedback.listen)
    if not (settings.feedback.key_file or settings.controller.address):
        # With no source of keys, nothing from outside could be trusted.
        return Endpoint("127.0.0.1", FEEDBACK_PORT)
    return Endpoint("::" if any(":" in address for address in addresses) else "0.0.0.0", FEEDBACK_PORT)


def feedback_advertise(settings: AgentSettings, listen: Endpoint, addresses: Sequence[str]) -> str:
    if settings.feedback.advertise:
        return settings.feedback.advertise
    if listen.host not in _WILDCARDS:
        return str(listen)
    usable = [address for address in addresses if listen.host == "::" or ":" not in address]
    return str(Endpoint(usable[0], listen.port)) if usable else ""
