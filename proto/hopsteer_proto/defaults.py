"""Addresses and names that both ends agree on. Importing this loads no gRPC."""

import re

CONTROLLER_ADDRESS = "127.0.0.1:7471"
HTTP_ADDRESS = "127.0.0.1:7470"
SHARD_ADDRESS = "127.0.0.1:7475"
FEEDBACK_PORT = 7472
MAX_RULES = 1024
MAX_LISTED_MOVES = 2000
MAX_REASON_LENGTH = 256

NO_TELEMETRY_ADVICE = (
    "Have the switches stamp RoCEv2 (IFA, IOAM or HPCC) and export the stamps to a `hopsteer collector`, "
    "or leave them on for a receiver's agent with the right capture.interfaces and [telemetry]. Either must "
    "reach the sender on UDP 7472, and its `status` counts what it skipped."
)


def check_pattern(text: str) -> str:
    """A host's name, a job's label, or a shell-style pattern for them."""
    if not (0 < len(text) <= 253 and text.isprintable()):
        raise ValueError(f"{text!r:.60} is not a name or pattern of 1 to 253 printable characters")
    return text


def check_reason(text: str) -> str:
    if len(text) > MAX_REASON_LENGTH or not text.isprintable():
        raise ValueError(f"a reason is one line of at most {MAX_REASON_LENGTH} printable characters")
    return text


def check_name(text: str) -> str:
    """Names end up in logs and on terminals, so they are kept to what a host name may hold."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}", text):
        raise ValueError(
            f"{text!r:.60} is not a name of ASCII letters, digits, dots, hyphens and underscores"
        )
    return text
