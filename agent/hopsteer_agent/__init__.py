"""The agent on each host: it reads hop telemetry, and moves queue pairs off bad paths."""
