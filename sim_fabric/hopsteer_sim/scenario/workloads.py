"""The tables under `workload`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from hopsteer_runtime.settings import PRINTABLE, FilePath, Settings
from hopsteer_sim.scenario.network import Milliseconds

DAY_MS = 86_400_000
MAX_BYTES = 1 << 50
MAX_ITERATIONS = 10_000_000

_Bytes = Annotated[int, Field(ge=1, le=MAX_BYTES)]
_AS_TEXT = BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list) else value)


class _Workload(Settings):
    name: Annotated[str, Field(min_length=1, max_length=64), PRINTABLE] | None = None
    start_ms: Milliseconds = 0


class _OnHosts(Settings):
    hosts: Annotated[str | None, _AS_TEXT] = None


class _Job(_Workload):
    iterations: int = Field(default=1, ge=1, le=MAX_ITERATIONS)
    compute_ms: float = Field(default=0, ge=0, le=DAY_MS)
    qps_per_peer: int = Field(default=1, ge=1, le=256)
    steerable: bool = True
    announces_idle: bool = False


class CollectiveJob(_Job, _OnHosts):
    kind: Literal["ring-all-reduce", "tree-all-reduce", "all-gather", "all-to-all"]
    bytes: _Bytes
    shuffle: bool = False


class PermutationJob(_Job, _OnHosts):
    kind: Literal["permutation"]
    bytes: _Bytes


class IncastJob(_Job, _OnHosts):
    kind: Literal["incast"]
    bytes: _Bytes
    senders: int | None = Field(default=None, ge=1)


class FlowsJob(_Job):
    kind: Literal["flows"]
    file: FilePath


class BackgroundFlows(_Workload, _OnHosts):
    kind: Literal["background"]
    load: float = Field(gt=0, lt=1)
    # A table of sizes, in place of the built-in web search distribution.
    file: FilePath | None = None


AnyJob = CollectiveJob | PermutationJob | IncastJob | FlowsJob
