"""The shards that have connected to this controller."""

from collections import Counter
from dataclasses import dataclass

from hopsteer_controller.fleet import FleetFullError
from hopsteer_proto.insight import ShardStatus
from hopsteer_runtime.units import SECOND_NS

SHED_KINDS = ("routine_reports", "censuses", "trouble_rows", "links")

_MAX_SHARDS = 1024
_GONE_SHOWN_FOR_NS = 86_400 * SECOND_NS


@dataclass(slots=True)
class Shard:
    heard_ns: int
    is_connected: bool = True
    is_replaced: bool = False
    is_overloaded: bool = False
    agents: int = 0


class ShardRoll:
    def __init__(self) -> None:
        self.shed: Counter[str] = Counter()
        self._shards: dict[str, Shard] = {}

    @property
    def agents(self) -> int:
        return sum(shard.agents for shard in self._shards.values() if shard.is_connected)

    def join(self, name: str, now_ns: int) -> Shard:
        """It replaces any other of that name."""
        if earlier := self._shards.pop(name, None):
            earlier.is_replaced = True
        if len(self._shards) >= _MAX_SHARDS:
            gone = [known for known, shard in self._shards.items() if not shard.is_connected]
            if not gone:
                raise FleetFullError(f"the controller already has {_MAX_SHARDS:,} shards")
            del self._shards[gone[0]]
        shard = self._shards[name] = Shard(now_ns)
        return shard

    def statuses(self, now_ns: int) -> tuple[ShardStatus, ...]:
        return tuple(
            ShardStatus(
                name=name,
                connected=shard.is_connected,
                age_ns=max(0, now_ns - shard.heard_ns),
                agents=shard.agents if shard.is_connected else 0,
                is_overloaded=shard.is_overloaded and shard.is_connected,
            )
            for name, shard in sorted(self._shards.items())
            if shard.is_connected or now_ns - shard.heard_ns < _GONE_SHOWN_FOR_NS
        )
