"""The controller as a daemon: its settings, credentials and gRPC services."""
