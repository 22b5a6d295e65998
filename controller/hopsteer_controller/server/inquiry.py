"""The diagnosis's side of the agents' streams: their hosts' news in, and advice and probe orders out."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.advisor import Advisor
from hopsteer_proto.mapping import to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State


class _Listening:
    """The addresses whose agents would report a probe. A stalled agent's silence must blame no link."""

    def __init__(self, state: "State") -> None:
        self._state = state
        self._least_fresh_ns = max(SECOND_NS, 2 * state.settings.period_ms * MS_NS)

    def __contains__(self, address: object) -> bool:
        member = self._state.fleet.holder_of(str(address))
        if not (member and member.streams):
            return False
        fresh_ns = max(self._least_fresh_ns, self._state.pacer.interval_ns(member.name) * 3 // 2)
        return self._state.clock_ns() - member.heard_ns <= fresh_ns


class Inquiry:
    def __init__(self, state: "State") -> None:
        self._state = state
        self._advisor = Advisor(state.diagnoser, state.fleet.owner_of)
        state.diagnoser.listening = _Listening(state)

    def greet(self, agent: str) -> None:
        """Call it when an agent's stream opens."""
        self._advisor.forget(agent)

    def advise(self, isolated: Sequence[Link], now_ns: int) -> None:
        """Call it after each period, and when the isolated links change."""
        state = self._state
        messages: dict[int, pb.ControllerMessage] = {}
        on_trial = state.isolation.links_on_trial()
        for agent, advice in list(
            self._advisor.due(state.downlinks, isolated=isolated, on_trial=on_trial, now_ns=now_ns)
        ):
            if id(advice) not in messages:
                messages[id(advice)] = pb.ControllerMessage(advice=to_message(advice, pb.Advice))
            state.downlinks.push(agent, messages[id(advice)])
            ends = {address for errand in advice.errands for address in (errand.src, errand.dst)}
            state.pacer.hurry(filter(None, map(state.fleet.owner_of, ends)), now_ns)
