"""What will work on this host's NICs, and what to configure. It only reads, and sends nothing."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hopsteer_agent.host.devices import Port, device_names, read_device
from hopsteer_agent.host.files import names_in, text_of
from hopsteer_agent.host.meanings import MEANINGS, interpret
from hopsteer_agent.host.queue_pairs import DiscoveryError, list_queue_pairs
from hopsteer_agent.host.readings import SAVED_ETHTOOL, Reading, is_live, read_counters
from hopsteer_agent.host.threads import within
from hopsteer_agent.host.verdict import Verdict
from hopsteer_agent.probes.check import probes_verdict
from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.status import NotPermittedError, read_status
from hopsteer_agent.verbs_shim.check import steering_verdict
from hopsteer_proto.defaults import NO_TELEMETRY_ADVICE
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.units import count_of

Json = dict[str, Any]

_READ_WITHIN_S = 10
_CHECKS = ("counters", "hop_telemetry", "live_steering", "probes")
_COVERED = {
    "naks": "loss",
    "timeouts": "retransmission",
    "cnps_received": "CNPs",
    "pauses_received": "pause",
}


def examine(settings: AgentSettings) -> dict[str, Any]:
    """The document that docs/doctor.md describes. Raises BadInputError."""
    sysfs = settings.host.sysfs
    if "sysfs" in settings.host.model_fields_set:
        _check_folder(sysfs)
    overview, agent = _ask_agent(settings)
    devices = [
        {
            "name": name,
            "model": text_of(sysfs / name / "hca_type"),
            "firmware": text_of(sysfs / name / "fw_ver"),
            "ports": [_examine_port(port, settings, overview) for port in read_device(name, sysfs)],
        }
        for name in device_names(sysfs)
    ]
    return {
        "sysfs": str(sysfs),
        "checks": {"agent": agent._asdict(), "discovery": _discovery(settings, bool(devices))._asdict()},
        "devices": devices,
    }


def _check_folder(sysfs: Path) -> None:
    try:
        names = os.listdir(sysfs)  # noqa: PTH208 (only the names are wanted)
    except OSError as error:
        raise BadInputError(f"cannot read {sysfs}: {error.strerror}") from None
    if "ports" in names:
        raise BadInputError(f"{sysfs} is one device; pass the folder that holds it")
    for inner in ("infiniband", "class/infiniband"):
        if os.path.isdir(sysfs / inner) and not os.path.isdir(sysfs / inner / "ports"):  # noqa: PTH112
            raise BadInputError(f"{sysfs} is above the RDMA devices; pass {sysfs / inner}")


def _ask_agent(settings: AgentSettings) -> tuple[Json | None, Verdict]:
    try:
        overview = read_status(settings.run_dir, with_queue_pairs=False)
    except HopsteerError as error:
        return None, Verdict("untested" if isinstance(error, NotPermittedError) else "no", str(error))
    if overview.get("host", {}).get("sysfs") != str(settings.host.sysfs.absolute()):
        return None, Verdict("untested", f"the agent in {settings.run_dir} does not read these devices")
    return overview, Verdict("yes", f"{overview['name']} is running, in {overview['mode']} mode")


def _discovery(settings: AgentSettings, has_devices: bool) -> Verdict:
    if not has_devices:
        return Verdict(
            "no",
            f"there is no RDMA device in {settings.host.sysfs}",
            "Load the NIC's RDMA driver (mlx5_ib, bnxt_re or rdma_rxe). A container needs the host network.",
        )
    if not is_live(settings.host.sysfs) and "rdma_command" not in settings.host.model_fields_set:
        return Verdict("untested", "the devices are a copy, and only their own kernel lists their QPs")
    try:
        listed = list_queue_pairs(settings.host.rdma_command).queue_pairs.values()
    except DiscoveryError as error:
        return Verdict("no", str(error), "Without it no job's QP can be checked, and so none is steered.")
    counts = Counter(qp.is_connected for qp in listed)
    return Verdict("yes", f"the kernel lists {count_of(counts.total(), 'QP')}, {counts[True]:,} connected")


def _examine_port(port: Port, settings: AgentSettings, overview: Json | None) -> dict[str, Any]:
    hung = Reading(0, {}, {"*": f"the driver did not answer within {_READ_WITHIN_S} s"})
    reading = within(_READ_WITHIN_S, lambda: read_counters(port, everything=True)) or hung
    totals = interpret(reading.values, reading.unreadable)
    watching = overview["host"]["ports"] if overview else []
    watched: Json = next((each for each in watching if each["name"] == port.name), {})
    unfit = _unfit(port)
    verdicts = (
        _counters(port, reading, totals),
        unfit or _hop_telemetry(watched),
        unfit or _steered(watched) or steering_verdict(port),
        unfit or probes_verdict(port, settings, overview),
    )
    return {
        "port": port.number,
        "driver": port.driver,
        "link_layer": port.link_layer,
        "state": port.state,
        "rate_bps": port.rate_bps,
        "addresses": list(port.addresses),
        "interfaces": list(port.netdevs),
        "checks": {name: verdict._asdict() for name, verdict in zip(_CHECKS, verdicts, strict=True)},
        "counters": {name: value for name, value in reading.values.items() if "/" not in name},
        "ethtool": {name: value for name, value in reading.values.items() if "/" in name},
        "unreadable": reading.unreadable,
        "totals": {meaning: totals.get(meaning) for meaning in MEANINGS},
    }


def _unfit(port: Port) -> Verdict | None:
    if port.link_layer and not port.is_roce:
        return Verdict("no", f"the link layer is {port.link_layer}, and Hopsteer needs RoCEv2")
    if port.state not in (None, "ACTIVE"):
        return Verdict("no", f"the port is {port.state}", "Bring its link up, if it is meant to be used.")
    if not port.addresses and names_in(port.folder / "gids"):  # a copy may have left the table out
        return Verdict("no", "it has no routable RoCEv2 address", "Give its interface an IP address.")
    return None


def _counters(port: Port, reading: Reading, totals: Mapping[str, int]) -> Verdict:
    faults = [f"{name} ({why})" for name, why in reading.unreadable.items()]
    unreadable = f"; unreadable: {', '.join(faults[:3])}" * bool(faults)
    unreadable += f" and {len(faults) - 3:,} more" * (len(faults) > 3)
    has, lacks = (
        [word for m, word in _COVERED.items() if (m in totals) is wanted] for wanted in (True, False)
    )
    if "naks" not in totals or "packets_sent" not in totals:
        lacking = "NAKs, so loss is unseen" if "naks" not in totals else "packets sent, so loss has no rate"
        return Verdict(
            "no",
            f"{count_of(len(reading.values), 'counter')} read, but none of {lacking}{unreadable}",
            "The kernel's log may say why the driver refuses."
            if faults
            else "Loss is read from mlx5, bnxt_re and rxe. Elsewhere only telemetry and probes show it.",
        )
    configure = None
    if "pauses_received" not in totals and port.is_roce and port.driver != "rxe":
        configure = (
            "Pause is counted by the port's interface, and on mlx5 only for priorities with PFC on."
            if is_live(port.folder)
            else f"For pause, save `ethtool -S` as {SAVED_ETHTOOL} in the port's folder."
        )
    missing = f"; no counter of {' or '.join(lacks)}" * bool(lacks)
    return Verdict("yes", ", ".join(has) + missing + unreadable, configure)


def _hop_telemetry(watched: Json) -> Verdict:
    if watched.get("telemetry") == "seen":
        return Verdict("yes", "the agent has had paths of this port's QPs in the last 10 s")
    if watched.get("telemetry") == "missing":
        return Verdict("no", "traffic but no telemetry", NO_TELEMETRY_ADVICE)
    if watched:
        return Verdict("untested", "the port has sent too little to tell", "Run a job, and ask again.")
    return Verdict(
        "untested",
        "it comes from the switches, and only a running agent can tell",
        "Set up switch exports and `hopsteer collector`, start the agent, run a job, and ask again.",
    )


def _steered(watched: Json) -> Verdict | None:
    """What the running agent has met counts for more than what the libraries promise."""
    if watched.get("moves_seen"):
        return Verdict("yes", "telemetry has shown a QP of this port on the source port that the agent set")
    if watched.get("refusal"):
        return Verdict("no", f"a registered QP cannot be steered: {watched['refusal']}")
    return None
