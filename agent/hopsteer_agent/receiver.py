"""The receiver's half of the agent: captured frames become summaries, within a budget."""

from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Decoder, DecoderOptions, QpSummary

HOUSEKEEPING_S = 5

# A QP with no news and few packets is summarised this rarely, so that many peers cannot swamp a sender.
LONGEST_HOLD_NS = 3 * SECOND_NS
FORGET_PATHS_NS = 10 * SECOND_NS
FORGET_QPS_NS = 30 * SECOND_NS


class Receiver:
    """`capture_ns` is the time by the clock that stamps the frames."""

    def __init__(
        self, telemetry: DecoderOptions, *, queue_bytes: int, summaries_per_s: int, tick_ms: float
    ) -> None:
        self.decoder = Decoder(telemetry, urgent_queue_bytes=queue_bytes)
        self._budget = TokenBucket(per_s=summaries_per_s, burst=max(summaries_per_s * tick_ms / 250, 4))

    def summarise(self, now_ns: int, *, capture_ns: int) -> list[QpSummary]:
        summaries = self.decoder.drain(
            self._budget.available(now_ns), hold_since_ns=capture_ns - LONGEST_HOLD_NS
        )
        self._budget.spend(len(summaries))
        return summaries

    def forget_idle(self, *, capture_ns: int) -> None:
        self.decoder.forget_idle(
            paths_before_ns=capture_ns - FORGET_PATHS_NS, qps_before_ns=capture_ns - FORGET_QPS_NS
        )
