"""Finds the host, switch or links that a person means, from the ways in which people write them."""

import difflib
import heapq
import ipaddress
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from hopsteer_controller.link_names import LinkNames, switch_id_in
from hopsteer_proto.defaults import check_name
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_proto.records import NamedLink
from hopsteer_telemetry import Link

MAX_SUBJECT_LENGTH = 600
_SHORTLIST = 30
_MOST_COMPARED = 64

_ARROW = re.compile(r" ?(<-+>|<=>|↔|-+>|=>|→|>|<-+|←) ?| (to|-+) ", re.IGNORECASE)
_BACKWARD = re.compile("<-+|←")
_BOTH_WAYS = re.compile("<.+>|↔|-+")
_IDS = re.compile(r"(\d{1,10}) ?: ?(\d{1,10})|switch (\d{1,10}),? port (\d{1,10})", re.IGNORECASE | re.ASCII)
_ENDS_WITH_IDS = re.compile(r"^[^>]+>[^(]+\((switch \d+ (?:port|toward) [^()]+)\)$", re.ASCII)
# A link that only a switch's exports have named.
_BY_EXPORTER = re.compile(
    r"switch [\da-f]*[.:][\da-f.:]+ (port|toward) \S+|the link into switch .+", re.ASCII
)
_PORT_WORD = re.compile(" port | ?: ?", re.IGNORECASE)


class UnknownSubjectError(LookupError):
    """The text is well formed, but names nothing that the controller knows."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A `host`, a `switch`, or else directed `links`. `link_names` has an item for each link.

    It `is_bundle` if a hierarchy names it, so that it stands for any number of cables.
    """

    name: str
    host: str | None = None
    switch: str | None = None
    links: tuple[Link, ...] = ()
    link_names: tuple[NamedLink | None, ...] = ()
    is_bundle: bool = False


def nearest(text: str, known: Iterable[str]) -> str | None:
    typed = text.lower()[:_MOST_COMPARED]
    pairs = {typed[start : start + 2] for start in range(len(typed) - 1)}
    # difflib alone would hold up the controller for a third of a second among 8,192 similar names.
    shortlist = heapq.nlargest(
        _SHORTLIST, known, key=lambda name: (sum(map(name.lower().__contains__, pairs)), -len(name))
    )
    likeness = {name: difflib.SequenceMatcher(None, typed, name.lower()).ratio() for name in shortlist}
    return max((name for name in shortlist if likeness[name] >= 0.5), key=likeness.__getitem__, default=None)


def unknown(problem: str, text: str, known: Iterable[str]) -> UnknownSubjectError:
    guess = nearest(text, known)
    return UnknownSubjectError(f"{problem}{f'; did you mean {guess}?' if guess else ''}")


def _spelt_as(text: str, known: Collection[str]) -> str | None:
    """Case does not matter, unless two names differ in nothing else."""
    alike = [text] if text in known else [name for name in known if name.lower() == text.lower()]
    return alike[0] if len(alike) == 1 else None


def _as_address(text: str) -> str | None:
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    return None


class Subjects:
    """Without a topology it knows the agents' names, and the links that telemetry has shown."""

    def __init__(
        self,
        names: LinkNames | None,
        *,
        agents: Callable[[], Collection[str]] = tuple,
        seen_links: Callable[[], Sequence[Link]] = tuple,
        owner_of: Callable[[str], str | None] = lambda address: None,
    ) -> None:
        self._names, self._agents, self._seen_links, self._owner_of = names, agents, seen_links, owner_of

    def resolve(self, text: str, *, both_ways: bool = False, on_trust: bool = False) -> Subject:
        """Raises UnknownSubjectError, which suggests the nearest name, or ValueError for what is no name.

        `both_ways` makes a link stand for its cable. With `on_trust` and no topology, a host or a link need
        not have been heard of.
        """
        text = " ".join(text.split())
        if not (0 < len(text) <= MAX_SUBJECT_LENGTH and text.isprintable()):
            raise ValueError(f"{text!r:.60} is not the name of a host or a link")
        text = _ENDS_WITH_IDS.sub(r"\1", text)
        if (link := self._link_by_ids(text, on_trust)) is not None:
            index = self._names.index_of(link) if self._names else None
            if index is not None:
                return self._links([index], both_ways)
            if both_ways:
                raise ValueError(f"no topology says what runs opposite {link}; name each direction by itself")
            return self._by_ids([link])
        if address := _as_address(text):
            if (host := self.host_at(address)) is None:
                raise UnknownSubjectError(f"no known host has the address {address}")
            return Subject(name=host, host=host)
        if arrow := _ARROW.search(text):
            ends = [text[: arrow.start()], text[arrow.end() :]]
            if not all(ends) or _ARROW.search(ends[1]):
                raise ValueError(f"{text!r:.60} is not a link, which has two ends, as in 'leaf3 -> spine2'")
            sign = arrow[1] or arrow[2]
            source, target = reversed(ends) if _BACKWARD.fullmatch(sign) else ends
            return self._joining(source, target, both_ways or bool(_BOTH_WAYS.fullmatch(sign)))
        if device := self._device(text):
            return device
        if "/" in text or _PORT_WORD.search(text):
            # A NIC is of no use with only one direction, so its name stands for its cable.
            is_nic = "/" in _PORT_WORD.split(text)[0]
            return self._links(self._links_from(text), both_ways or is_nic)
        if on_trust and not self._names:
            return Subject(name=check_name(text), host=text)
        kinds = "host or switch" if self._names else "agent"
        raise unknown(f"no {kinds} is called {text:.80}", text, [*self._devices(), *self._agents()])

    def host_at(self, address: str) -> str | None:
        """The topology's word goes before an agent's. `address` may also be HOST/NIC."""
        if self._names:
            fabric = self._names.fabric
            if host := self._names.host_at(address):
                return host
            if (host := address.partition("/")[0]) in fabric.host_indexes:
                return host
        return self._owner_of(address)

    def name_of(self, link: Link) -> str:
        """A name that `resolve` reads back as this link alone."""
        index = self._names.index_of(link) if self._names else None
        if index is not None:
            return self._name_at(index)
        return (self._names and self._names.partial_name(link)) or str(link)

    def spellings(self, links: Iterable[Link]) -> set[str]:
        """Their names, and what a record made before a link had its name calls it."""
        found = set()
        for link in links:
            found |= {self.name_of(link), str(link)}
            if end := nic_end(link):
                found.add(str(nic_link(end.address, None)))
        return found

    def _name_at(self, index: int) -> str:
        assert self._names
        fabric = self._names.fabric
        source, target = fabric.link_ends(index)
        if self._cable_count(source, target) == 1:
            return f"{source} -> {target}"
        port = self._names.port_name(index)
        return f"{source}:{port} -> {target}" if port else str(self._names.written_link_at(index))

    def _cable_count(self, source: str, target: str) -> int:
        assert self._names
        fabric = self._names.fabric
        far = fabric.nodes_named(target)
        ends = (fabric.link_targets[fabric.links_from(node)] for node in fabric.nodes_named(source))
        return sum(int(((far.start <= nodes) & (nodes < far.stop)).sum()) for nodes in ends)

    def _devices(self) -> list[str]:
        return [*self._names.fabric.hosts, *self._names.fabric.switches] if self._names else []

    def _device(self, text: str) -> Subject | None:
        name = _spelt_as(text, self._devices()) or _spelt_as(text, self._agents())
        if name is None and (switch_id := switch_id_in(text)) is not None:
            name = self._switch_by_id(text)
            if name is None and any(link.switch_id == switch_id for link in self._seen_links()):
                return Subject(name=f"switch {switch_id}", switch=f"switch {switch_id}")
        if name is None:
            return None
        is_switch = self._names and name in self._names.fabric.switches
        return Subject(name=name, switch=name) if is_switch else Subject(name=name, host=name)

    def _switch_by_id(self, text: str) -> str | None:
        switch_id = switch_id_in(text)
        return self._names.switch_name(switch_id) if self._names and switch_id is not None else None

    def _link_by_ids(self, text: str, on_trust: bool) -> Link | None:
        """Reads a link as telemetry's own output names it. `None` means that the text has another form."""
        if ids := _IDS.fullmatch(text):
            link = Link(int(ids[1] or ids[3]), int(ids[2] or ids[4]))
            if max(link.switch_id or 0, link.egress_port or 0) >> 32:
                raise ValueError(f"{text}: an ID has at most 32 bits")
        elif toward := re.fullmatch(r"switch (\d{1,10}) toward (.+)", text, re.ASCII):
            link, on_trust = Link(int(toward[1]), None, toward[2]), False
        elif _BY_EXPORTER.fullmatch(text):
            link = next((seen for seen in self._seen_links() if seen.toward == text), Link(None, None, text))
            on_trust = False
        elif not (nic_end(link := Link(None, None, text)) or (self._names and self._names.is_on_paper(link))):
            return None
        names = self._names
        if (names.of(link) is not None if names else on_trust) or link in self._seen_links():
            return link
        ports = [f"switch {s} port {p}" for s, p, _ in self._seen_links() if s == link.switch_id and p][:1000]
        source = "neither the topology nor telemetry has" if names else "telemetry has not"
        raise unknown(f"{source} shown {link}", str(link), ports)

    def _links_from(self, end: str) -> list[int]:
        """`end` is DEVICE, DEVICE:PORT or HOST/NIC."""
        if not self._names:
            raise UnknownSubjectError(
                f"with no topology, {end:.80} names no link; give telemetry's IDs, as in 'switch 101 port 11'"
            )
        fabric = self._names.fabric
        device, *ports = (
            [end]
            if fabric.nodes_named(end) and "/" not in end
            else re.split(f"{_PORT_WORD.pattern}|/", end, maxsplit=1, flags=re.IGNORECASE)
        )
        name = device if fabric.nodes_named(device) else _spelt_as(device, self._devices())
        name = name or self._switch_by_id(device)
        if name is None:
            raise unknown(f"no host or switch is called {device:.80}", device, self._devices())
        links = [link for node in fabric.nodes_named(name) for link in fabric.links_from(node).tolist()]
        if not ports:
            return links
        labels = {link: self._names.port_name(link) for link in links}
        label = _spelt_as(ports[0], {*labels.values()} - {""})
        found = [link for link in links if labels[link] == label] or [
            link for link in links if str(self._names.link_at(link).egress_port) == ports[0]
        ]
        if not found:
            known = [f"{name}:{label}" for label in labels.values() if label]
            raise unknown(f"{name} has no cable on port {ports[0]:.80}", f"{name}:{ports[0]}", known)
        return found

    def _joining(self, source: str, target: str, both_ways: bool) -> Subject:
        try:
            return self._links(self._between(source, target), both_ways)
        except UnknownSubjectError:
            # A link that is only partly tied is listed as, say, "leaf1 -> switch 201".
            ends = {(source.lower(), target.lower()), *[(target.lower(), source.lower())] * both_ways}
            tied = self._names.ties.link_names if self._names else {}
            if links := [k for k, name in tied.items() if (name.source.lower(), name.target.lower()) in ends]:
                return self._by_ids(links, name=f"{source} {'<->' if both_ways else '->'} {target}")
            raise

    def _by_ids(self, links: Sequence[Link], name: str = "") -> Subject:
        link_names = tuple(self._names.of(link) if self._names else None for link in links)
        return Subject(name=name or str(links[0]), links=tuple(links), link_names=link_names)

    def _between(self, source: str, target: str) -> list[int]:
        leaving, arriving = self._links_from(source), {link ^ 1 for link in self._links_from(target)}
        if found := [link for link in leaving if link in arriving]:
            return found
        assert self._names
        known = {" -> ".join(self._names.fabric.link_ends(link)): None for link in leaving}
        raise unknown(f"no cable joins {source} to {target}", f"{source} -> {target}", known)

    def _links(self, indexes: list[int], both_ways: bool) -> Subject:
        """Parallel cables between two devices all answer to the devices' names."""
        assert self._names
        fabric = self._names.fabric
        name = self._name_at(indexes[0]) if len(indexes) == 1 else " -> ".join(fabric.link_ends(indexes[0]))
        if both_ways:
            name, indexes = name.replace(" -> ", " <-> "), [link ^ way for link in indexes for way in (0, 1)]
        links = list(map(self._names.link_at, indexes))
        if not fabric.is_cabled:
            ties = self._names.ties
            links = [link for link in ties.link_names if ties.rough.get(link) in indexes] or links
        return replace(self._by_ids(links, name), is_bundle=not fabric.is_cabled)
