"""The `hopsteer` command. It wires the parts together and prints; it decides nothing."""
