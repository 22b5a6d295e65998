"""Who may call what."""

import hmac
from enum import StrEnum
from pathlib import Path
from typing import Any

import grpc

from hopsteer_runtime.credentials import read_or_create_secrets


class Role(StrEnum):
    AGENT = "agent"
    OPERATOR = "operator"
    SCHEDULER = "scheduler"


class Gate:
    """Holds each role's tokens, from ROLE.token in the state folder."""

    def __init__(self, state_dir: Path) -> None:
        self._headers = [
            (role, f"Bearer {token}".encode())
            for role in Role
            for token in read_or_create_secrets(state_dir / f"{role}.token")
        ]

    async def admit(self, context: grpc.aio.ServicerContext[Any, Any], *allowed: Role) -> None:
        """Ends the call unless it carries the token of an allowed role."""
        header = dict(context.invocation_metadata() or ()).get("authorization", "")
        presented = header.encode() if isinstance(header, str) else header
        roles = [role for role, expected in self._headers if hmac.compare_digest(presented, expected)]
        if not roles:
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "the token is missing, or not this controller's"
            )
        if not set(roles) & set(allowed):
            needed = " or ".join(allowed)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, f"this call needs the {needed} token")
