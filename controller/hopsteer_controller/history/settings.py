"""The `[history]` table. docs/why.md explains each key."""

from pydantic import Field

from hopsteer_runtime.settings import Settings


class HistorySettings(Settings):
    keep_days: float = Field(default=7, gt=0, le=366)
    keep_records: int = Field(default=20_000, ge=10, le=1_000_000)
    keep_chapters: int = Field(default=200_000, ge=100, le=100_000_000)
    keep_events: int = Field(default=50_000, ge=100, le=50_000)
    sample_s: float = Field(default=30, ge=0.1, le=600)
