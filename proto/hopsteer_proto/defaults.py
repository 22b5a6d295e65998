"""Addresses and names that both ends agree on. Importing this loads no gRPC."""

CONTROLLER_ADDRESS = "127.0.0.1:7471"
FEEDBACK_PORT = 7472
AGENT_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"
