"""A live QP can only be moved by the process that owns it, so the agent asks over a Unix socket."""

PROTOCOL_VERSION = 1
MAX_MESSAGE_BYTES = 2048
