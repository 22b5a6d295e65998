"""A module per subcommand. Each imports its heavy parts only when run, so that `--help` is instant."""
