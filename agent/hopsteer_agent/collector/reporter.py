"""What a collector tells the controller, on a stream of its own or on its agent's."""

import asyncio
import secrets
import time
from collections.abc import Collection, Sequence
from itertools import islice

from hopsteer_agent.feedback.peering import Peering
from hopsteer_agent.report_stream import ReportStream
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_proto.collectors import CollectorHealth
from hopsteer_proto.columns import MAX_REPORT_ROWS
from hopsteer_proto.export_messages import MAX_DROP_REPORTS, OLDEST_DROP_NS, add_drops, add_samples
from hopsteer_proto.mapping import to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.bounded import BoundedQueue
from hopsteer_telemetry import DropReport, QpKey, QpSummary, SampledHop

_WAITING_DROPS = 4 * MAX_DROP_REPORTS


class Reporter:
    """Adds drop reports, sFlow samples and the collector's health to each of a stream's reports."""

    def __init__(self, stream: ReportStream) -> None:
        self.health = CollectorHealth()
        self._stream = stream
        stream.annex = self._annex
        self._drops: dict[DropReport, DropReport] = {}
        self._shed_drops = 0
        self._samples: BoundedQueue[SampledHop] = BoundedQueue(MAX_REPORT_ROWS)

    @staticmethod
    def connect(name: str, settings: ControllerLinkSettings, peering: Peering) -> "Reporter":
        hello = pb.Hello(name=name, boot_id=secrets.randbits(64), mode="collector")
        return Reporter(ReportStream(settings, hello, peering.directory, peering.adopt_directory))

    @property
    def state(self) -> str:
        return self._stream.state

    @property
    def counters(self) -> dict[str, int]:
        return self._stream.counters

    @property
    def shed(self) -> dict[str, int]:
        return {"drop_reports": self._shed_drops, "samples": self._samples.shed}

    async def run(self) -> None:
        await self._stream.run()

    def add(
        self,
        summaries: Sequence[QpSummary],
        drops: Sequence[DropReport],
        samples: Sequence[SampledHop],
        now_ns: int,
    ) -> None:
        self._keep(drops, samples)
        self._stream.add(summaries, now_ns, now_ns)

    def _keep(self, drops: Sequence[DropReport], samples: Sequence[SampledHop]) -> None:
        for sample in samples:
            self._samples.append(sample)
        for drop in drops:
            key = drop._replace(first_ns=0, last_ns=0, packets=0)
            if known := self._drops.get(key):
                self._drops[key] = known._replace(last_ns=drop.last_ns, packets=known.packets + drop.packets)
            elif len(self._drops) < _WAITING_DROPS:
                self._drops[key] = drop
            else:
                self._shed_drops += 1
        if any(not drop.other_traffic for drop in drops) or len(self._samples) >= MAX_REPORT_ROWS // 4:
            self._stream.hurry()

    def _annex(self, report: pb.Report) -> None:
        now_ns = time.monotonic_ns()
        due = [self._drops.pop(key) for key in list(islice(self._drops, MAX_DROP_REPORTS))]
        fresh = [drop for drop in due if now_ns - drop.last_ns <= OLDEST_DROP_NS]
        self._shed_drops += len(due) - len(fresh)
        add_drops(report, fresh, sealed_ns=now_ns)
        add_samples(report, self._samples.take(), sealed_ns=now_ns)
        report.collector.CopyFrom(to_message(self.health, pb.CollectorHealth))


class HostReporter(Reporter):
    """Uses an agent's stream, on which the controller takes only that host's traffic."""

    def __init__(self, uplink: ReportStream, addresses: Collection[str]) -> None:
        super().__init__(uplink)
        self._addresses = addresses
        self._foreign = 0

    @property
    def shed(self) -> dict[str, int]:
        return super().shed | {"other_hosts_rows": self._foreign}

    async def run(self) -> None:
        await asyncio.Event().wait()  # the agent runs the stream, and seals its reports

    def add(
        self,
        summaries: Sequence[QpSummary],
        drops: Sequence[DropReport],
        samples: Sequence[SampledHop],
        now_ns: int,
    ) -> None:
        # The agent's rows are dated by the clock that stamps captured frames.
        capture_ns = time.time_ns()
        ahead_ns = capture_ns - now_ns
        own_rows = [
            row._replace(first_ns=row.first_ns + ahead_ns, last_ns=row.last_ns + ahead_ns)
            for row in summaries
            if self._is_own(row.qp)
        ]
        own_drops = [drop for drop in drops if self._is_own(drop.qp)]
        own_samples = [sample for sample in samples if self._is_own(sample.summary.qp)]
        self._foreign += len(summaries) + len(drops) + len(samples)
        self._foreign -= len(own_rows) + len(own_drops) + len(own_samples)
        self._keep(own_drops, own_samples)
        self._stream.keep(own_rows, now_ns, capture_ns)

    def _is_own(self, qp: QpKey | None) -> bool:
        return qp is not None and (qp.src in self._addresses or qp.dst in self._addresses)
