"""Delays between attempts."""

from random import Random


class Backoff:
    """Doubles up to a cap. Each delay is drawn at random, so a fleet does not return all at once."""

    def __init__(self, rng: Random, *, first_s: float, longest_s: float) -> None:
        self._rng = rng
        self._first_s = self._ceiling_s = first_s
        self._longest_s = longest_s

    def next_delay_s(self) -> float:
        delay_s = self._rng.uniform(self._ceiling_s / 4, self._ceiling_s)
        self._ceiling_s = min(2 * self._ceiling_s, self._longest_s)
        return delay_s

    def reset(self) -> None:
        self._ceiling_s = self._first_s
