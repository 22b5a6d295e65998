"""Scenario files. docs/simulator.md explains each key."""
