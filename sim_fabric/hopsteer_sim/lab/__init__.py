"""A real ECMP fabric made of Linux network namespaces, with real agents and a real controller on it."""
