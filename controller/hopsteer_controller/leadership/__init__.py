"""Several controllers on one etcd, of which one acts at a time. docs/high-availability.md explains it."""
