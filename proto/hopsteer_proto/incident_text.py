"""Incidents in words, alike in the controller's verdicts and on the command line."""

from hopsteer_proto.insight import Incident
from hopsteer_proto.records import Cause, Finding

CAUSES = {cause: cause.replace("_", " ") for cause in Cause} | {Cause.PFC_STORM: "PFC storm"}
_DROPS = {"acl": "ACL drops", "route": "routing drops", "corrupt": "corrupt frames"}
_SURE = 0.9


def cause_of(finding: Finding) -> str:
    """Loss that a switch has reported is not silent, so it goes by the switch's kind of reason."""
    if finding.cause is Cause.SILENT_LOSS and finding.drop_kind:
        return _DROPS.get(finding.drop_kind, "switch drops")
    return CAUSES[finding.cause]


def places_of(incident: Incident) -> list[str]:
    """The suspects, with the two directions of a dead cable as one."""
    places: dict[str, None] = {}
    for name in incident.suspects:
        source, _, target = name.partition(" -> ")
        if incident.finding.cause is Cause.LINK_DOWN and f"{target} -> {source}" in incident.suspects:
            name = min(f"{source} <-> {target}", f"{target} <-> {source}")
        places[name] = None
    return list(places)


def is_in_doubt(incident: Incident) -> bool:
    """Whether only one of several places is at fault. Congestion, or a dead switch, is on them all."""
    finding = incident.finding
    is_on_all = finding.drop_kind or (finding.cause is Cause.LINK_DOWN and (finding.confidence or 0) > _SURE)
    return finding.cause.is_fault and not is_on_all and len(places_of(incident)) > 1


def dead_switch_of(incident: Incident) -> str | None:
    """The device that three or more dead cables have in common."""
    ends = [{end.partition(":")[0] for end in place.split(" <-> ")} for place in places_of(incident)]
    if incident.finding.cause is not Cause.LINK_DOWN or is_in_doubt(incident) or len(ends) < 3:
        return None
    shared = set.intersection(*ends)
    return shared.pop() if len(shared) == 1 else None


def place_of(incident: Incident) -> str:
    first, *others = places_of(incident) or ["an unknown link"]
    if switch := dead_switch_of(incident):
        return f"{len(others) + 1:,} cables of {switch}"
    word = "or" if is_in_doubt(incident) else "and"
    return (
        f"{first} {word} {others[0] if len(others) == 1 else f'{len(others):,} others'}" if others else first
    )
