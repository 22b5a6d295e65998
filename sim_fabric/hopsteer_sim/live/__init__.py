"""A simulated fabric in real time, whose switches export to a real collector."""
