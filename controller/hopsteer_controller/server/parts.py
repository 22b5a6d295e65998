"""Opens an agent's message, but leaves its report's columns as bytes, which is how the triage reads them.

Parsing them, and writing them out again, would be a seventh of what a report costs.
"""

from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hopsteer_proto.transport import MAX_RIDERS
from hopsteer_proto.v1 import controller_pb2 as pb


class Part(NamedTuple):
    """`columns` is a serialized SummaryColumns, and takes the place of the report's `summaries`."""

    message: pb.AgentMessage
    columns: bytes = b""


def _shell_class() -> Any:
    """An AgentMessage that knows of nothing but the way to the columns, and carries the rest unread."""
    field, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto(name="shell")
    file.message_type.add(name="Report").field.add(
        name="summaries",
        number=pb.Report.SUMMARIES_FIELD_NUMBER,
        type=field.TYPE_BYTES,
        label=field.LABEL_REPEATED,
    )
    file.message_type.add(name="Shell").field.add(
        name="report", number=pb.AgentMessage.REPORT_FIELD_NUMBER, type_name="Report"
    )
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["Shell"]


_Shell = _shell_class()


def parts_of(data: bytes) -> list[Part]:
    """The message, and then its riders. Raises DecodeError."""
    shell = _Shell.FromString(data)
    if columns := b"".join(shell.report.summaries):
        shell.report.ClearField("summaries")
        data = shell.SerializeToString()
    message = pb.AgentMessage.FromString(data)
    return [Part(message, columns), *map(whole_part, message.riders[:MAX_RIDERS])]


def whole_part(message: pb.AgentMessage) -> Part:
    return Part(message, message.report.summaries.SerializeToString() if message.HasField("report") else b"")
