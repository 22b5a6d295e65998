"""Counts every row of every report into per-link columns, and picks those that the diagnosis must see."""
