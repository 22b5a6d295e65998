"""Where live telemetry comes from."""
