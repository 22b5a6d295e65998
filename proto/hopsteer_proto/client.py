"""A small typed client for the controller."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import grpc

from hopsteer_proto import messages
from hopsteer_proto.defaults import CONTROLLER_ADDRESS
from hopsteer_proto.records import AgentStatus, Finding, LinkStatus, Move, Rule, Rules
from hopsteer_proto.transport import CHANNEL_OPTIONS, bearer, channel_credentials
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import FabricServiceStub
from hopsteer_runtime.errors import HopsteerError

_UNREACHABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


class ControllerError(HopsteerError):
    """The controller could not be reached, or refused the call."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_unreachable(self) -> bool:
        return self.code in _UNREACHABLE


class Client:
    """Uses TLS unless the address is on this machine and no `ca_file` is given."""

    def __init__(
        self,
        address: str = CONTROLLER_ADDRESS,
        *,
        token: str,
        ca_file: Path | None = None,
        timeout_s: float = 5,
    ) -> None:
        credentials = channel_credentials(address, ca_file)
        self._channel = (
            grpc.secure_channel(address, credentials, CHANNEL_OPTIONS)
            if credentials
            else grpc.insecure_channel(address, CHANNEL_OPTIONS)
        )
        self._stub = FabricServiceStub(self._channel)
        self._address = address
        self._token = token
        self._timeout_s = timeout_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def links(self) -> list[LinkStatus]:
        pages = self._pages(self._stub.ListLinks, pb.ListLinksRequest())
        return [messages.link_status_from_message(link) for page in pages for link in page.links]

    def findings(self) -> list[Finding]:
        answer = self._call(self._stub.ListFindings, pb.ListFindingsRequest())
        return [messages.finding_from_message(finding) for finding in answer.findings]

    def agents(self) -> list[AgentStatus]:
        pages = self._pages(self._stub.ListAgents, pb.ListAgentsRequest())
        return [messages.agent_status_from_message(agent) for page in pages for agent in page.agents]

    def moves(
        self, *, host: str = "*", job: str = "*", with_declined: bool = False, limit: int = 100
    ) -> list[Move]:
        """The latest first."""
        request = pb.ListMovesRequest(host=host, job=job, with_declined=with_declined, limit=limit)
        return [messages.move_from_message(move) for move in self._call(self._stub.ListMoves, request).moves]

    def rules(self) -> Rules:
        return messages.rules_from_message(self._call(self._stub.ListRules, pb.ListRulesRequest()))

    def change_rules(self, *, add: Iterable[Rule] = (), remove: Iterable[Rule] = ()) -> Rules:
        """Agents acknowledge a moment later; `rules` says which have not."""
        request = pb.ChangeRulesRequest(
            add=map(messages.rule_to_message, add), remove=map(messages.rule_to_message, remove)
        )
        return messages.rules_from_message(self._call(self._stub.ChangeRules, request))

    def _pages(self, method: Callable[..., Any], request: Any) -> Iterator[Any]:
        while True:
            page = self._call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _call(self, method: Callable[..., Any], request: object) -> Any:
        try:
            return method(request, metadata=bearer(self._token), timeout=self._timeout_s)
        except grpc.RpcError as error:
            raise ControllerError(
                f"the controller at {self._address} {_describe(error.code(), error.details())}", error.code()
            ) from None


def _describe(code: grpc.StatusCode, details: str | None) -> str:
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return "does not know this call; it is of an older release"
    if code is grpc.StatusCode.DATA_LOSS:
        return f"warns: {details}"
    return f"{'did not answer' if code in _UNREACHABLE else 'refused'}: {details}"
