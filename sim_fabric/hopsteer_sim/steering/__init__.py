"""The ways of choosing paths that a run can compare."""

MODES = ("ecmp", "rehash", "hopper", "local", "full", "spray", "ideal")
