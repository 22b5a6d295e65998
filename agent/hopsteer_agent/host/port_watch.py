"""One port's counters, put to use: for steering, the controller and `agent status`. It does no I/O."""

from collections import Counter
from collections.abc import Collection

from hopsteer_agent.host.devices import Port
from hopsteer_agent.host.readings import Reading
from hopsteer_agent.host.symptoms import sends_data, symptoms_of
from hopsteer_agent.host.totals import LATELY_NS, Totals
from hopsteer_agent.steering.blind import Count
from hopsteer_agent.steering.counters import NicCounters
from hopsteer_agent.steering.engine import Steering
from hopsteer_proto.census import CountedNic
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import QpSummary

_RATE_OVER_NS = 3 * SECOND_NS
_SURVEY_EVERY_NS = SECOND_NS


class PortWatch:
    """A port has one set of counters however many addresses it has, so they go by the one that is in use."""

    def __init__(self, port: Port, own_addresses: Collection[str], steering: Steering) -> None:
        self.port = port
        self.totals = Totals()
        self._own_addresses = own_addresses
        self._steering = steering
        self._in_use: list[str] = []
        self._counted_for: list[str] = []
        self._surveyed_ns = -_SURVEY_EVERY_NS
        self._shown_ns: int | None = None
        self._moves_seen = 0
        self._refusal: str | None = None

    @property
    def addresses(self) -> list[str]:
        """Those of the agent's that QPs send from, the most used first; or else the port's first."""
        return self._in_use or [a for a in self.port.addresses if a in self._own_addresses][:1]

    def take(self, reading: Reading, now_ns: int) -> list[QpSummary]:
        """Returns what it says of paths, for the controller."""
        self.totals.take(reading)
        if now_ns - self._surveyed_ns >= _SURVEY_EVERY_NS:
            self._survey(now_ns)
        (span_ns, latest), counts, addresses = self.totals.latest, self.totals.counts, self.addresses
        if not (span_ns and addresses):
            return []
        counts_loss = "packets_sent" in latest and "naks" in latest
        losses = latest.get("naks", 0) + latest.get("timeouts", 0)
        count = Count(reading.time_ns - span_ns, latest["packets_sent"], losses) if counts_loss else None
        self._steering.blind.observe(self.port.name, addresses, count, now_ns)
        counters = NicCounters(
            addresses[0],
            counts["packets_sent"],
            counts["naks"],
            counts["timeouts"],
            pauses=counts["pauses_received"]
            if "packets_sent" in latest and "pauses_received" in latest
            else None,
            pausing_ns=counts["pausing_us"] * 1000 if "pausing_us" in latest else None,
            speed_bps=self.port.rate_bps,
        )
        before, self._counted_for = self._counted_for, addresses
        if counts_loss and addresses == before and len(addresses) == 1:
            return self._steering.observe_counters(counters, now_ns, interval_ns=span_ns)
        # Packets whose NAKs went uncounted, or may be another address's, are no evidence about a path.
        self._steering.skip_counters(counters, now_ns)
        return []

    def counted(self, now_ns: int) -> list[CountedNic]:
        span_ns, counts = self.totals.lately(now_ns, _RATE_OVER_NS)
        rate = counts["packets_sent"] * 1e9 / span_ns if span_ns and "packets_sent" in counts else None
        symptoms = symptoms_of(self.totals.lately(now_ns))
        return [
            CountedNic(address=address, packets_per_s=rate, symptoms=() if number else symptoms)
            for number, address in enumerate(self.addresses)
        ]

    def status(self, now_ns: int) -> dict[str, object]:
        reading, lately = self.totals.reading, self.totals.lately(now_ns)
        is_shown = self._shown_ns is not None and now_ns - self._shown_ns <= LATELY_NS
        is_missing = self.port.is_roce and sends_data(lately)
        return {
            "name": self.port.name,
            "driver": self.port.driver,
            "link_layer": self.port.link_layer,
            "state": self.port.state,
            "addresses": self.addresses,
            "age_ms": (now_ns - reading.time_ns) // MS_NS if reading else None,
            "totals": dict(self.totals.counts),
            "lately": lately.counts,
            "lately_ms": lately.span_ns // MS_NS,
            "resets": self.totals.resets,
            "unreadable": reading.unreadable if reading else {},
            "symptoms": [symptom._asdict() for symptom in symptoms_of(lately)],
            "telemetry": "seen" if is_shown else "missing" if is_missing else None,
            "moves_seen": self._moves_seen,
            "refusal": self._refusal,
        }

    def _survey(self, now_ns: int) -> None:
        own = {address for address in self.port.addresses if address in self._own_addresses}
        entries = [entry for entry in self._steering.table.entries.values() if entry.qp.src in own]
        self._surveyed_ns = now_ns
        self._in_use = [address for address, _ in Counter(entry.qp.src for entry in entries).most_common()]
        self._shown_ns = max((e.seen_ns for e in entries if e.route and e.seen_ns), default=self._shown_ns)
        self._moves_seen = max(self._moves_seen, sum(entry.moves for entry in entries))
        self._refusal = next((e.unsteerable for e in entries if e.registered and e.unsteerable), None)
