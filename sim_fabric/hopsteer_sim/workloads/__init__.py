"""The traffic: jobs that repeat a set of transfers, and background flows."""
