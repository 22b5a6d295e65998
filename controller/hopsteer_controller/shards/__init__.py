"""Ingest shards: `daemon` runs one, and `reception` is the leader's end of its stream."""
