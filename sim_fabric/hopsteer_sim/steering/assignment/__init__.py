"""How `ideal` gives each QP a path: a fast search, an exact solver, and a polish."""
