"""The few QPs that fare worst: those that lose the most, and then those on the worst congested links."""

from heapq import nlargest
from itertools import islice
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.period import Period
from hopsteer_controller.gauges.digest import CODES, load_of
from hopsteer_controller.gauges.sheet import Sheet
from hopsteer_controller.gauges.sums import Sums, loss_ratio
from hopsteer_controller.slices import Steps, batches
from hopsteer_proto.gauges import Load, QpFigures
from hopsteer_proto.records import Health
from hopsteer_telemetry import Path, QpKey

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

WORST_QUEUE_PAIRS = 10


def worst_queue_pairs(state: "State", sheet: Sheet, interval: Sums, last: Period) -> Steps[list[QpFigures]]:
    """Paths and rates are those of the interval's `last` period."""

    def ratio_of(qp: QpKey) -> float | None:
        return loss_ratio(interval.lost[qp], interval.sent.get(qp, 0))

    lossy: list[QpKey] = []
    for some in batches(list(interval.lost), 2048):
        lossy = nlargest(WORST_QUEUE_PAIRS, [*lossy, *filter(ratio_of, some)], key=lambda q: ratio_of(q) or 0)
        yield
    congested = sheet.order[sheet.healths[sheet.order] == CODES[Health.CONGESTED]][:WORST_QUEUE_PAIRS]
    loads = filter(None, (last.links.get(sheet.link_at(row)) for row in congested.tolist()))
    queued = [qp for load in loads for qp in islice(load.rates_bps, WORST_QUEUE_PAIRS)]
    paths: dict[QpKey, Path] = dict.fromkeys(list(dict.fromkeys(lossy + queued))[:WORST_QUEUE_PAIRS], ())
    for sightings in batches(last.sightings if paths else (), 4096):
        paths |= {sighting.qp: sighting.path for sighting in sightings if sighting.qp in paths}
        yield
    figures = []
    for qp, path in paths.items():
        row = min(sheet.rows_of(path).tolist(), key=sheet.ranks.item, default=None)
        load, ratio = Load() if row is None else load_of(sheet.loads[:, row]), ratio_of(qp)
        figures.append(
            QpFigures(
                qp=qp,
                job=state.history.roster.job_of(qp),
                src_host=state.subjects.host_at(qp.src),
                dst_host=state.subjects.host_at(qp.dst),
                rate_bps=(last.links[path[0]].rates_bps.get(qp) or None) if path else None,
                lost_packets=None if ratio is None else max(0, interval.lost[qp]),
                loss_ratio=ratio,
                queue_bytes=load.queue_bytes,
                delay_ns=load.delay_ns,
                worst_link=None if row is None else sheet.subject_at(row),
            )
        )
    return figures
