"""What NICs' own counters say is wrong, in words. With no hop telemetry it is all that is known."""

from collections.abc import Iterable

from hopsteer_controller.history.samples import Group
from hopsteer_proto.insight import Concern, Verdict
from hopsteer_runtime.units import count_of

# By kind, the gravest first: the verdict that it bears out, what is wrong, and what to do.
_WORDS = {
    "nic_errors": (
        Verdict.UNLOCATED_LOSS,
        "Bad frames, discards or link flaps on {}",
        "Check that NIC's cable and optics, and that PFC covers the priority that RoCEv2 uses.",
    ),
    "nic_pausing": (
        Verdict.CONGESTION,
        "Pause frames sent by {}",
        "A NIC that pauses its switch is a source, and not a victim: check its host's PCIe link and memory.",
    ),
    "nic_loss": (
        Verdict.UNLOCATED_LOSS,
        "Loss counted by {}",
        "Counters name no link. If no incident does, check the switches' drop and error counters.",
    ),
    "nic_paused": (
        Verdict.CONGESTION,
        "Pause frames holding back {}",
        "These are victims. Look for a NIC that sends pause frames, or for an incast.",
    ),
    "nic_cnps": (
        Verdict.CONGESTION,
        "Congestion control slowing {}",
        "A queue is marking their packets. Only hop telemetry can say where, and whether a move would help.",
    ),
}
KINDS = tuple(_WORDS)


def in_words(groups: Iterable[Group]) -> tuple[Concern, ...]:
    by_kind = {group.reason: group for group in groups}
    return tuple(
        Concern(
            kind=kind,
            count=group.size,
            text=text.format(count_of(group.size, "NIC")),
            examples=group.examples,
            advice=advice,
        )
        for kind, (_, text, advice) in _WORDS.items()
        if (group := by_kind.get(kind))
    )


def verdict_of(symptom: Concern, subject: object) -> tuple[Verdict, str]:
    verdict = _WORDS[symptom.kind][0]
    label = "Congestion" if verdict is Verdict.CONGESTION else "Loss"
    return verdict, f"{label}, not located: {subject} had {symptom.text[0].lower()}{symptom.text[1:]}."
