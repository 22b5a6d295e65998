"""A rate limit that takes the time as an argument."""


class TokenBucket:
    def __init__(self, *, per_s: float, burst: float) -> None:
        self._per_ns = per_s / 1e9
        self._burst = self._tokens = burst
        self._filled_ns: int | None = None

    def available(self, now_ns: int) -> int:
        if self._filled_ns is not None:
            self._tokens = min(self._burst, self._tokens + max(0, now_ns - self._filled_ns) * self._per_ns)
        self._filled_ns = now_ns
        return int(self._tokens)

    def spend(self, count: int) -> None:
        self._tokens -= count

    def take(self, now_ns: int) -> bool:
        if self.available(now_ns) < 1:
            return False
        self.spend(1)
        return True
