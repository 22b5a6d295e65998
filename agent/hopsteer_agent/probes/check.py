"""What `hopsteer doctor` says of probes. It sends none."""

from typing import Any

from hopsteer_agent.host.devices import Port
from hopsteer_agent.host.verdict import Verdict
from hopsteer_agent.probes.verbs import VerbsError, load_library
from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.steering.foresight import Blindness

_INSTEAD = "the agent learns from its own moves"
_CURES: dict[str, str] = {
    Blindness.MISLED: "take the QP number out of the switches' ECMP hash, and turn adaptive routing off",
    Blindness.UNANSWERED: "have the switches stamp and report every packet to QP 0xFFFFFE",
    Blindness.TURNED_OFF: "set policy.probes_per_s above 0",
    Blindness.NOT_SENT: "give the agent libibverbs and /dev/infiniband, or CAP_NET_RAW",
    Blindness.LABEL_IGNORED: 'set probes.backend = "auto", and give the agent CAP_NET_RAW',
}


def probes_verdict(port: Port, settings: AgentSettings, overview: dict[str, Any] | None = None) -> Verdict:
    """`overview` is that of the running agent, whose evidence counts for more than what the settings say."""
    senders = (overview or {}).get("probes", {})
    return _by_evidence([senders[a] for a in port.addresses if a in senders]) or _by_settings(port, settings)


def _by_evidence(senders: list[dict[str, Any]]) -> Verdict | None:
    for sender in senders:
        for reason, peers in sender["unpredictable"].items():
            note = f" ({sender['note']})" if sender["note"] and reason == Blindness.NOT_SENT else ""
            toward = f"toward {peers} of {sender['peers']} peers"
            return Verdict("no", f"{toward}, {reason}{note}, so {_INSTEAD}", _CURES.get(reason))
    for sender in senders:
        if sender["predicted"] and sender["backend"]:
            toward = f"toward {sender['predicted']} of {sender['peers']} peers"
            return Verdict("yes", f"{sender['backend']} probes took the same path as data {toward}")
    return None


def _by_settings(port: Port, settings: AgentSettings) -> Verdict:
    backend = settings.probes.backend
    if not settings.policy.probes_per_s:
        if settings.policy.blind_rehash:
            return _no(Blindness.TURNED_OFF)
        reason = f"{Blindness.TURNED_OFF}, so QPs move only to paths that data has shown"
        return Verdict("no", reason, f"{_CURES[Blindness.TURNED_OFF]}, or policy.blind_rehash = true")
    by_socket = f"go by raw socket, which needs CAP_NET_RAW; where they predict nothing, {_INSTEAD}"
    if backend == "raw":
        return Verdict("untested", f"probes {by_socket}")
    if port.driver == "rxe":
        if backend == "verbs":
            return _no(Blindness.LABEL_IGNORED)
        return Verdict("untested", f"soft-RoCE ignores a datagram's flow label, so probes will {by_socket}")
    try:
        load_library(settings.probes.verbs_library)
    except VerbsError as error:
        cure = "install libibverbs and its providers"
        if backend == "verbs":
            return Verdict("no", f"{error}, so {_INSTEAD}", cure)
        return Verdict("untested", f"{error}; probes will {by_socket}", cure)
    return Verdict(
        "untested",
        "probes will go by datagram QP, and a running agent compares their paths with its jobs';"
        f" where they differ, {_INSTEAD}",
    )


def _no(reason: Blindness) -> Verdict:
    return Verdict("no", f"{reason}, so {_INSTEAD}", _CURES[reason])
