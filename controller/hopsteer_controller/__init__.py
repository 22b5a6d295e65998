"""Joins agents' reports into a table of links, and names the faulty ones."""
