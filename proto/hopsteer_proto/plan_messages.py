"""Converts offers, plans and orders to and from their protobuf messages."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from hopsteer_proto import plans
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.messages import link_from_message, qp_from_message
from hopsteer_proto.plans import Assignment, Offer, OfferedQp, Orders, Plan
from hopsteer_proto.rows import MAX_HOPS
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import Link, Path

# Far above any real address, job label or link name. The controller keeps these.
_MAX_TEXT_LENGTH = 256


def _write_paths(paths: Iterable[Path], columns: pb.PathColumns) -> None:
    """In place, as a plan's QPs are: a message that is built apart is copied, which doubles the cost."""
    listed = list(paths)
    indexes: dict[Link, int] = {}
    columns.link_indexes.extend([indexes.setdefault(link, len(indexes)) for path in listed for link in path])
    columns.hops.extend(map(len, listed))
    add = columns.links.add
    for switch_id, egress_port, toward in indexes:
        link = add()
        if switch_id is not None:
            link.switch_id = switch_id
        if egress_port is not None:
            link.egress_port = egress_port
        if toward is not None:
            link.toward = toward


def _check_texts(name: str, texts: Iterable[str | None]) -> None:
    if max(map(len, filter(None, texts)), default=0) > _MAX_TEXT_LENGTH:
        raise MalformedReportError(f"{name}: a text is longer than {_MAX_TEXT_LENGTH} characters")


def _paths_from_columns(columns: pb.PathColumns, count: int) -> Iterator[Path]:
    hops, indexes = columns.hops[:], columns.link_indexes[:]
    if len(hops) != count or sum(hops) != len(indexes) or not all(0 < length <= MAX_HOPS for length in hops):
        raise MalformedReportError(f"paths: there must be {count}, each of 1 to {MAX_HOPS} links")
    if not max(indexes, default=-1) < len(columns.links) <= len(indexes):
        raise MalformedReportError("paths: link_indexes does not fit links")
    distinct = list(map(link_from_message, columns.links))
    _check_texts("paths", [link.toward for link in distinct])
    links = map(distinct.__getitem__, indexes)
    return iter([tuple(islice(links, length)) for length in hops])


def offer_to_message(offer: Offer) -> pb.Offer:
    offered = offer.queue_pairs or ()
    message = pb.Offer(
        sequence=offer.sequence,
        plan_epoch=offer.plan_epoch,
        same_queue_pairs=offer.queue_pairs is None,
        queue_pairs=[
            pb.OfferedQueuePair(
                queue_pair=pb.QueuePair(**item.qp._asdict()), job=item.job, troubled=item.troubled
            )
            for item in offered
        ],
        path_maps=[
            pb.PathMap(src=src, dst=dst, paths=len(paths)) for (src, dst), paths in offer.path_maps.items()
        ],
    )
    _write_paths(chain((item.path for item in offered), *offer.path_maps.values()), message.paths)
    return message


def offer_from_message(message: pb.Offer) -> Offer:
    for name, count, most in (
        ("queue_pairs", len(message.queue_pairs), plans.MAX_OFFERED_QUEUE_PAIRS),
        ("path_maps", len(message.path_maps), plans.MAX_MAPS_PER_OFFER),
        ("paths", max((item.paths for item in message.path_maps), default=0), plans.MAX_OFFERED_PATHS),
        ("plan_epoch", message.plan_epoch, 1 << 62),
    ):
        if count > most:
            raise MalformedReportError(f"{name}: {count} is past the limit of {most}")
    paths = _paths_from_columns(
        message.paths, len(message.queue_pairs) + sum(item.paths for item in message.path_maps)
    )
    offered = [
        OfferedQp(qp_from_message(item.queue_pair), item.job or None, next(paths), item.troubled)
        for item in message.queue_pairs
    ]
    _check_texts("queue_pairs", [text for item in offered for text in (item.qp.src, item.qp.dst, item.job)])
    _check_texts("path_maps", [text for item in message.path_maps for text in (item.src, item.dst)])
    return Offer(
        sequence=message.sequence,
        plan_epoch=message.plan_epoch,
        queue_pairs=None if message.same_queue_pairs else offered,
        path_maps={(item.src, item.dst): list(islice(paths, item.paths)) for item in message.path_maps},
    )


def plan_to_message(plan: Plan) -> pb.Plan:
    message = pb.Plan(
        epoch=plan.epoch, offer_sequence=plan.offer_sequence, lifetime_ms=plan.lifetime_ns // MS_NS
    )
    add = message.assignments.add
    for qp, _, load_before, load_after in plan.assignments:
        item = add()
        item.load_before, item.load_after, key = load_before, load_after, item.queue_pair
        key.src, key.dst, key.dest_qp = qp
    _write_paths([item.path for item in plan.assignments], message.paths)
    return message


def plan_from_message(message: pb.Plan) -> Plan:
    paths = _paths_from_columns(message.paths, len(message.assignments))
    return Plan(
        epoch=message.epoch,
        offer_sequence=message.offer_sequence,
        lifetime_ns=message.lifetime_ms * MS_NS,
        assignments=[
            Assignment(qp_from_message(item.queue_pair), next(paths), item.load_before, item.load_after)
            for item in message.assignments
        ],
    )


def orders_to_message(orders: Orders) -> pb.Orders:
    return pb.Orders(frozen_jobs=orders.frozen_jobs, canary_jobs=orders.canary_jobs)


def orders_from_message(message: pb.Orders) -> Orders:
    return Orders(tuple(message.frozen_jobs), tuple(message.canary_jobs))
