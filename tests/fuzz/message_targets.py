"""What Hopsteer's programs say to each other. Whatever is taken goes on to the code that acts on it."""

import asyncio
import hmac
import struct
from itertools import count
from unittest import mock

from google.protobuf.message import DecodeError

from hopsteer_agent.feedback.datagrams import FeedbackCodec
from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_agent.steering.drops import DropNotice
from hopsteer_agent.uplink import Uplink
from hopsteer_proto import plan_messages
from hopsteer_proto.columns import MalformedReportError, from_columns, to_columns
from hopsteer_proto.inquiry import Advice, Errand
from hopsteer_proto.mapping import to_message
from hopsteer_proto.plans import Assignment, Plan
from hopsteer_proto.succession import DeposedError
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.addresses import Endpoint
from hopsteer_telemetry import Link, QpSummary
from tests.fuzz.harness import Target
from tests.fuzz.message_mutations import mutate_message
from tests.fuzz.mutations import mutate_bytes
from tests.fuzz.wire_targets import stamped_summaries
from tests.support.toy_fabric import ToyFabric

_KEY = "k" * 32
_PEER = Endpoint("127.0.0.1", 4792)
_HEADER = struct.Struct("!2sBBQQQ")
_TAG_BYTES = 16


def _busy_agent():
    """Two QPs of one host collide, so its steering has paths, probes and moves under way."""
    fabric = ToyFabric(spines=2)
    flow, _ = fabric.add(1, 1, spine=0), fabric.add(1, 2, spine=0)
    steering, heard = fabric.agents[flow.qp.src], []
    with mock.patch.object(steering, "observe", side_effect=steering.observe) as observe:
        fabric.run(0.3)
        heard += [call.args[0] for call in observe.call_args_list]
    return fabric, flow, steering, heard


def _feedback(run):
    """Bodies are signed after they are changed, as a peer with a bug would. One in eight is not."""
    fabric, flow, steering, heard = _busy_agent()
    sender, listener, sequences = FeedbackCodec([_KEY]), FeedbackCodec([_KEY]), count(1)
    stamped = [summary._replace(qp=flow.qp, udp_sport=flow.port) for summary in stamped_summaries()[::6]]
    groups = [[item] for item in (*heard[:: len(heard) // 8], *stamped)]
    groups += [heard[-2:], [DropNotice(flow.qp, flow.port, 3, "buffer", 101, 10)] * 2]
    datagrams = [datagram.payload for group in groups for datagram in sender.seal(group, _PEER)]
    nonce = _HEADER.unpack_from(listener.open(datagrams[0], _PEER, 0)[1].payload)[-1]

    def read(data):
        sequence, listener.refused = next(sequences), type(listener.refused)()
        payload = data[:4] + _HEADER.pack(b"", 0, 0, 1, sequence, nonce)[4:] + data[4:]
        if sequence % 8:
            payload += hmac.digest(_KEY.encode(), payload, "sha256")[:_TAG_BYTES]
        for item in listener.open(payload, _PEER, fabric.now_ns)[0]:
            (steering.observe if isinstance(item, QpSummary) else steering.observe_drop)(item, fabric.now_ns)
        if sequence % 16 == 0:
            fabric.run(0.01)
        return next(iter(listener.refused), "read")

    yield [datagram[:4] + datagram[_HEADER.size : -_TAG_BYTES] for datagram in datagrams], read


def _columns(run):
    def read(data):
        to_columns(from_columns(pb.SummaryColumns.FromString(data), end_ns=10**18), sealed_ns=10**18)
        return "read"

    summaries = stamped_summaries()
    yield [to_columns(summaries[at::9], sealed_ns=10**9).SerializeToString() for at in range(9)], read


def busy_offer():
    fabric, _, steering, _ = _busy_agent()
    return steering.plans.offer(fabric.now_ns)


def _offers(run):
    def read(data):
        plan_messages.offer_from_message(pb.Offer.FromString(data))
        return "read"

    yield [plan_messages.offer_to_message(busy_offer()).SerializeToString()], read


def _controller_messages(run):
    """The uplink is never started, so it dials nothing."""
    fabric, flow, steering, _ = _busy_agent()
    (run.folder / "token").write_text(_KEY)
    settings = ControllerLinkSettings(address="127.0.0.1:1", token_file=run.folder / "token")
    hello = pb.Hello(name="gpu1", nic_addresses=[flow.qp.src])
    directory, link = Directory([], own_port=_PEER.port), Link(101, 10)
    advice = Advice((link,), (Link(201, 1),), (Errand(flow.qp.src, flow.qp.dst, link, (Link(201, 1),), 20),))
    offer = steering.plans.offer(fabric.now_ns)
    assignments = [Assignment(flow.qp, path, 2, 1) for path in offer.path_maps[flow.qp[:2]]]
    plan = Plan(epoch=1, offer_sequence=offer.sequence, lifetime_ns=10**12, assignments=assignments)
    seeds = [
        pb.ControllerMessage(
            welcome={"report_interval_ms": 250, "feedback_keys": [_KEY], "makes_plans": True}
        ),
        pb.ControllerMessage(receipt={"sequence": 4}),
        pb.ControllerMessage(peer_answer={"feedback_endpoints": {flow.qp.dst: str(_PEER)}}),
        pb.ControllerMessage(orders={"frozen_jobs": ["a*"], "canary_jobs": ["job"]}),
        pb.ControllerMessage(advice=to_message(advice, pb.Advice)),
        pb.ControllerMessage(plan=plan_messages.plan_to_message(plan)),
    ]

    async def stream(message):
        yield message

    def read(data):
        runner.run(uplink._read(stream(pb.ControllerMessage.FromString(data))))
        uplink.exchange(steering, (), fabric.now_ns)
        fabric.run(0.01)
        return "read"

    with asyncio.Runner() as runner:
        uplink = Uplink(settings, hello, directory, lambda: FeedbackCodec(directory.keys))
        yield [seed.SerializeToString() for seed in seeds], read


# gRPC itself refuses what is not protobuf.
_NOT_COLUMNS = (DecodeError, MalformedReportError)
_ENDS_STREAM = (DecodeError, DeposedError)

TARGETS = (
    Target("feedback", _feedback, mutate_bytes, inputs=100_000, quick=1000),
    Target("report-columns", _columns, mutate_message(pb.SummaryColumns), _NOT_COLUMNS, 30_000, 300),
    Target("offers", _offers, mutate_message(pb.Offer), _NOT_COLUMNS, 20_000, 300),
    Target("controller-messages", _controller_messages, mutate_message(pb.ControllerMessage), _ENDS_STREAM),
)
