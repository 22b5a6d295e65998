"""The ways of choosing paths that a run can compare."""

MODES = ("ecmp", "rehash", "local", "full", "spray", "ideal")
