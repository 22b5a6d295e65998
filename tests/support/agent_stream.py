"""An agent's stream to a real controller, written by hand."""

import queue
from contextlib import contextmanager

import grpc

from hopsteer_proto.columns import to_columns
from hopsteer_proto.transport import bearer
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceStub


class Stream:
    """Like an agent of the first release, it passes over the controller's orders."""

    def __init__(self, channel, token):
        self._outbox = queue.Queue()
        call = AgentServiceStub(channel).Connect(
            iter(self._outbox.get, None), metadata=bearer(token), timeout=30
        )
        self.replies = (reply for reply in call if not reply.HasField("orders"))

    def send(self, **message):
        self._outbox.put(pb.AgentMessage(**message))

    def report(self, sequence, summaries=(), **fields):
        self.send(report=pb.Report(sequence=sequence, **{"summaries": to_columns(summaries)} | fields))

    def close(self):
        self._outbox.put(None)


@contextmanager
def agent(controller, name="host0", role="agent", **hello):
    with grpc.insecure_channel(controller.address) as channel:
        stream = Stream(channel, controller.token(role))
        stream.send(hello=pb.Hello(name=name, mode="shadow", **hello))
        try:
            yield stream
        finally:
            stream.close()
