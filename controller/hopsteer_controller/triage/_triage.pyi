from collections.abc import Callable

from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage.kinds import Picks, Watch
from hopsteer_telemetry import QpSummary

class Triage:
    columns: LinkColumns
    rows_counted: int
    rows_passed: int
    shed: int
    is_picking: bool
    def __init__(
        self,
        columns: LinkColumns,
        *,
        queue_bytes: int,
        lossless: bool,
        budget_rows: int = ...,
        is_selective: bool = ...,
    ) -> None: ...
    def take(
        self, data: bytes, *, end_ns: int, speaks_for: Callable[[str], bool], owns: Callable[[str], bool]
    ) -> Picks: ...
    def watch(self, wanted: Watch) -> None: ...
    def recall(self) -> list[QpSummary]: ...
    def close(self, now_ns: int) -> None: ...
