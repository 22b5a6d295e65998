"""The soak: real processes, made to fail while traffic runs. docs/soak.md explains it."""
