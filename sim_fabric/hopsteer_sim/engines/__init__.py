"""The two engines, which move traffic over a fabric and know nothing of agents or jobs."""
