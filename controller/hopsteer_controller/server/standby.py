"""What a controller answers while it does not lead: who does, and nothing else."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from hopsteer_controller.server.access import Gate
from hopsteer_controller.service.operation import READERS
from hopsteer_proto.contract import SERVICES
from hopsteer_proto.transport import STANDBY
from hopsteer_runtime.metrics import CONTENT_TYPE, Scrape

if TYPE_CHECKING:
    from hopsteer_controller.leadership.candidacy import Candidacy


class Standby(grpc.GenericRpcHandler):
    def __init__(self, candidacy: "Candidacy", state_dir: Path) -> None:
        self._candidacy, self._state_dir = candidacy, state_dir
        self._paths = tuple(f"/{service.full_name}/" for service in SERVICES)
        self._gate: Gate | None = None

    @property
    def _refusal(self) -> str:
        return f"{STANDBY}; {self._candidacy.standing}"

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        is_ours = details.method.startswith(self._paths)
        return grpc.stream_stream_rpc_method_handler(self._refuse) if is_ours else None

    async def _refuse(self, requests: object, context: Any) -> None:
        await context.abort(grpc.StatusCode.UNAVAILABLE, self._refusal)

    async def __call__(self, scope: dict[str, Any], receive: object, send: Callable[[Any], Any]) -> None:
        """Its HTTP side, as an ASGI application."""
        status, kind, body = self._answer(scope["path"], dict(scope["headers"]).get(b"authorization"))
        headers = {"content-type": kind, "content-length": str(len(body)), "cache-control": "no-store"}
        headers |= {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status, {})
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": pairs})
        await send({"type": "http.response.body", "body": body})

    def _answer(self, path: str, authorization: bytes | None) -> tuple[int, str, bytes]:
        candidacy = self._candidacy
        if path in ("/healthz", "/readyz"):
            health = {"status": "standby", "leader": candidacy.election.leader, "problem": candidacy.problem}
            return _as_json(200 if path == "/healthz" else 503, health)
        if path != "/metrics" or not candidacy.has_joined:
            return _as_json(503, {"code": "unavailable", "message": self._refusal})
        self._gate = self._gate or Gate(self._state_dir)
        caller = self._gate.identify(authorization)
        if not caller or caller.role not in READERS:
            return _as_json(401, {"code": "unauthenticated", "message": "this needs a token that may read"})
        scrape = Scrape("hopsteer")
        scrape.gauge("leader", "Whether this controller is the one that acts.", False)
        return 200, CONTENT_TYPE, scrape.text()


def _as_json(status: int, document: object) -> tuple[int, str, bytes]:
    return status, "application/json", json.dumps(document, separators=(",", ":")).encode() + b"\n"
