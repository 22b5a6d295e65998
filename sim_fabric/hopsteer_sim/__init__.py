"""Fabrics to test Hopsteer on."""
