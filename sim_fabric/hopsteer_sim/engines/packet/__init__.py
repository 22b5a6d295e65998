"""The packet engine."""
