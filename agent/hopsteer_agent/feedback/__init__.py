"""Summaries travel from the host that receives a QP back to the host that sends it."""
