"""What we keep of a Node, and whether a pod's selectors and tolerations let it onto one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from hopsteer_controller.schedulers.kubernetes import keys
from hopsteer_controller.schedulers.kubernetes.resources import Amounts, Json, read_amounts

NAME_FIELD = "metadata.name"

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    """`taints` are whole, since a patch must repeat other owners'. `condition` is our own."""

    name: str
    uid: str
    version: str
    labels: Mapping[str, str]
    taints: tuple[Json, ...]
    allocatable: Amounts
    is_ready: bool
    is_cordoned: bool
    condition: Json | None

    @property
    def key(self) -> str:
        return self.name

    @property
    def path(self) -> str:
        return f"/api/v1/nodes/{self.name}"

    @property
    def is_tainted(self) -> bool:
        return any(map(is_our_taint, self.taints))


def is_our_taint(taint: Json) -> bool:
    return (taint["key"], taint["effect"]) == (keys.TAINT, "NoSchedule")


@lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    """Most labels are alike on every node. Python 3.12 would never free what `sys.intern` was given."""
    return text


def read_node(document: Json) -> Node:
    metadata, spec, status = (document.get(part) or {} for part in ("metadata", "spec", "status"))
    conditions = {condition.get("type"): condition for condition in status.get("conditions") or ()}
    return Node(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        version=metadata.get("resourceVersion", ""),
        labels={_shared(key): _shared(value) for key, value in (metadata.get("labels") or {}).items()},
        taints=tuple(spec.get("taints") or ()),
        allocatable=read_amounts(status.get("allocatable")),
        # With no such condition the scheduler goes by the taints alone, and so do we.
        is_ready=conditions.get("Ready", {}).get("status", "True") == "True"
        and not metadata.get("deletionTimestamp"),
        is_cordoned=bool(spec.get("unschedulable")),
        condition=conditions.get(keys.CONDITION),
    )


class Constraints(NamedTuple):
    """`terms` are those of the required node affinity. A node must match one, if there are any."""

    selector: Mapping[str, str]
    terms: list[Json]
    tolerations: list[Json]

    def admit(self, node: Node) -> bool:
        taints = (*node.taints, _CORDON) if node.is_cordoned else node.taints
        return (
            node.is_ready
            and self.selector.items() <= node.labels.items()
            and (not self.terms or any(_matches(term, node) for term in self.terms))
            and all(self._tolerate(taint) for taint in taints if taint["effect"] != "PreferNoSchedule")
        )

    @property
    def is_isolation_tolerated(self) -> bool:
        """Only by name, as a diagnostic pod would. Many jobs tolerate everything, and mean no such thing."""
        return any(toleration.get("key") == keys.TAINT for toleration in self.tolerations)

    @property
    def only_node(self) -> str | None:
        """The name, or the host name label, of the one node that they allow."""
        names = {_name_in(term) for term in self.terms}
        return self.selector.get(keys.HOSTNAME_LABEL) or (names.pop() if len(names) == 1 else None)

    def _tolerate(self, taint: Json) -> bool:
        return any(
            (toleration.get("effect") or taint["effect"]) == taint["effect"]
            and (toleration.get("key") or taint["key"]) == taint["key"]
            and _covers(toleration, taint.get("value") or "")
            for toleration in self.tolerations
        )


def _covers(toleration: Json, value: str) -> bool:
    """Kubernetes 1.35 added Gt and Lt, which hold if the taint's number is the greater or the lesser."""
    operator, own = toleration.get("operator"), toleration.get("value") or ""
    if operator in ("Gt", "Lt"):
        return _holds({"operator": operator, "values": [own]}, value)
    return operator == "Exists" or (operator in (None, "", "Equal") and own == value)


def _name_in(term: Json) -> str | None:
    for rule in (*(term.get("matchFields") or ()), *(term.get("matchExpressions") or ())):
        is_by_name = rule["key"] in (NAME_FIELD, keys.HOSTNAME_LABEL) and rule["operator"] == "In"
        if is_by_name and len(rule["values"]) == 1:
            return str(rule["values"][0])
    return None


def _matches(term: Json, node: Node) -> bool:
    """An empty term matches nothing."""
    checks = [_holds(rule, node.labels.get(rule["key"])) for rule in term.get("matchExpressions") or ()]
    checks += [_holds(rule, node.name) for rule in term.get("matchFields") or ()]
    return bool(checks) and all(checks)


def _holds(rule: Json, value: str | None) -> bool:
    operator, values = str(rule["operator"]), list(rule.get("values") or ())
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        found, bound = int(value or ""), int(values[0])
    except (ValueError, IndexError, OverflowError):
        return False
    return found > bound if operator == "Gt" else found < bound
