"""Works out which of a file's switches each of telemetry's may be.

Hosts are known by name, so they vote for the leaves that the file puts them on. The leaves then vote for the
spines, and so on. A majority outvotes a miscabled neighbour. Switches that get the same votes, such as the
spines of a pod or a host's rail leaves, are twins. They all stay candidates, unless their neighbours' ports
tell them apart.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from hopsteer_controller.cabling.cables import End
from hopsteer_controller.cabling.layout import Layout, Nodes
from hopsteer_controller.cabling.port_order import PortOrder
from hopsteer_controller.cabling.wires import Wire

Switch = int | str

# One switch alone may be the miscabled one.
_MIN_PORT_VOTERS = 2


class Election:
    """`candidates` has the file's nodes for each switch that the evidence decides, and `sure` the lone ones.

    The file has no place for the `strangers`. The hosts of the `mixed` give no leaf a majority. `numbered`
    has the file's link out of each port that the order of ports has named.
    """

    def __init__(self, layout: Layout, wires: Sequence[Wire]) -> None:
        self.layout = layout
        self.switches = {end.device for wire in wires for end in wire.ends if not end.is_nic}
        self.sure = {switch: layout.stated[switch] for switch in self.switches if switch in layout.stated}
        self.candidates = {switch: frozenset([node]) for switch, node in self.sure.items()}
        self.strangers: set[Switch] = set()
        self.mixed: set[Switch] = set()
        self.numbered: dict[End, int] = {}
        self._reach: dict[Nodes, Nodes] = {}
        self._interned: dict[Nodes, Nodes] = {}
        if not layout.unstated:
            self.strangers = self.switches - self.sure.keys()
            return
        self._elect_leaves(wires)
        self._elect_the_rest(wires)
        if layout.fabric.is_cabled:
            self._tell_twins_apart(wires)

    def nodes_of(self, wire: Wire) -> tuple[Nodes | None, Nodes | None]:
        """What each end may be. `None` is no evidence, and an empty set is nothing in the file."""
        far = self.candidates.get(wire.far.device)
        if not wire.near.is_nic:
            return self.candidates.get(wire.near.device), far
        for address in wire.addresses:
            if (nic := self.layout.fabric.nic_at(address)) is not None:
                return frozenset([nic]), far
        return None if wire.host is None else self.layout.nics_of.get(wire.host, frozenset()), far

    def _elect_leaves(self, wires: Iterable[Wire]) -> None:
        voters: defaultdict[Switch, set[Nodes]] = defaultdict(set)
        for wire in wires:
            if wire.near.is_nic and (nics := self.nodes_of(wire)[0]) and self._neighbours(nics):
                voters[wire.far.device].add(nics)
        seen_hosts = self._votes(set().union(*voters.values()))
        bids = {}
        for switch in voters.keys() - self.sure.keys():
            votes = self._votes(voters[switch])
            leaders = _majority(votes, len(voters[switch]))
            if not leaders:
                (self.mixed if votes else self.strangers).add(switch)
                continue
            # A management switch has every host, but most of them turn up elsewhere.
            absent = {node: seen_hosts[node] - count for node, count in leaders.items()}
            fewest = min(absent.values())
            bids[switch] = {n: count for n, count in leaders.items() if absent[n] < max(count, fewest + 2)}
        self._award(bids)

    def _elect_the_rest(self, wires: Iterable[Wire]) -> None:
        neighbours: defaultdict[Switch, set[Switch]] = defaultdict(set)
        leaves = set()
        for wire in wires:
            if wire.near.is_nic:
                leaves.add(wire.far.device)
            else:
                neighbours[wire.near.device].add(wire.far.device)
                neighbours[wire.far.device].add(wire.near.device)
        layout = self.layout
        done, wave = {*self.candidates, *self.strangers, *self.mixed}, set(self.candidates)
        while wave := {far for near in wave if self.candidates.get(near) for far in neighbours[near]} - done:
            taken, sure, bids = self.accounted_for(), {*self.sure.values()}, {}
            count_votes = cache(self._votes)  # twins have the same voters
            for switch in wave:
                voters = tuple(filter(None, map(self.candidates.get, sorted(neighbours[switch]))))
                votes = count_votes(voters)
                bid = {
                    node: count
                    for node, count in _majority(votes, len(voters)).items()
                    if node not in taken and (switch not in leaves or layout.tiers[node] == 1)
                }
                if bid:
                    bids[switch] = bid
                elif layout.fabric.is_cabled and sure.issuperset(votes):
                    self.strangers.add(switch)
            self._award(bids)
            done |= wave

    def accounted_for(self) -> Nodes:
        """The file's switches that must each be one of telemetry's."""
        uses = Counter(self.candidates.values())
        return frozenset(node for nodes, count in uses.items() if count >= len(nodes) for node in nodes)

    def _tell_twins_apart(self, wires: Iterable[Wire]) -> None:
        """Each switch that is named this way may go on to name its own neighbours."""
        sides: defaultdict[Switch, dict[int, tuple[Wire, int]]] = defaultdict(dict)
        for wire in wires:
            for side, end in enumerate(wire.ends):
                if end.port is not None and self.candidates.get(end.device):
                    sides[end.device][end.port] = wire, 1 - side
        order, has_narrowed = PortOrder(self.layout), True
        while has_narrowed:
            self.numbered = {}
            ballots: defaultdict[Switch, dict[Switch, Nodes]] = defaultdict(dict)
            for switch, ports in sides.items():
                for port, targets in self._port_targets(order, switch, ports):
                    wire, far_side = ports[port]
                    ballots[wire.ends[far_side].device][switch] = targets
            has_narrowed = self._narrow(ballots)

    def _port_targets(
        self, order: PortOrder, switch: Switch, ports: Mapping[int, tuple[Wire, int]]
    ) -> Iterator[tuple[int, Nodes]]:
        """Where the file says that each port leads. It notes those that it can number."""
        if switch in self.layout.stated:
            links = ((port, self.layout.link_at(End(switch, port))) for port in ports)
            yield from ((port, frozenset([self.layout.targets[k]])) for port, k in links if k is not None)
            return
        nodes = self.candidates[switch]
        far_ends = {port: far for port, (wire, side) in ports.items() if (far := self.nodes_of(wire)[side])}
        for port, rank in order.ranks(nodes, far_ends).items():
            if switch in self.sure:
                self.numbered[End(switch, port)] = order.links(self.sure[switch])[rank]
            yield port, order.targets(nodes)[rank]

    def _narrow(self, ballots: Mapping[Switch, Mapping[Switch, Nodes]]) -> bool:
        sure, bids, has_narrowed = frozenset(self.sure.values()), {}, False
        for switch in self.candidates.keys() - self.sure.keys():
            nodes, ballot = self.candidates[switch] - sure, ballots.get(switch, {})
            votes = Counter(node for targets in ballot.values() for node in targets & nodes)
            leaders = _majority(votes, len(ballot)) if len(ballot) >= _MIN_PORT_VOTERS else {}
            if bid := leaders or dict.fromkeys(nodes, 0):
                bids[switch] = bid
                has_narrowed |= len(bid) < len(self.candidates[switch])
        if has_narrowed:
            self._award(bids)
        return has_narrowed

    def _neighbours(self, nodes: Nodes) -> Nodes:
        if nodes not in self._reach:
            self._reach[nodes] = self._intern(self.layout.neighbours(nodes))
        return self._reach[nodes]

    def _intern(self, nodes: Nodes) -> Nodes:
        """Thousands of switches have the same candidates, which then compare at once."""
        return self._interned.setdefault(nodes, nodes)

    def _votes(self, voters: Iterable[Nodes]) -> Counter[int]:
        votes: Counter[int] = Counter()
        for nodes, count in Counter(map(self._neighbours, voters)).items():
            votes.update(dict.fromkeys(nodes & self.layout.unstated, count))
        return votes

    def _award(self, bids: Mapping[Switch, Mapping[int, int]]) -> None:
        """In a hierarchy, one node stands for many switches, so none is sure and none is outbid."""
        most = {switch: max(bid.values()) for switch, bid in bids.items()}
        left = {
            s: frozenset(node for node, count in bid.items() if count == most[s]) for s, bid in bids.items()
        }
        while self.layout.fabric.is_cabled and (won := _lone_winners(left, most)):
            self.sure |= won
            taken = frozenset(won.values())
            self.candidates |= {switch: self._intern(left.pop(switch)) for switch in won}
            left = {switch: nodes - taken for switch, nodes in left.items()}
        self.candidates |= {switch: self._intern(nodes) for switch, nodes in left.items()}


def _majority(votes: Mapping[int, int], voter_count: int) -> dict[int, int]:
    return {node: count for node, count in votes.items() if 2 * count > voter_count}


def _lone_winners(candidates: Mapping[Switch, Nodes], votes: Mapping[Switch, int]) -> dict[Switch, int]:
    """Of the switches that can be only one node, that with the most votes is it."""
    claims: defaultdict[int, list[Switch]] = defaultdict(list)
    for switch, nodes in candidates.items():
        if len(nodes) == 1:
            claims[min(nodes)].append(switch)
    winners = {}
    for node, switches in claims.items():
        first, *others = sorted(switches, key=votes.__getitem__, reverse=True)
        if not others or votes[others[0]] < votes[first]:
            winners[first] = node
    return winners
